"""Recognize SQL statements that write."""

from __future__ import annotations

import re
from collections.abc import Iterator

from replaygate.sdk.traffic.stream import OutgoingStream

_ESCAPED_STRING = r"'(?:\\.|''|[^'\\])*'"
POSTGRES_TOKEN = re.compile(
    rf"(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<name>\"[^\"]*\")|\b[eE]{_ESCAPED_STRING}|'(?:''|[^'])*'"
    r"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
    re.DOTALL,
)
# MySQL executes the content of a comment that begins with `/*!`.
MYSQL_TOKEN = re.compile(
    rf"(?P<comment>(?:--\s|#)[^\n]*|/\*!\d*|/\*.*?\*/)|(?P<name>`[^`]*`)|{_ESCAPED_STRING}"
    r'|"(?:\\.|[^"\\])*"',
    re.DOTALL,
)
_READ_STATEMENT = re.compile(
    r"(?i)[( ]*(select|with|values|table|show|explain|describe|desc|use|begin|start transaction|end|abort"
    r"|(commit|rollback)(?! prepared)|savepoint|release|set(?! (@@)?(global|persist|password))|reset|discard"
    r"|prepare(?! transaction| \S+ from)|execute|deallocate|declare|fetch|move|close|listen|unlisten"
    r"|copy .* to stdout)\b"
)
_NESTED_WRITE = re.compile(
    r"(?i)\b(into (?!@)|delete from\b|(?<!for )(?<!key )update .+? set\b"
    r"|(?<!show )create (\w+ )*(table|view)\b"
    r"|(nextval|setval|pg_notify|pg_(terminate|cancel)_backend|dblink_exec|lo_(creat|import|export|unlink|put)e?)"
    r" ?\()"
)
_MAX_STATEMENT_LENGTH = 100


def check_sql(stream: OutgoingStream, sql: bytes, token_pattern: re.Pattern[str]) -> None:
    """Refuse `sql` unless each of its statements is a read or is declared as one."""
    for statement, keywords in _split_statements(sql.decode(errors="replace"), token_pattern):
        if not _READ_STATEMENT.match(keywords) or _NESTED_WRITE.search(keywords):
            description = f"the SQL statement `{statement[:_MAX_STATEMENT_LENGTH]}` to {stream.address}"
            if not stream.rules.matches_request(f"SQL {statement}"):
                stream.refuse_write(description)


def _split_statements(sql: str, token_pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield each statement without comments and string literals, with and without its quoted names."""

    def replace_token(token: re.Match[str]) -> str:
        return " " if token["comment"] else token["name"].replace(";", "") if token["name"] else "?"

    for text in token_pattern.sub(replace_token, sql).split(";"):
        if statement := " ".join(text.split()):
            yield statement, " ".join(token_pattern.sub(" ? ", statement).split())
