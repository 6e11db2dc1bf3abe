"""Which messages the inspector takes for writes."""

import json
import struct

import pytest

from replaygate.sdk.traffic.inspector import TrafficInspector
from replaygate.sdk.traffic.stream import ReadRules, WriteDetected

RULES = ReadRules(["POST */search", "/mcp", "SQL CALL report(*"], [{"find_*": {"effect": "read"}}])


def build_post(body, path="/api"):
    data = json.dumps(body).encode()
    return [b"", f"POST {path} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data]


def build_tool_call(name):
    return {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": name}}


def build_postgres(sql):
    return [b"\0\0\0\x09\0\x03\0\0\0", b"Q" + struct.pack("!I", len(sql) + 5) + sql.encode() + b"\0"]


def build_mysql(sql):
    return [b"\x22\0\0\x01" + bytes(32) + b"u\0", struct.pack("<I", len(sql) + 1) + b"\x03" + sql.encode()]


def build_mongodb(command):
    document = struct.pack("<I", len(command) + 11) + b"\x10" + command.encode() + b"\0\x01\0\0\0\0"
    message = struct.pack("<5IB", 21 + len(document), 1, 0, 2013, 0, 0) + document
    return [message if command == "hello" else build_mongodb("hello")[1], message]


READS = [
    build_post({"query": 'query Q($a: In = {b: "}"}) { mutation } # mutation {'}),
    build_post({"query": "query A { a } mutation B { b }", "operationName": "A"}),
    build_post({"jsonrpc": "2.0", "method": "tools/list"}),
    build_post(build_tool_call("find_note")),
    build_post({"vector": [1]}, "/points/search?limit=1"),
    [b"", b"DELETE /mcp HTTP/1.1\r\nMcp-Session-Id: 1\r\n\r\n"],
    [b"", b"POST /search HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"],
    build_postgres("BEGIN; /* drop */ SELECT 'a; delete from t', $x$; drop$x$, \"into\" FROM t FOR UPDATE"),
    build_postgres("copy (select 1) to stdout"),
    build_postgres("call report(1)"),
    build_mysql(r"select 'it\'s; drop table t'"),
    build_mongodb("find"),
    [b"", b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n"],
    [b"\x16\x03\x01", b"POST / HTTP/1.1\r\n\r\n"],
]
WRITES = [
    build_post({"query": "# query\nmutation { pay }"}, "/search"),
    build_post({"query": "query A { a } mutation B { b }", "operationName": "B"}),
    build_post({"query": "delete from t"}),
    build_post([build_tool_call("find_note"), build_tool_call("write_note")], "/mcp"),
    build_post({"jsonrpc": "2.0", "method": "send_transaction"}),
    [b"", b"GET /graphql?query=mutation%7Bpay%7D HTTP/1.1\r\n\r\n"],
    [b"GET / HTTP/1.1\r\n\r\n", b"DELETE /search HTTP/1.1\r\n\r\n"],
    [b"", b"POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n"],
    build_postgres("select 1; truncate t"),
    build_postgres("with gone as (delete from t returning *) select * from gone"),
    build_postgres('explain analyze update "t" set a = 1'),
    build_postgres("select * into copy from t"),
    build_postgres("copy t from stdin"),
    build_mysql("/*!50000 drop table t */"),
    build_mongodb("insert"),
    [b"", b"*2\r\n$6\r\nGETDEL\r\n$1\r\na\r\n"],
]


def iter_released_bytes(opening, message):
    """Send `opening` whole and `message` byte by byte, and yield what is released of `message`."""
    inspector = TrafficInspector(RULES, "host:1")
    assert inspector.filter_bytes(opening) == opening
    for byte in message:
        yield inspector.filter_bytes(bytes([byte]))


@pytest.mark.parametrize(("opening", "message"), READS)
def test_a_read_is_released_unchanged(opening, message):
    assert b"".join(iter_released_bytes(opening, message)) == message


@pytest.mark.parametrize(("opening", "message"), WRITES)
def test_no_byte_of_a_write_is_released(opening, message):
    with pytest.raises(WriteDetected):
        next(filter(None, iter_released_bytes(opening, message)), None)


def test_a_forwarded_call_does_not_exempt_the_next_request():
    inspector, request = TrafficInspector(RULES, "host:1"), build_post({"model": "small"})[1]
    for part in (request[:30], request[30:]):
        assert inspector.filter_bytes(part, is_enforced=False) == part
    with pytest.raises(WriteDetected, match="POST http://host:1/api"):
        inspector.filter_bytes(request)
