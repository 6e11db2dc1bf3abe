"""A store backend for a local directory.

A key is a relative path, with one exception. A directory cannot be listed from a given name onwards, so log
entries from number 1,000 on are sharded into subdirectories of 1,000: `logs/journal/0000012+/0000012345`.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from replaygate.errors import StoreError
from replaygate.store.atomic_write import STAGED_SUFFIX, replace_file, stage_file
from replaygate.store.backend import Stat
from replaygate.store.concurrency import map_concurrently
from replaygate.store.keys import (
    DISPOSABLE_PREFIXES,
    LOGS_PREFIX,
    NAMESPACE_PREFIXES,
    parse_entry_number,
    validate_key,
)

SHARDED_ENTRY_PATTERN = re.compile(rf"({LOGS_PREFIX}.+)" r"/(?!0{7})((\d{7})\d{3})")
SHARD_SUFFIX_PATTERN = re.compile(r"/\d{7}\+$")


class DirectoryBackend:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def get(self, key: str) -> bytes | None:
        with self._open_key_path("read", key) as path:
            try:
                return path.read_bytes()
            except FileNotFoundError:
                return None

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.get(key) for key in keys]

    def exists(self, key: str) -> bool:
        with self._open_key_path("read", key) as path:
            return path.is_file()

    def create(self, key: str, data: bytes) -> bool:
        with self._open_key_path("write", key) as path, self._stage_write(key, path, data) as staged:
            try:
                path.hardlink_to(staged)
            except FileExistsError:
                return False
        self._sync_parent_directories([key])
        return True

    def put(self, key: str, data: bytes) -> None:
        self.put_many({key: data})

    def put_many(self, items: Mapping[str, bytes]) -> None:
        def write_key(key: str) -> None:
            with (
                self._open_key_path("write", key) as path,
                self._stage_write(key, path, items[key]) as staged,
            ):
                staged.replace(path)

        # The file system commits overlapping fsyncs together.
        map_concurrently(write_key, list(items))
        self._sync_parent_directories(items)

    def list_keys(self, prefix: str) -> list[str]:
        if not prefix:
            return sorted(key for namespace in NAMESPACE_PREFIXES for key in self.list_keys(namespace))
        keys: list[str] = []
        with self._open_key_path("list", prefix.removesuffix("/")) as prefix_path:
            for directory, subdirectories, names in os.walk(prefix_path, onerror=_raise_unless_absent):
                subdirectories[:] = _exclude_hidden(subdirectories)
                parent = SHARD_SUFFIX_PATTERN.sub("", directory[len(self.location) + 1 :])
                keys.extend(f"{parent}/{name}" for name in _exclude_hidden(names))
        return sorted(keys)

    def stat_keys(self) -> dict[str, Stat]:
        return _stat_paths({key: self.root / _get_relative_path(key) for key in self.list_keys("")})

    def stat_staged_files(self) -> dict[str, Stat]:
        """Return the stats of staged files by path.

        They belong to writes in progress or interrupted by a kill.
        """
        paths = (
            path
            for namespace in NAMESPACE_PREFIXES
            for path in (self.root / namespace).rglob(f".*{STAGED_SUFFIX}")
        )
        return _stat_paths({str(path.relative_to(self.root)): path for path in paths})

    def find_last_entry_number(self, prefix: str) -> int:
        with self._open_key_path("list", prefix.removesuffix("/")) as prefix_path:
            for name in sorted(_list_directory(prefix_path), reverse=True):
                if (
                    names := _list_directory(prefix_path / name)
                    if SHARD_SUFFIX_PATTERN.match(f"/{name}")
                    else [name]
                ):
                    return parse_entry_number(prefix, prefix + max(names))
        return 0

    def delete(self, key: str) -> None:
        with self._open_key_path("delete", key) as path:
            path.unlink(missing_ok=True)

    @contextmanager
    def _stage_write(self, key: str, path: Path, data: bytes) -> Iterator[Path]:
        if not path.parent.is_dir():
            # A killed process may have created the root directory but not its .gitignore.
            if all(child.suffix == STAGED_SUFFIX for child in self.root.glob("*")):
                replace_file(self.root / ".gitignore", b"*\n")
                _sync_directory(self.root.parent)
            path.parent.mkdir(parents=True, exist_ok=True)
            for directory in path.parent.relative_to(self.root).parents:
                _sync_directory(self.root / directory)
        with stage_file(path, data, durable=_is_durable(key)) as staged:
            yield staged

    def _sync_parent_directories(self, keys: Iterable[str]) -> None:
        """Sync the directories of `keys`. A new directory entry survives a power failure only after that."""
        for key in {
            _get_relative_path(key).rpartition("/")[0]: key for key in keys if _is_durable(key)
        }.values():
            with self._open_key_path("write", key) as path:
                _sync_directory(path.parent)

    @contextmanager
    def _open_key_path(self, action: str, key: str) -> Iterator[Path]:
        try:
            yield self.root / _get_relative_path(validate_key(key))
        except OSError as error:
            raise StoreError(f"cannot {action} {key} in the store {self.root}: {error.strerror}") from error


def _get_relative_path(key: str) -> str:
    match = SHARDED_ENTRY_PATTERN.fullmatch(key)
    return match.expand(r"\1/\3+/\2") if match else key


def _stat_paths(paths: Mapping[str, Path]) -> dict[str, Stat]:
    stats = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):  # deleted since it was listed
            status = path.stat()
            stats[name] = Stat(status.st_size, status.st_mtime)
    return stats


def _is_durable(key: str) -> bool:
    return not key.startswith(DISPOSABLE_PREFIXES)


def _exclude_hidden(names: list[str]) -> list[str]:
    return [name for name in names if name[0] != "."]


def _list_directory(directory: Path) -> list[str]:
    try:
        return _exclude_hidden(os.listdir(directory))  # noqa: PTH208 - a Path for each name costs five times as much
    except FileNotFoundError:
        return []


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
