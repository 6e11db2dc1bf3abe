"""Detect how this machine can contain a trial."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from replaygate.errors import UsageError
from replaygate.model.trial import ContainmentLevel

LEVEL_VARIABLE = "REPLAYGATE_CONTAINMENT"
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# From this version on, the supervisor can let a call continue and can hand a descriptor to its caller.
_MIN_KERNEL_VERSION = (5, 9)


def detect_containment_level() -> ContainmentLevel:
    """Return the best level that works here, or the one that `REPLAYGATE_CONTAINMENT` demands."""
    requested_level = os.environ.get(LEVEL_VARIABLE, "").strip().lower()
    if requested_level not in ("", "kernel", "python"):
        raise UsageError(f"{LEVEL_VARIABLE} must be `kernel` or `python`; got {requested_level!r}")
    if requested_level == "python":
        return "python"
    if (obstacle := _find_kernel_obstacle()) and requested_level:
        raise UsageError(f"{LEVEL_VARIABLE} is `kernel`, but {obstacle}")
    return "python" if obstacle else "kernel"


@cache
def _find_kernel_obstacle() -> str | None:
    """Return why the kernel cannot contain a worker, or None if it can."""
    release = os.uname().release
    version = tuple(int(part) for part in release.replace("-", ".").split(".")[:2] if part.isdigit())
    if sys.platform != "linux" or version < _MIN_KERNEL_VERSION:
        return f"that needs Linux 5.9 or later, and this is {sys.platform} {release}"
    # The supervisor reads each call's arguments from the caller's memory.
    if _PTRACE_SCOPE.exists() and int(_PTRACE_SCOPE.read_text()) >= (3 if os.geteuid() == 0 else 2):
        return "kernel.yama.ptrace_scope forbids reading a child process's memory"
    try:
        from replaygate.trials.containment.syscalls import install_filter

        with ThreadPoolExecutor(1) as executor:  # the filter ends with its thread
            executor.submit(lambda: install_filter().close()).result()
    except (ImportError, OSError) as error:
        return f"seccomp user notification is not available: {error}"
    return None
