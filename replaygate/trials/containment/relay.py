"""Relay the connections of native code and child programs to allowed hosts, and refuse their writes."""

import errno
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from replaygate.sdk.network import FLUSH_ADDRESS
from replaygate.sdk.shared_state import LIVE_READS
from replaygate.sdk.traffic.inspector import TrafficInspector
from replaygate.sdk.traffic.stream import ReadRules, WriteDetected
from replaygate.trials.containment.pending_call import PendingCall
from replaygate.trials.containment.tracee import SocketAddress, to_int32

if TYPE_CHECKING:
    from replaygate.trials.containment.sandbox import Sandbox

_CONNECT_TIMEOUT_S = 10
_FLUSH_TIMEOUT_S = 5
_FLUSH_INTERVAL_S = 0.002
_BUFFER_BYTES = 2**16


class Relay:
    """Each connection has two threads, so that a slow host or client does not block the supervisor."""

    flush_address = SocketAddress(socket.AF_UNIX, f"@{FLUSH_ADDRESS}")

    def __init__(self, sandbox: Sandbox, read_rules: dict[str, Any]) -> None:
        self._sandbox = sandbox
        self._rules = ReadRules(**read_rules)
        # Held from reading a client's bytes until they have been inspected.
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._upstreams: set[socket.socket] = set()
        self._is_closed = False

    def relay_connection(self, call: PendingCall, address: SocketAddress, name: str, flags: int) -> None:
        """Answer a `connect` to `address`, called `name`, by replacing its socket, which has `flags`."""
        arguments = (call, address, name, flags, call.tracee.read_command_line())
        threading.Thread(target=self._serve_connection, args=arguments, daemon=True).start()

    def answer_flush(self, call: PendingCall) -> None:
        """Complete `call` once all that the clients have sent so far has been inspected."""

        def wait_and_answer() -> None:
            deadline = time.monotonic() + _FLUSH_TIMEOUT_S
            while self._has_unread_bytes() and time.monotonic() < deadline:
                time.sleep(_FLUSH_INTERVAL_S)
            with self._sandbox.lock, suppress(OSError):
                if not self._is_closed:
                    call.return_value(0)

        threading.Thread(target=wait_and_answer, daemon=True).start()

    def close_connections(self) -> None:
        with self._lock, self._sandbox.lock:
            self._is_closed = True
            for connection in self._clients | self._upstreams:
                _shutdown_socket(connection, socket.SHUT_RDWR)

    def _has_unread_bytes(self) -> bool:
        with self._lock:
            return any(_wait_until_readable(client, 0) for client in self._clients)

    def _serve_connection(
        self, call: PendingCall, address: SocketAddress, name: str, flags: int, command: list[str]
    ) -> None:
        try:
            upstream = _connect_upstream(address)
        except OSError as error:
            with self._sandbox.lock, suppress(OSError):
                if not self._is_closed:
                    call.fail_call(error.errno or errno.ETIMEDOUT)
            return
        replacement, client = _create_socket_pair(address.family)
        with upstream, client, replacement:
            responses = threading.Thread(target=_copy_responses, args=(upstream, client), daemon=True)
            responses.start()
            with suppress(OSError), replacement, self._lock, self._sandbox.lock:
                if not self._is_closed:
                    self._clients.add(client)
                    self._upstreams.add(upstream)
                    replacement.setblocking(not flags & os.O_NONBLOCK)
                    call.add_descriptor(replacement.fileno(), flags, to_int32(call.arguments[0]))
                    call.return_value(0)
            with suppress(OSError):
                self._copy_requests(client, upstream, TrafficInspector(self._rules, name), call, command)
            with self._lock:
                self._clients.discard(client)
            _shutdown_socket(upstream, socket.SHUT_WR)
            responses.join()
            with self._lock:
                self._upstreams.discard(upstream)

    def _copy_requests(
        self,
        client: socket.socket,
        upstream: socket.socket,
        inspector: TrafficInspector,
        call: PendingCall,
        command: list[str],
    ) -> None:
        """Copy from `client` to `upstream` until the end of the stream or the first write."""
        shared_state = self._sandbox.shared_state
        while _wait_until_readable(client, None):
            with self._lock:
                if self._is_closed or not (data := client.recv(_BUFFER_BYTES)):
                    return
                if is_enforced := not shared_state.read_counter(LIVE_READS):
                    shared_state.mark_host_reached()
                try:
                    data = inspector.filter_bytes(data, is_enforced)
                except WriteDetected as write:
                    with self._sandbox.lock:
                        self._sandbox.refusals.log_refusal(write.refusal, call.tracee, command=command)
                    _shutdown_socket(client, socket.SHUT_RDWR)
                    _shutdown_socket(upstream, socket.SHUT_RDWR)
                    return
            upstream.sendall(data)


def _connect_upstream(address: SocketAddress) -> socket.socket:
    if address.port is not None:
        upstream = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT_S)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream.settimeout(None)
        return upstream
    with socket.socket(socket.AF_UNIX) as upstream:
        upstream.connect(f"\0{address.host[1:]}" if address.host.startswith("@") else address.host)
        return upstream.dup()


def _create_socket_pair(family: int) -> tuple[socket.socket, socket.socket]:
    """Return two connected sockets, with TCP unless `family` is AF_UNIX, since clients set TCP options."""
    if family == socket.AF_UNIX:
        return socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as server:
        pair = socket.create_connection(server.getsockname()), server.accept()[0]
    for connection in pair:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


def _copy_responses(upstream: socket.socket, client: socket.socket) -> None:
    with suppress(OSError):
        while data := upstream.recv(_BUFFER_BYTES):
            client.sendall(data)
    _shutdown_socket(client, socket.SHUT_WR)


def _wait_until_readable(connection: socket.socket, timeout_ms: int | None) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(timeout_ms))


def _shutdown_socket(connection: socket.socket, direction: int) -> None:
    with suppress(OSError):
        connection.shutdown(direction)
