"""A loopback name server that stands in for the real one, so that each lookup is observed by name."""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

DNS_PORT = 53
MAX_QUERY_BYTES = 512
_HEADER_BYTES = 12
_RECORD_FAMILIES = {1: socket.AF_INET, 28: socket.AF_INET6}
_ANSWER_FLAGS, _NO_SUCH_NAME_FLAGS = 0x8180, 0x8183
_QUESTION_POINTER = 0xC00C
# Keeps an answer within a plain UDP message.
_MAX_ANSWER_COUNT = 8


@cache
def _read_search_domains() -> list[str]:
    with suppress(OSError):
        rows = [line.split() for line in Path("/etc/resolv.conf").read_text().splitlines()]
        return [domain for row in rows if row[:1] in (["search"], ["domain"]) for domain in row[1:]]
    return []


def parse_query_name(query: bytes) -> tuple[list[str], int]:
    """Return the name in `query`, with and without the resolver's search domains, and its end offset."""
    labels, offset = [], _HEADER_BYTES
    while offset < len(query) and (length := query[offset]):
        labels.append(query[offset + 1 : offset + 1 + length].decode(errors="replace"))
        offset += 1 + length
    name = ".".join(labels)
    short_names = (name.removesuffix(f".{domain}") for domain in _read_search_domains())
    return sorted({name, *short_names}, key=len), offset + 1


class DnsStub:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self._thread_ids: dict[int, int] = {}  # by client port

    def connect_client(self, thread_id: int) -> socket.socket:
        """Return a socket to this server, to replace the one that thread `thread_id` is connecting."""
        client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        client.connect(self.socket.getsockname())
        self._thread_ids[client.getsockname()[1]] = thread_id
        return client

    def answer_query(self, resolve: Callable[[int, list[str]], list[str]]) -> None:
        """Answer one query with the addresses that `resolve` returns for its thread and its names."""
        query, client_address = self.socket.recvfrom(MAX_QUERY_BYTES)
        if (thread_id := self._thread_ids.get(client_address[1])) is None:
            return
        names, name_end = parse_query_name(query)
        record_type = int.from_bytes(query[name_end : name_end + 2])
        addresses = resolve(thread_id, names)
        records: list[bytes] = []
        for address in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            if _RECORD_FAMILIES.get(record_type) == family and len(records) < _MAX_ANSWER_COUNT:
                data = socket.inet_pton(family, address)
                records.append(struct.pack("!HHHIH", _QUESTION_POINTER, record_type, 1, 0, len(data)) + data)
        counts = struct.pack(
            "!5H", _ANSWER_FLAGS if addresses else _NO_SUCH_NAME_FLAGS, 1, len(records), 0, 0
        )
        question = query[_HEADER_BYTES : name_end + 4]
        self.socket.sendto(query[:2] + counts + question + b"".join(records), client_address)
