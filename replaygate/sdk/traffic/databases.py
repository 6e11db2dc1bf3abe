"""Recognize writes in the wire protocols of PostgreSQL, MySQL, MongoDB and Redis."""

from __future__ import annotations

import re

from replaygate.sdk.traffic.sql import MYSQL_TOKEN, POSTGRES_TOKEN, check_sql
from replaygate.sdk.traffic.stream import OutgoingStream, Parser

_POSTGRES_VERSION = b"\0\x03"
_MYSQL_TLS_REQUEST_BYTES = 32
_MYSQL_QUERY, _MYSQL_PREPARE = b"\x03", b"\x16"
_MONGODB_MESSAGE_OPCODE = 2013
# After the header: the flags, the section's kind, the document's length, and the type of its first field.
_MONGODB_COMMAND_OFFSET = 10
_MONGODB_WRITE = re.compile(
    r"(?i)insert|update.*|delete|findAndModify|bulkWrite|create.*|drop.*|renameCollection|collMod|shutdown"
)
_REDIS_READ = re.compile(
    r"(?:auth|hello|ping|echo|select|quit|reset|readonly|info|time|role|dbsize|multi|exec|discard|(un)?watch"
    r"|[ps]?(un)?subscribe|pubsub|command|[mh]?get|getrange|getbit|bit(count|pos)|strlen|lcs|exists|type|dump"
    r"|h?p?(ttl|expiretime)|keys|randomkey|[hsz]?scan|object|h(mget|getall|keys|vals|len|exists|strlen|randfield)"
    r"|l(range|len|index|pos)|s(members|m?ismember|card|randmember)|[sz](inter|intercard|union|diff)|pfcount"
    r"|z(rev)?(range(byscore|bylex)?|rank)|z(card|count|lexcount|m?score|randmember)|\w+_ro"
    r"|x(range|revrange|len|read|info|pending)|geo(pos|dist|hash|search)|v(sim|card|dim|emb|getattr|info)"
    r"|json\.(m?get|type|strlen|arrlen|arrindex|objkeys|objlen)|ft\.(search|aggregate|hybrid|info|explain|_list)"
    r"|ts\.(m?get|m?(rev)?range|info)|[bc]f\.m?exists|client (set\w+|get\w+|id|info|list|tracking|maint\w+)"
    r"|config get|module list|memory usage|script (load|exists)|cluster (slots|shards|nodes|info)"
    r"|sentinel (masters?|replicas|slaves|get\S+))(?: |$)"
)


def parse_postgres(stream: OutgoingStream) -> Parser:
    length = int.from_bytes((yield from stream.read_bytes(4)), "big")
    if not (yield from stream.read_bytes(length - 4)).startswith(_POSTGRES_VERSION):
        return  # a request for encryption, which the server may decline
    while True:
        stream.release_bytes()
        header = yield from stream.read_bytes(5)
        fields = (yield from stream.read_bytes(int.from_bytes(header[1:], "big") - 4)).split(b"\0", 2)
        if header.startswith(b"Q"):
            check_sql(stream, fields[0], POSTGRES_TOKEN)
        elif header.startswith(b"P"):
            check_sql(stream, fields[1], POSTGRES_TOKEN)


def parse_mysql(stream: OutgoingStream) -> Parser:
    is_handshake = True
    while True:
        header = yield from stream.read_bytes(4)
        payload = yield from stream.read_bytes(int.from_bytes(header[:3], "little"))
        if is_handshake and len(payload) == _MYSQL_TLS_REQUEST_BYTES:
            return
        is_handshake = False
        if header[3] == 0 and payload.startswith((_MYSQL_QUERY, _MYSQL_PREPARE)):
            # An empty list of query attributes may precede the statement.
            check_sql(stream, payload[1:].removeprefix(b"\0\x01"), MYSQL_TOKEN)
        stream.release_bytes()


def parse_mongodb(stream: OutgoingStream) -> Parser:
    while True:
        header = yield from stream.read_bytes(16)
        body = yield from stream.read_bytes(int.from_bytes(header[:4], "little") - len(header))
        if int.from_bytes(header[12:], "little") == _MONGODB_MESSAGE_OPCODE:
            offset = _MONGODB_COMMAND_OFFSET
            while body[offset - 6] == 1:  # a sequence of documents precedes the command
                offset += 1 + int.from_bytes(body[offset - 5 : offset - 1], "little")
            command = body[offset:].partition(b"\0")[0].decode(errors="replace")
            if _MONGODB_WRITE.fullmatch(command) or re.search(rb"[\x02\x03]\$(out|merge)\0", body):
                stream.refuse_write(f"the MongoDB command {command} to {stream.address}")
        stream.release_bytes()


def parse_redis(stream: OutgoingStream) -> Parser:
    arguments = []
    for _ in range(int((yield from stream.read_line())[1:])):
        length = int((yield from stream.read_line())[1:])
        arguments.append((yield from stream.read_bytes(length + 2))[:-2].decode(errors="replace"))
    command = " ".join(arguments[:2])
    if not _REDIS_READ.match(command.lower()) and not stream.rules.matches_request(
        f"REDIS {command}", f"REDIS {arguments[0]}"
    ):
        stream.refuse_write(f"the Redis command {arguments[0].upper()} to {stream.address}")
