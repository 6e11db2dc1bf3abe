"""A system call that waits for the supervisor's answer."""

import os

from seccompy.notify import AddFdFlag, Listener, Notification, RespFlag

from replaygate.trials.containment.syscalls import get_syscall_names
from replaygate.trials.containment.tracee import Tracee


class PendingCall:
    """Each answer raises `OSError` if the calling thread has been killed or interrupted meanwhile."""

    def __init__(self, listener: Listener, notification: Notification) -> None:
        self.name = get_syscall_names()[notification.nr]
        self.arguments = notification.args
        self.tracee = Tracee(notification.pid)
        self._listener = listener
        self._id = notification.id

    def is_waiting(self) -> bool:
        return self._listener.valid(self._id)

    def allow_call(self) -> None:
        """Let the kernel execute the call."""
        self._listener.respond(self._id, flags=RespFlag.CONTINUE)

    def fail_call(self, error_number: int) -> None:
        self._listener.respond(self._id, error=error_number)

    def return_value(self, value: int) -> None:
        """Complete the call with `value`, without executing it."""
        self._listener.respond(self._id, val=value)

    def add_descriptor(self, descriptor: int, flags: int, replaced_descriptor: int | None = None) -> int:
        """Copy `descriptor` into the calling process, with the `O_CLOEXEC` of `flags`; return its number."""
        return self._listener.addfd(
            self._id,
            descriptor,
            flags=AddFdFlag.NONE if replaced_descriptor is None else AddFdFlag.SETFD,
            newfd=replaced_descriptor or 0,
            newfd_flags=flags & os.O_CLOEXEC,
        )
