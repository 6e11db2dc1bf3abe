"""Lists backed by an unnamed temporary file, so that a large export need not fit in memory."""

import os
import pickle
from collections.abc import Iterator
from typing import Any

from replaygate.model.limits import RecordError


class SpooledList:
    """A list that stores only offsets in memory, so it can be an item of another list in the same file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._extents: list[tuple[int, int]] = []

    def append(self, item: object) -> None:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self._extents.append((len(data), os.lseek(self._descriptor, 0, os.SEEK_END)))
        while data:
            data = data[os.write(self._descriptor, data) :]

    def __iter__(self) -> Iterator[Any]:
        return (pickle.loads(os.pread(self._descriptor, *extent)) for extent in self._extents)

    def __len__(self) -> int:
        return len(self._extents)


def load_spooled_lists(value: Any) -> Any:
    """Return the record `value` with its spooled lists read into memory."""
    if isinstance(value, dict):
        return {
            k: [load_spooled_lists(i) for i in v] if isinstance(v, SpooledList) else v
            for k, v in value.items()
        }
    if isinstance(value, RecordError):
        raise value
    return value
