"""Find the processes that a worker's agent has left running."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make this process the parent of each descendant whose own parent exits. Only Linux supports that."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def has_children() -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def list_children() -> dict[int, str | None]:
    """Return the program name of each child by process id, or None if it has exited and is not reaped."""
    children: dict[int, str | None] = {}
    own_id = os.getpid()
    for process_id in _list_candidate_ids() if has_children() else ():
        with suppress(OSError), open(f"/proc/{process_id}/stat", errors="replace") as file:
            head, _, tail = file.read().rpartition(") ")
            if (fields := tail.split()) and int(fields[1]) == own_id:
                children[int(process_id)] = None if fields[0] == "Z" else head.partition("(")[2]
    return children


def reap_child(process_id: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(process_id, os.WNOHANG)


def kill_children() -> None:
    """Kill and reap all descendants. Each one's children are adopted, and killed in the next pass."""
    while children := list_children():
        for process_id in children:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(process_id, signal.SIGKILL)
                os.waitpid(process_id, 0)


def _list_candidate_ids() -> list[str]:
    process_ids = []
    try:
        for thread_id in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread_id}/children") as file:
                process_ids += file.read().split()
    except OSError:  # a thread has exited, or the kernel has no such file
        return [name for name in os.listdir("/proc") if name.isdecimal()]
    return process_ids
