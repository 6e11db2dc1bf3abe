"""Atomic writes: a reader sees the old file or the new one, never a partial write."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

STAGED_SUFFIX = ".staged"


@contextmanager
def stage_file(path: Path, data: bytes, *, durable: bool = True) -> Iterator[Path]:
    """Write `data` to a hidden file next to `path` and yield it.

    It is removed unless the caller renames it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{os.urandom(8).hex()}{STAGED_SUFFIX}")
    try:
        with staged.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    with stage_file(path, data) as staged:
        staged.replace(path)


def replace_files(files: Mapping[Path, bytes]) -> None:
    """Write project files in the given order, and none of them if one cannot be staged."""
    with ExitStack() as stack:
        staged = [stack.enter_context(stage_file(*item, durable=False)) for item in files.items()]
        for source, path in zip(staged, files, strict=True):
            source.replace(path)
