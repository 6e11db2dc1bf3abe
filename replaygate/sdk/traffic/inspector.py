"""Detect the protocol of a connection, and pass on only the messages that are not writes."""

from __future__ import annotations

import re

from replaygate.sdk.traffic import databases, http_requests
from replaygate.sdk.traffic.stream import OutgoingStream, Parser, ReadRules, WriteDetected

_PARSERS = [
    (re.compile(pattern, re.DOTALL), parser)
    for pattern, parser in (
        (rb"\0\0..(\0\x03\0.|\x04\xd2\x16.)", databases.parse_postgres),
        (rb"...[\x01\x02].{9}\0{19}", databases.parse_mysql),
        (rb".{8}\0{4}[\xd4\xdd]\x07\0\0", databases.parse_mongodb),
        (rb"\*\d+\r\n", databases.parse_redis),
        (rb"PRI \* HTTP/2", http_requests.parse_http2),
        (rb"[A-Za-z_-]+ +\S+ +HTTP/1\.\d\r?\n", http_requests.parse_request),
    )
]
_HTTP_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"PATCH ", b"DELETE ", b"OPTIONS ", b"CONNECT ")
_INCOMPLETE_FIRST_LINE = re.compile(rb"\*\d*\r?|[A-Z_-]+ (/|https?:)[^\n]*")
_TEXT_LINE = re.compile(rb"[\t\r -~][^\0\n]*\n?|\n")
# Inline Redis commands, memcached, SMTP and FTP.
_TEXT_WRITE = re.compile(
    rb"(?i)(m?set(ex|nx)?|del(ete?)?|(in|de)cr(by)?|[lr](push|pop)|[hsxz](add|set|del|rem)|flush_?(all|db)"
    rb"|add|replace|append|expire|unlink|publish|mail from|stor)(?=[\s:])"
)


class TrafficInspector:
    """Inspects the outgoing plaintext of one connection to `address`."""

    def __init__(self, rules: ReadRules, address: str, is_tls: bool = False) -> None:
        self._stream = OutgoingStream(rules, address, is_tls)
        self._parser = _parse_connection(self._stream)
        self._has_refused = False

    def filter_bytes(self, data: bytes, is_enforced: bool = True) -> bytes:
        """Take the next `data`, and return the bytes that may be sent now.

        A message is withheld until it is complete. Raises `WriteDetected` for a write, and `BrokenPipeError`
        from then on. If not `is_enforced`, `data` only advances the parser.
        """
        if self._has_refused:
            raise BrokenPipeError(f"replaygate refused an earlier write to {self._stream.address}")
        stream = self._stream
        stream.is_enforced = is_enforced
        stream.unread += data
        (stream.withheld if is_enforced else stream.released).extend(data)
        try:
            next(self._parser)
        except WriteDetected:
            self._has_refused = True
            raise
        released = bytes(stream.released)
        stream.released.clear()
        return released


def _parse_connection(stream: OutgoingStream) -> Parser:
    """Parse each message. A parser returns where the protocol may change, as for TLS or a proxy's tunnel."""
    while True:
        yield from stream.wait_for_bytes()
        parser = next((parser for pattern, parser in _PARSERS if pattern.match(stream.unread)), None)
        if parser is None and _is_incomplete_first_line(bytes(stream.unread)):
            yield
            continue
        try:
            yield from (parser or _parse_text)(stream)
        except (ValueError, IndexError, RecursionError):
            stream.refuse_write(f"a malformed message to {stream.address}")
        stream.release_bytes()


def _is_incomplete_first_line(data: bytes) -> bool:
    is_method = b"\n" not in data and any(method.startswith(data[: len(method)]) for method in _HTTP_METHODS)
    return is_method or _INCOMPLETE_FIRST_LINE.fullmatch(data) is not None


def _parse_text(stream: OutgoingStream) -> Parser:
    data = bytes(stream.unread)
    if (line := _TEXT_LINE.match(data)) is None:
        yield from stream.release_remainder()
        return
    if command := _TEXT_WRITE.match(data):
        stream.refuse_write(f"the command {command[0].decode().upper()} to {stream.address}")
    yield from stream.read_bytes(line.end())
