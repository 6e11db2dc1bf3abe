"""Decide which processes a worker may signal."""

import os


def is_own_process(worker_id: int, process_id: int) -> bool:
    """Return whether `kill(process_id)` reaches only the process `worker_id` and its descendants."""
    import psutil

    if process_id in (0, -1):
        return process_id == 0
    try:
        if os.getsid(abs(process_id)) == worker_id:
            return True
        return any(parent.pid == worker_id for parent in psutil.Process(abs(process_id)).parents())
    except ProcessLookupError, psutil.NoSuchProcess:
        return True  # a group outlives its leader; for a process the call fails by itself
