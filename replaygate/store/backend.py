"""The storage interface that the directory and bucket backends implement."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol


class Stat(NamedTuple):
    size: int
    modified: float
    """Seconds since the Unix epoch."""


class Backend(Protocol):
    """A byte store with slash-separated keys. Writes are atomic, and failures raise `StoreError`."""

    location: str

    def get(self, key: str) -> bytes | None: ...

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def exists(self, key: str) -> bool: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write `key` if it does not exist. Exactly one of several concurrent writers gets True."""

    def put(self, key: str, data: bytes) -> None:
        """Write or replace a key."""

    def put_many(self, items: Mapping[str, bytes]) -> None:
        """Write or replace keys in unspecified order. A failure may leave some of them written."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return the sorted keys under `prefix`, which is empty or ends in a slash."""

    def stat_keys(self) -> dict[str, Stat]:
        """Return the size and modification time of every key."""

    def find_last_entry_number(self, prefix: str) -> int:
        """Return the highest entry number under `prefix`, even after a gap, or 0.

        It is efficient on a long log.
        """

    def delete(self, key: str) -> None:
        """Remove `key` if it exists."""
