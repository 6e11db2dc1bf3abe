"""Inspect the plaintext that Python code sends from a worker, before TLS encrypts it."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.network import FLUSH_ADDRESS, is_traffic_permitted
from replaygate.sdk.refusals import Refusal
from replaygate.sdk.traffic.inspector import TrafficInspector
from replaygate.sdk.traffic.stream import ReadRules, WriteDetected

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class _Connection(NamedTuple):
    inspector: TrafficInspector
    caller: str | None
    """The function that connected. A library may send from a task whose stack has no project function."""


class WriteGuard:
    """Patches the send paths of `socket` and `ssl`. Native code goes through the gate's relay instead."""

    def __init__(
        self,
        setup: dict[str, Any],
        find_caller: Callable[[], str | None],
        on_write: Callable[[Refusal, str | None], None],
    ) -> None:
        """`on_write` receives each refused write and the project's function that attempted it."""
        self.rules = ReadRules(**setup["read_rules"])
        self._has_relay = setup["containment"] == "kernel"
        self._find_caller = find_caller
        self._on_write = on_write
        self._connections: dict[int, _Connection] = {}  # by inode, which a duplicated socket shares
        self._own_ports: set[int] = set()
        self._patch_sockets()
        call_on_import("ssl", self._patch_tls)

    def watch_socket(self, connection: socket.socket, address: Any) -> None:
        """Inspect what is sent on `connection`, which is about to connect to `address`."""
        if connection.type == socket.SOCK_STREAM and not self._is_own_server(address):
            inode = os.fstat(connection.fileno()).st_ino
            if inode not in self._connections:
                self._connections[inode] = self._create_connection(address, is_tls=False)

    def flush_relay(self) -> None:
        """Wait until the relay has inspected all that was sent, since a sender need not await a response."""
        if self._has_relay:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect_ex(f"\0{FLUSH_ADDRESS}")

    def _is_own_server(self, address: Any) -> bool:
        return isinstance(address, tuple) and address[0] in _LOOPBACK_HOSTS and address[1] in self._own_ports

    def _create_connection(self, address: Any, is_tls: bool) -> _Connection:
        name = "{}:{}".format(*address) if isinstance(address, tuple) else str(address)
        return _Connection(TrafficInspector(self.rules, name, is_tls), self._find_caller())

    def _find_connection(self, descriptor: int) -> _Connection | None:
        return self._connections.get(os.fstat(descriptor).st_ino) if self._connections else None

    def _send_inspected(
        self, connection: _Connection, data: Any, send: Callable[[memoryview], int], descriptor: int | None
    ) -> int:
        """Send all the bytes that the inspector releases, and report the whole of `data` as sent."""
        data = bytes(data)
        try:
            remainder = memoryview(connection.inspector.filter_bytes(data, not is_traffic_permitted()))
        except WriteDetected as write:
            self._on_write(write.refusal, self._find_caller() or connection.caller)
            raise ConnectionRefusedError(f"replaygate refuses to send {write} during replay") from None
        while remainder:
            try:
                remainder = remainder[send(remainder) :]
            except OSError as error:
                # The inspector has consumed `data`, so the caller must not be told to send it again.
                if descriptor is None or type(error).__name__ not in ("BlockingIOError", "SSLWantWriteError"):
                    raise
                poller = select.poll()
                poller.register(descriptor, select.POLLOUT)
                poller.poll()
        return len(data)

    def _patch_sockets(self) -> None:
        socket_class: Any = socket.socket
        send, listen, write = socket_class.send, socket_class.listen, os.write

        def patch_method(name: str, get_data: Callable[[Any], Any]) -> None:
            original = getattr(socket_class, name)

            def send_data(sock: Any, data: Any, *args: Any) -> Any:
                if (connection := self._find_connection(sock.fileno())) is None:
                    return original(sock, data, *args)
                count = self._send_inspected(
                    connection, get_data(data), lambda part: send(sock, part), sock.fileno()
                )
                return None if name == "sendall" else count

            setattr(socket_class, name, send_data)

        def write_descriptor(descriptor: int, data: Any, /) -> int:
            if (connection := self._find_connection(descriptor)) is None:
                return write(descriptor, data)
            return self._send_inspected(connection, data, lambda part: write(descriptor, part), descriptor)

        def record_port(sock: Any, *args: Any) -> None:
            listen(sock, *args)
            if isinstance(address := sock.getsockname(), tuple):
                self._own_ports.add(address[1])

        for name in ("send", "sendall", "sendto"):
            patch_method(name, bytes)
        patch_method("sendmsg", b"".join)
        socket_class.sendfile = socket_class._sendfile_use_send
        socket_class.listen = record_port
        os.write = write_descriptor

    def _patch_tls(self, ssl: Any) -> None:
        def patch_method(tls_class: Any, name: str) -> None:
            original = getattr(tls_class, name)

            def send_data(tls: Any, data: Any, *args: Any) -> Any:
                if tls._sslobj is None or tls.server_side:
                    return original(tls, data, *args)
                descriptor = tls.fileno() if isinstance(tls, socket.socket) else None
                if "_replaygate_connection" not in vars(tls):
                    address = tls.server_hostname or "a TLS server"
                    if descriptor is not None:
                        with suppress(OSError):
                            address = tls.getpeername()
                    is_internal = self._is_own_server(address)
                    tls._replaygate_connection = (
                        None if is_internal else self._create_connection(address, True)
                    )
                if (connection := tls._replaygate_connection) is None:
                    return original(tls, data, *args)
                return self._send_inspected(connection, data, lambda part: original(tls, part), descriptor)

            setattr(tls_class, name, send_data)

        patch_method(ssl.SSLSocket, "send")  # `sendall` calls it
        patch_method(ssl.SSLSocket, "write")
        patch_method(ssl.SSLObject, "write")
        set_protocols = ssl.SSLContext.set_alpn_protocols

        def offer_without_http2(context: Any, protocols: Any) -> None:
            """Make a client that also supports HTTP/1.1, which can be inspected, use that."""
            names = list(protocols)
            set_protocols(context, [name for name in names if name != "h2"] or names)

        ssl.SSLContext.set_alpn_protocols = offer_without_http2
