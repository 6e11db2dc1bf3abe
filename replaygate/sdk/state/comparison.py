"""Compare the `state` records of two calls, field by field."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from replaygate.sdk.state.secret_values import mask_url_secrets
from replaygate.sdk.values import ABSENT, Difference, is_json_equal

Json = dict[str, Any]

_CREDENTIAL = re.compile(
    r"(?i)(?:bearer |basic |token )?(?:<credential>|<resource>|\[key\]"
    r"|\[redacted:(?!email|iban|card|ssn|phone|ip|custom)[a-z-]+:[0-9a-f]{8}\])"
)


def is_ignored_path(path: str, ignored: Iterable[str]) -> bool:
    """Return whether an entry of `ignore_args` names `path`, one of its ancestors, or a trailing part."""
    return any(fnmatchcase(f".{path}.", f"*.{pattern}.*") for pattern in ignored)


def iter_leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        yield f"{path}.length", len(value)
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from [(f"{path}.{key}", item)] if item == {} else iter_leaves(f"{path}.{key}", item)
    else:
        yield path, value


def flatten_state(state: Json, ignored: Iterable[str], sections: Iterable[str] = ("fields", "reads")) -> Json:
    """Return the scalar values of `state` by path, except for `ignored` paths."""
    return {
        path: leaf
        for section in sections
        for root, value in (state.get(section) or {}).items()
        for path, leaf in iter_leaves(root, value)
        if not is_ignored_path(path, ignored)
    }


def is_same_value(left: Any, right: Any) -> bool:
    """Return whether two leaves are equal. A credential or a resource equals any value."""
    if isinstance(left, str) and isinstance(right, str):
        left, right = mask_url_secrets(left), mask_url_secrets(right)
    return is_json_equal(left, right) or any(
        isinstance(value, str) and _CREDENTIAL.fullmatch(value) for value in (left, right)
    )


def list_differences(expected: Json, actual: Json, ignored: Iterable[str]) -> list[Difference]:
    """Return the changed leaves of two states.

    A leaf that only one state has counts if both calls read a value that contains it. Otherwise the tool's
    code or a class has changed, which `find_unmatched_path` covers.
    """
    old, new = flatten_state(expected, ignored), flatten_state(actual, ignored)
    shared_reads = (expected.get("reads") or {}).keys() & (actual.get("reads") or {}).keys()
    prefixes = tuple(f"{path}." for path in shared_reads)
    return [
        Difference(path, old.get(path, ABSENT), new.get(path, ABSENT))
        for path in old | new
        if ((path in old and path in new) or f"{path}.".startswith(prefixes))
        and not is_same_value(old.get(path, ABSENT), new.get(path, ABSENT))
    ]


def find_unmatched_path(expected: Json, actual: Json, ignored: Iterable[str]) -> str | None:
    """Return a path of `actual` that replaces one of `expected` and has another value, or None.

    Renamed, added and removed fields are no difference, but a renamed field must keep its value.
    """
    old, new = flatten_state(expected, ignored), flatten_state(actual, ignored)
    removed = [value for path, value in old.items() if path not in new]
    added = {path: value for path, value in new.items() if path not in old}
    if all(any(is_json_equal(value, other) for other in added.values()) for value in removed):
        return None
    return next(
        (
            path
            for path, value in added.items()
            if not any(is_json_equal(value, removed_value) for removed_value in removed)
        ),
        None,
    )


def merge_state(arguments: Any, state: Json) -> Any:
    """Return `arguments` with `state` nested by path, as stubs and `expect.tools.args` see a call."""
    if not isinstance(arguments, dict):
        return arguments
    merged = dict(arguments)
    for path, value in ((state.get("fields") or {}) | (state.get("reads") or {})).items():
        *parents, name = path.split(".")
        node = merged
        for key in parents:
            if isinstance(child := node.get(key), list):
                break
            node[key] = node = dict(child) if isinstance(child, dict) else {}
        else:
            node[name] = value
    return merged
