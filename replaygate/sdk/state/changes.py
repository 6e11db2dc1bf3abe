"""Record the changes that a call makes to state, and apply them again."""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from replaygate.sdk.state.objects import KeyPath, get_child, is_credential_name, set_child
from replaygate.sdk.state.snapshots import RESOURCE, TYPE, UNREADABLE, restore_snapshot, take_snapshot
from replaygate.sdk.values import ABSENT

Json = dict[str, Any]

_MUTABLE_CONTAINERS = (list, dict, set, deque, bytearray)


class WatchedValue:
    """A value at `path` that a running call may change. `kind` is a kind of `StateAccess.writes`."""

    def __init__(self, get_parent: Callable[[KeyPath], Any], path: KeyPath, kind: str) -> None:
        self.path = path
        self._get_parent = get_parent
        self._kind = kind
        self.reset_snapshot()

    def reset_snapshot(self) -> None:
        parent = self._get_parent(self.path)
        self.value = get_child(parent, self.path[-1])
        self.location = (
            id(self.value) if isinstance(self.value, _MUTABLE_CONTAINERS) else (id(parent), self.path[-1])
        )
        # An append-only list, such as a message history, is not copied.
        self._before = len(self.value) if self._kind == "append" else self._take_snapshot(self.value)

    def list_changes(self) -> list[Json]:
        value = get_child(self._get_parent(self.path), self.path[-1])
        path = list(self.path)
        if self._kind == "append":
            items = self.value[self._before :]
            return [{"path": path, "extend": self._take_snapshot(items)}] if items else []
        before, after = self._before, self._take_snapshot(value)
        if value is ABSENT:
            return [] if self.value is ABSENT else [{"path": path, "delete": True}]
        if self._kind == "increment" and {type(before), type(after)} <= {int, float}:
            return [{"path": path, "from": before, "set": after}] if before != after else []
        if value is not self.value:
            return [] if after == RESOURCE else [{"path": path, "set": after}]
        if self._kind != "read" and isinstance(after, dict) and UNREADABLE in after:
            return [{"path": path, "set": after}]
        return list(_iter_changes(before, after, path))

    def _take_snapshot(self, value: Any) -> Any:
        name = next(filter(is_credential_name, self.path), self.path[-1])
        return take_snapshot(value, name, typed=True)


def _iter_changes(before: Any, after: Any, path: list[Any]) -> Iterator[Json]:
    """Yield the in-place changes between two typed snapshots, field by field."""
    if (before == after and type(before) is type(after)) or after == RESOURCE:
        return
    if isinstance(before, dict) and isinstance(after, dict) and before.get(TYPE) == after.get(TYPE):
        old, new = (before["value"], after["value"]) if TYPE in after else (before, after)
        if isinstance(old, dict) and isinstance(new, dict) and not after.get(TYPE, "").startswith("_io:"):
            yield from ({"path": [*path, key], "delete": True} for key in old if key not in new)
            for key, item in new.items():
                yield from _iter_changes(old.get(key, ABSENT), item, [*path, key])
            return
    elif isinstance(before, list) and isinstance(after, list):
        if after[: len(before)] == before:
            yield {"path": path, "extend": after[len(before) :]}
            return
        if len(before) == len(after) and _count_differences(before, after) == 1:
            for index, item in enumerate(after):
                yield from _iter_changes(before[index], item, [*path, index])
            return
    yield {"path": path, "replace": after}


def _count_differences(before: list[Any], after: list[Any]) -> int:
    return sum(old != new for old, new in zip(before, after, strict=True))


def apply_change(parent: Any, change: Json) -> Callable[[], None]:
    """Apply `change` to the child of `parent` that its path ends in. Return a function that reverts it."""
    key = change["path"][-1]
    current = get_child(parent, key)
    if "extend" in change:
        items, length = restore_snapshot(change["extend"]), len(current)
        current.extend(items)
        return functools.partial(current.__delitem__, slice(length, None))
    value = ABSENT if "delete" in change else restore_snapshot(change.get("set", change.get("replace")))
    if "replace" in change and isinstance(current, _MUTABLE_CONTAINERS) and type(value) is type(current):
        revert = functools.partial(_replace_content, current, copy.copy(current))
        _replace_content(current, value)
        return revert
    if "from" in change and current != change["from"]:
        value = current + (value - change["from"])
    set_child(parent, key, value)
    return functools.partial(set_child, parent, key, current)


def _replace_content(container: Any, content: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (dict, set)) else container.extend)(content)
