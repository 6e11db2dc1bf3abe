"""Decide what happens to each attempt to change the file system."""

import os
import re
import shutil
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple

from replaygate.trials.containment.path_kinds import (
    is_bytecode,
    is_in_log_directory,
    is_log_file,
    is_within,
)
from replaygate.trials.containment.private_home import is_program_state
from replaygate.trials.containment.trial_directory import TrialDirectory

type Operation = Literal["open", "mkdir", "create", "unlink", "rmdir", "rename", "modify"]

# Pipes and sockets, which /dev/stdout and /dev/fd resolve to, and devices that store nothing.
_STATELESS_TARGET = re.compile(
    r"/proc/\d+/(task/\d+/)?(fd/.+:.*|comm|oom_score_adj|coredump_filter)"
    r"|/memfd:.*|/dev/(null|zero|full|u?random|tty|ptmx|pts/.+|nvidia.*|dri/.+|kfd|dxg)"
)
# System libraries keep state here on their own, for `uuid1` and for font lookups, and work without it.
_LIBRARY_STATE = re.compile(r"/var/(lib/libuuid|cache/fontconfig)(/|$)")
_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_SHARED_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp")


class WriteAttempt(NamedTuple):
    operation: Operation
    path: str
    """The absolute path as the process spelled it, with its symbolic links unresolved."""
    follows_link: bool = False
    """Whether the operation applies to the target of a symbolic link at `path`."""
    is_temporary: bool = False
    """Whether it is created as `mkstemp` and `mkdtemp` do: exclusively, and for its owner alone."""

    def resolve_path(self) -> str:
        directory, name = os.path.split(self.path)
        if self.follows_link or name in ("", ".", ".."):
            return os.path.realpath(self.path)
        return str(Path(os.path.realpath(directory), name))


class Decision(Enum):
    ALLOW = auto()
    DISCARD = auto()
    """Report success to the process, and change nothing outside the trial."""
    REFUSE = auto()


class WritePolicy:
    """Allows writes to the trial directory and to `writable_paths`, and a few that are no effects."""

    def __init__(self, directory: TrialDirectory, control_directory: Path, writable_paths: list[str]) -> None:
        self._directory = directory
        self._allowed_directories = [str(control_directory), *writable_paths]
        self._temporary_paths: set[str] = set()

    def decide_write(self, attempt: WriteAttempt) -> tuple[Decision, str]:
        """Return the decision on `attempt` and the path that it applies to, and prepare for the write."""
        path = attempt.resolve_path()
        is_private = is_within(path, str(self._directory.root))
        if is_bytecode(path) or (not is_private and self._is_allowed(path)):
            return Decision.ALLOW, path
        if home_path := self._find_home_path(attempt.path):
            real_path = str(self._directory.home.real_home / home_path)
            if not (is_program_state(home_path) or self._is_allowed(real_path)):
                return self._decide_outside(attempt, real_path)
            if attempt.operation == "mkdir" and self._is_allowed(real_path) and Path(attempt.path).is_dir():
                return Decision.ALLOW, path  # it fails with EEXIST, and the link must stay for later writes
            if attempt.operation == "unlink" and Path(attempt.path).is_dir():
                # `rm -r` has found a link to a real directory, and `unlink` would fail on a private one.
                home_path = str(Path(home_path).parent)
            self._directory.home.make_private(home_path)
            path = attempt.resolve_path()
        if is_within(path, str(self._directory.root)):
            self._directory.record_write(Path(path))
            return Decision.ALLOW, path
        return self._decide_outside(attempt, path)

    def is_private_path(self, path: str) -> bool:
        """Return whether the resolved `path` belongs to this worker alone."""
        return any(is_within(path, owned) for owned in (str(self._directory.root), *self._temporary_paths))

    def remove_temporary_paths(self) -> None:
        """Remove what the worker created in the machine's shared temporary directories."""
        for path in map(Path, self._temporary_paths):
            if path.is_dir(follow_symlinks=False):
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def _is_allowed(self, path: str) -> bool:
        directories = (*self._allowed_directories, *self._temporary_paths)
        return bool(_STATELESS_TARGET.fullmatch(path)) or any(is_within(path, entry) for entry in directories)

    def _find_home_path(self, path: str) -> str | None:
        """Return `path` relative to the worker's `HOME`, if it is spelled as a path under it."""
        relative_path = os.path.normpath(path).removeprefix(f"{self._directory.home.path}/")
        return None if relative_path.startswith("/") else relative_path

    def _decide_outside(self, attempt: WriteAttempt, path: str) -> tuple[Decision, str]:
        exists = os.path.lexists(path)
        if attempt.operation == "mkdir" and exists and os.path.lexists(attempt.path):
            return Decision.ALLOW, path  # it fails with EEXIST, which `makedirs` expects
        parent = str(Path(path).parent)
        is_temporary = attempt.is_temporary and parent in _SHARED_TEMPORARY_DIRECTORIES
        if not exists and (is_temporary or parent == _SHARED_MEMORY_DIRECTORY):
            self._temporary_paths.add(path)
            return Decision.ALLOW, path
        is_logging = (
            is_in_log_directory(path)
            if attempt.operation == "mkdir"
            else attempt.operation in ("open", "rename", "unlink") and is_log_file(path)
        )
        return Decision.DISCARD if is_logging or _LIBRARY_STATE.search(path) else Decision.REFUSE, path
