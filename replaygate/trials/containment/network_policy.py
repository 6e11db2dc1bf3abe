"""Decide which addresses native code and child processes may reach."""

import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from replaygate.model.config import is_glob
from replaygate.sdk.network import matches_any_host
from replaygate.trials.containment.tracee import SocketAddress

# The C library looks up users through these.
_USER_DATABASE_SOCKET = re.compile(r"/run/systemd/userdb/|/var/lib/sss/pipes/nss")
# The C library works without these: it drops the log line, or sends a DNS query, which is observed.
_OPTIONAL_SOCKET = re.compile(r"/dev/log|.*/run/(nscd|uuidd|systemd/(journal|resolve)|avahi-daemon)/")
_LISTENING_STATE = "0A"


class Access(Enum):
    INTERNAL = auto()
    """The peer is part of the trial."""
    ALLOWED = auto()
    """The peer is in `agent.allow_hosts`."""
    IGNORED = auto()
    """The attempt is refused and does not affect the trial's result."""
    REFUSED = auto()


class NetworkPolicy:
    def __init__(
        self, allow_hosts: list[str], ignore_hosts: list[str], is_private_path: Callable[[str], bool]
    ) -> None:
        self._allow_hosts = allow_hosts
        self._ignore_hosts = ignore_hosts
        self._is_private_path = is_private_path
        self._names_by_address: dict[str, set[str]] = {}
        self._has_resolved_hosts = False
        self._own_inodes: set[int] = set()
        self._own_ports: set[int] = set()
        self._own_abstract_names: set[str] = set()

    def add_own_socket(self, inode: int, address: SocketAddress | None = None) -> None:
        """Register a socket that a process of the trial binds or listens on."""
        self._own_inodes.add(inode)
        if address and address.port:
            self._own_ports.add(address.port)
        if address and address.host.startswith("@"):
            self._own_abstract_names.add(address.host)

    def check_address(self, address: SocketAddress, is_udp: bool) -> Access:
        if address.family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return Access.INTERNAL
        if address.family == socket.AF_UNIX:
            path = os.path.realpath(address.host) if address.host.startswith("/") else address.host
            if path in self._own_abstract_names or self._is_private_path(path):
                return Access.INTERNAL
            if _USER_DATABASE_SOCKET.match(path):
                return Access.INTERNAL
            if _OPTIONAL_SOCKET.match(path):
                return Access.IGNORED
        elif address.port and self.has_own_server(address, is_udp):
            return Access.INTERNAL
        names = [address.host, *self.get_names(address.host)]
        if matches_any_host(self._allow_hosts, names, address.port):
            return Access.ALLOWED
        return Access.IGNORED if matches_any_host(self._ignore_hosts, names, address.port) else Access.REFUSED

    def check_lookup(self, names: list[str]) -> tuple[Access, list[str]]:
        """Return the access to a host that has one of `names`, and its addresses if it is allowed."""
        if matches_any_host(list(map(_strip_port, self._allow_hosts)), names, None):
            return Access.ALLOWED, self._resolve_name(names[0])
        is_ignored = matches_any_host(list(map(_strip_port, self._ignore_hosts)), names, None)
        return Access.IGNORED if is_ignored else Access.REFUSED, []

    def get_names(self, ip_address: str) -> set[str]:
        """Return the configured host names that resolve to `ip_address`."""
        if not self._has_resolved_hosts:
            # A name in /etc/hosts reaches no name server.
            self._has_resolved_hosts = True
            ignored_names = {"localhost"} & set(map(_strip_port, self._ignore_hosts))
            for name in {*map(_strip_port, self._allow_hosts), *ignored_names}:
                if not is_glob(name) and "/" not in name:
                    self._resolve_name(name)
        return self._names_by_address.get(ip_address, set())

    def has_own_server(self, address: SocketAddress, is_udp: bool) -> bool:
        """Return whether `address` is on loopback, and only processes of the trial serve its port."""
        ip_address = ipaddress.ip_address(address.host)
        if not self._own_inodes or not (ip_address.is_loopback or ip_address.is_unspecified):
            return False
        inodes = set(_iter_server_inodes(address.port or 0, is_udp))
        # Between `bind` and `listen` the port has no server yet.
        return inodes <= self._own_inodes if inodes else address.port in self._own_ports

    def _resolve_name(self, name: str) -> list[str]:
        addresses = []
        with suppress(OSError, UnicodeError):
            addresses = sorted({str(entry[4][0]) for entry in socket.getaddrinfo(name, None)})
        for address in addresses:
            self._names_by_address.setdefault(address, set()).add(name)
        return addresses


def _strip_port(host_glob: str) -> str:
    return host_glob.partition(":")[0] if host_glob.count(":") == 1 else host_glob


def _iter_server_inodes(port: int, is_udp: bool) -> Iterator[int]:
    """Yield the inode of each socket that listens on, or for UDP is bound to, `port`."""
    protocol = "udp" if is_udp else "tcp"
    for table in (protocol, f"{protocol}6"):
        with suppress(FileNotFoundError), Path(f"/proc/net/{table}").open() as file:
            next(file)
            for _, local_address, _, state, *_, inode in (line.split()[:10] for line in file):
                if not is_udp and state != _LISTENING_STATE:
                    break  # listening sockets are listed first
                if local_address.endswith(f":{port:04X}"):
                    yield int(inode)
