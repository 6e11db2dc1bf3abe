"""The outgoing bytes of one connection, as protocol parsers read them."""

from __future__ import annotations

from collections.abc import Generator
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from replaygate.sdk.effects import ToolRules
from replaygate.sdk.refusals import SEND, Refusal

Parser: TypeAlias = Generator[None, None, None]
"""Yields whenever it needs more bytes."""


class WriteDetected(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.target)
        self.refusal = refusal


class ReadRules:
    """What the configuration declares to be a read: globs of `agent.read_requests`, and tool effects."""

    def __init__(self, requests: list[str], tools: list[dict[str, dict[str, Any]]]) -> None:
        self._globs = [glob.lower() for glob in requests]
        self._tool_rules = ToolRules(tools)
        self.mcp_reads: set[str] = set()
        """The MCP tools whose calls were permitted as reads."""

    def matches_request(self, *names: str) -> bool:
        return any(fnmatchcase(name.lower(), glob) for glob in self._globs for name in names)

    def is_read_tool(self, name: str) -> bool:
        return self._tool_rules.get_effect(name) == "read"


class OutgoingStream:
    """Withholds each byte until a parser has read it and called `release_bytes`."""

    def __init__(self, rules: ReadRules, address: str, is_tls: bool) -> None:
        self.rules = rules
        self.address = address
        self.is_tls = is_tls
        self.is_enforced = True
        self.unread = bytearray()
        self.withheld = bytearray()
        """Ends with `unread`, except for bytes that were sent while `is_enforced` was false."""
        self.released = bytearray()

    def wait_for_bytes(self, count: int = 1) -> Parser:
        while len(self.unread) < count:
            yield

    def read_bytes(self, count: int) -> Generator[None, None, bytes]:
        if count < 0:
            raise ValueError(f"the length {count} is negative")
        yield from self.wait_for_bytes(count)
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def read_line(self) -> Generator[None, None, str]:
        """Read a line, and return it without its terminator."""
        while (index := self.unread.find(b"\n")) < 0:
            yield
        return (yield from self.read_bytes(index + 1)).decode("latin-1").rstrip("\r\n")

    def release_bytes(self) -> None:
        """Approve the bytes that have been read."""
        count = max(0, len(self.withheld) - len(self.unread))
        self.released += self.withheld[:count]
        del self.withheld[:count]

    def release_remainder(self) -> Parser:
        """Approve all further bytes, which are encrypted or in an unknown protocol."""
        while True:
            self.unread.clear()
            self.release_bytes()
            yield

    def refuse_write(self, description: str, read_declaration: str | None = None) -> None:
        """Raise `WriteDetected` if `is_enforced`. `read_declaration` is YAML that would permit it."""
        if self.is_enforced:
            raise WriteDetected(Refusal(SEND, description, read_declaration=read_declaration))

    def refuse_undeclared(self, description: str, request_name: str) -> None:
        """Refuse a request that may be a read, unless `agent.read_requests` matches `request_name`."""
        if not self.rules.matches_request(request_name):
            self.refuse_write(description, format_read_declaration(request_name))


def format_read_declaration(request_name: str) -> str:
    glob = "".join(f"[{char}]" if char in "[*?" else char for char in request_name).replace("'", "''")
    return f"agent: {{read_requests: ['{glob}']}}"
