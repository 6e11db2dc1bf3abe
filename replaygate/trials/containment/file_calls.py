"""Apply the write policy to system calls on the file system."""

import errno
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from replaygate.trials.containment.pending_call import PendingCall
from replaygate.trials.containment.syscalls import FileSyscall, PathArgument
from replaygate.trials.containment.tracee import AT_FDCWD, to_int32
from replaygate.trials.containment.write_policy import Decision, WriteAttempt

_AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR = 0x100, 0x200
_OWNER_ONLY_DIRECTORY, _OWNER_ONLY_FILE = 0o700, 0o600

type WriteChecker = Callable[[WriteAttempt], tuple[Decision, str]]


def handle_file_call(
    call: PendingCall,
    syscall: FileSyscall,
    decide_write: WriteChecker,
    on_refusal: Callable[[WriteAttempt, str], None],
    discard_directory: Path,
) -> None:
    """Answer `call`. A discarded `open` gets an unnamed file in `discard_directory`."""
    flags = 0 if syscall.flags is None else call.arguments[syscall.flags]
    if syscall.operation == "open" and flags & os.O_TMPFILE == os.O_TMPFILE:
        return call.allow_call()  # the file has no name, and giving it one takes a checked call
    attempts = [_build_attempt(call, syscall, argument, flags) for argument in syscall.paths]
    decisions = [(attempt, *decide_write(attempt)) for attempt in attempts]
    if all(decision is Decision.ALLOW for _, decision, _ in decisions):
        return call.allow_call()
    if call.name in ("link", "linkat") and decisions[-1][1] is Decision.ALLOW:
        return call.fail_call(errno.EXDEV)  # callers then copy the file, as across file systems
    for attempt, decision, path in decisions:
        if decision is Decision.REFUSE:
            on_refusal(attempt, path)
            return call.fail_call(errno.EACCES)
    if syscall.operation != "open":
        return call.return_value(0)
    with tempfile.TemporaryFile(dir=discard_directory) as file:
        return call.return_value(call.add_descriptor(file.fileno(), flags))


def _build_attempt(
    call: PendingCall, syscall: FileSyscall, argument: PathArgument, flags: int
) -> WriteAttempt:
    directory_fd = AT_FDCWD if argument.directory is None else to_int32(call.arguments[argument.directory])
    path = call.tracee.read_path(directory_fd, 0 if argument.path is None else call.arguments[argument.path])
    if syscall.operation == "unlink" and flags & _AT_REMOVEDIR:
        return WriteAttempt("rmdir", path)
    follows_link, is_temporary = syscall.follows_link, False
    if syscall.operation == "mkdir":
        is_temporary = flags == _OWNER_ONLY_DIRECTORY
    elif syscall.operation == "modify":
        follows_link = (follows_link and not flags & _AT_SYMLINK_NOFOLLOW) or path.startswith("/proc/")
    elif syscall.operation == "open" and syscall.flags is not None:
        follows_link = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        is_temporary = bool(flags & os.O_EXCL) and call.arguments[syscall.flags + 1] == _OWNER_ONLY_FILE
    return WriteAttempt(syscall.operation, path, follows_link, is_temporary)
