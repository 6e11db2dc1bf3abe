"""Size and depth limits for one record, and the error for a record that cannot be parsed."""

from typing import Any

MAX_RECORD_BYTES = 32 * 2**20
MAX_DEPTH = 100
TOO_LARGE = f"it is larger than the limit of {MAX_RECORD_BYTES >> 20} MB for one record"
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class RecordError(ValueError):
    """A record is invalid. The message states the reason, and the reader adds the position."""


def check_depth(value: Any) -> None:
    if is_deeper_than(MAX_DEPTH, value):
        raise RecordError(TOO_DEEP)


def is_deeper_than(limit: int, value: Any) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list, tuple)
        ]
        if not level:
            return False
    return True
