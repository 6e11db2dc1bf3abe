"""Temporary directories that do not accumulate when a process is killed.

Each directory is locked for the lifetime of its owner. Creating a new one removes those that are not locked.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "replaygate-tmp-"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    _remove_abandoned()
    while True:
        with (
            tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as name,
            _lock_directory(name) as is_acquired,
        ):
            # Another process may have removed the directory as abandoned before it was locked.
            if is_acquired is not False and Path(name).is_dir():
                yield Path(name).resolve()
                return


def _remove_abandoned() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError), _lock_directory(str(directory)) as is_acquired:
            if is_acquired and directory.lstat().st_uid == os.getuid():
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: str) -> Iterator[bool | None]:
    """Try to lock `directory`, and yield whether the lock was acquired.

    Yield False if it is missing or already locked, and None if its file system does not support `flock`.
    """
    descriptor, is_acquired = None, None
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_acquired = True
    except BlockingIOError, FileNotFoundError:
        is_acquired = False
    except OSError:
        pass
    try:
        yield is_acquired
    finally:
        if descriptor is not None:
            os.close(descriptor)
