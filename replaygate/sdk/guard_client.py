"""Submit a worker's attempts to the gate's `GuardServer`, at the `python` containment level."""

from __future__ import annotations

import errno
import json
import os
import socket
from typing import Any

from replaygate.sdk.network import allow_network
from replaygate.sdk.snapshot_imports import SnapshotImports

GUARD_SOCKET_NAME = "guard"
"""The name of the server's socket, or of a symbolic link to it, in the control directory."""
ALLOW, DISCARD, REFUSE, CROSS_DEVICE = "allow", "discard", "refuse", "cross-device"


class GuardClient:
    """Each request has its own connection, so threads, forks and signal handlers share no state."""

    def __init__(self, control_directory: str, imports: SnapshotImports) -> None:
        self._address = os.path.realpath(os.path.join(control_directory, GUARD_SOCKET_NAME))
        self._imports = imports
        self._socket_class = socket.SocketType  # the native class, which libraries do not patch

    def submit_request(self, kind: str, **fields: Any) -> str:
        """Return the gate's decision. Raise `PermissionError` if it is `REFUSE`."""
        request = json.dumps({"kind": kind, "caller": self._imports.find_caller(), **fields})
        connection = self._socket_class(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            connection.settimeout(None)
            with allow_network():
                connection.connect(self._address)
            connection.sendall(request.encode() + b"\n")
            decision = b"".join(iter(lambda: connection.recv(64), b"")).decode()
        finally:
            connection.close()
        if decision not in (ALLOW, DISCARD, CROSS_DEVICE):
            raise PermissionError(errno.EACCES, "replaygate refuses this operation during a trial")
        return decision
