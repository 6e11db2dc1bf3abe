"""Convert the agent's objects to JSON values, and compare JSON values."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from replaygate.sdk.message_redaction import redact_for_message

SCALARS = frozenset({str, int, bool, type(None)})
# Far below the depth at which grading, redacting or rendering a value would overflow the stack.
MAX_DEPTH = 128
OBJECT = "<object>"
"""Stands for an object in a call's arguments. The call's `state` has its fields."""
_TYPES_WITH_COMPLETE_REPR = frozenset(
    {"bytes", "complex", "float", "range", "timedelta", "Decimal", "Fraction"}
)


class Difference(NamedTuple):
    path: str
    expected: Any
    actual: Any


class Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT = Absent()


def to_json(value: Any, *, strict: bool = False, depth: int = 0, is_argument: bool = False) -> Any:
    """Return a JSON copy of `value`.

    One with no JSON form becomes its repr, or raises TypeError if `strict`. If `is_argument`, it becomes
    `OBJECT` unless its repr is its entire state.
    """
    if type(value) in SCALARS or (type(value) is float and value - value == 0):
        return value
    if (depth := depth + 1) > MAX_DEPTH:
        raise ValueError(f"a value holds itself, or is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, dict):
        return {
            key if type(key) is str else str(key): (
                item
                if type(item) in SCALARS
                else to_json(item, strict=strict, depth=depth, is_argument=is_argument)
            )
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [to_json(item, strict=strict, depth=depth, is_argument=is_argument) for item in value]
    builtin_value = _convert_to_builtin(value)
    if builtin_value is not ABSENT:
        return to_json(builtin_value, strict=strict, depth=depth, is_argument=is_argument)
    if strict:
        raise TypeError(f"{format_preview(repr(value))} is not JSON")
    if is_argument and type(value).__name__ not in _TYPES_WITH_COMPLETE_REPR:
        return OBJECT
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _convert_to_builtin(value: Any) -> Any:
    import dataclasses
    import datetime
    import decimal
    import enum
    import os
    import uuid

    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, (uuid.UUID, os.PathLike)):
        return str(value)
    if isinstance(value, (decimal.Decimal, float)) and decimal.Decimal(value).is_finite():
        return float(value)
    if isinstance(value, (str, int)):
        return json.loads(json.dumps(value))
    return ABSENT


def contains_object(value: Any) -> bool:
    """Return whether the JSON `value` contains `OBJECT`."""
    if type(value) is dict or type(value) is list:
        return any(map(contains_object, value.values() if type(value) is dict else value))
    return type(value) is str and value == OBJECT


def is_json_equal(left: Any, right: Any) -> bool:
    """Return whether two JSON values are equal: 1 equals 1.0 but, unlike in Python, true does not equal 1."""
    return bool(left == right) and find_first_difference(left, right) is None


def find_first_difference(expected: Any, actual: Any, path: str = "") -> Difference | None:
    if isinstance(expected, dict) and isinstance(actual, dict):
        pairs = (
            (f"{path}.{key}" if path else key, expected.get(key, ABSENT), actual.get(key, ABSENT))
            for key in {**expected, **actual}
        )
    elif isinstance(expected, list) and isinstance(actual, list):
        pairs = (
            (f"{path}[{index}]", _get_item(expected, index), _get_item(actual, index))
            for index in range(max(len(expected), len(actual)))
        )
    elif expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return None
    else:
        return Difference(path, expected, actual)
    for child_path, left, right in pairs:
        if difference := find_first_difference(left, right, child_path):
            return difference
    return None


def _get_item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else ABSENT


def to_text(value: Any) -> str:
    """Return a JSON value as text. A string is unchanged, and null is empty."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def format_preview(value: Any, limit: int = 80) -> str:
    """Format `value` for a message: redacted, on one line, and truncated to `limit` characters."""
    text = (
        repr(value)
        if value is ABSENT
        else json.dumps(redact_for_message(value), ensure_ascii=False, default=repr)
    )
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_change(expected: Any, actual: Any) -> str:
    """Format `expected → actual`. Long strings start just before their first difference."""
    if isinstance(expected, str) and isinstance(actual, str):
        expected, actual = redact_for_message(expected), redact_for_message(actual)
        pairs = enumerate(zip(expected, actual, strict=False))
        prefix_length = next(
            (
                index
                for index, (expected_character, actual_character) in pairs
                if expected_character != actual_character
            ),
            min(len(expected), len(actual)),
        )
        if prefix_length > 40:
            expected, actual = "…" + expected[prefix_length - 25 :], "…" + actual[prefix_length - 25 :]
    return f"{format_preview(expected)} → {format_preview(actual)}"
