"""Convert `expect.tools` to and from form fields."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

import msgspec

from replaygate.errors import UsageError
from replaygate.model.case import ToolExpectation
from replaygate.model.trace import Trace

_COUNT_COLUMNS = ("tool", "min", "max")
_RULE_COLUMNS = ("tool", "path", "equals", "one_of", "matches", "min", "max", "absent")
_LIST_FIELDS = ("required", "forbidden", "sequence")
_JSON_COLUMNS = ("equals", "one_of", "min", "max", "absent")


_MODES = {
    "in_order": "in order, other calls allowed",
    "strict": "in order, no other calls",
    "unordered": "in any order, no other calls",
    "superset": "in any order, other calls allowed",
    "subset": "any part of it, no other calls",
}


def build_form_context(
    submitted: Mapping[str, str], tools: ToolExpectation | None, trace: Trace | None
) -> dict[str, Any]:
    """Return the form's template context. The values of a rejected `submitted` form are preserved."""
    fields = submitted if "mode" in submitted else _to_form_fields(tools)
    return {
        "fields": fields,
        "counts": _list_row_prefixes(fields, "calls"),
        "rules": _list_row_prefixes(fields, "args"),
        "modes": _MODES,
        "names": sorted({call.name for call in trace.tool_calls}) if trace else [],
    }


def _to_form_fields(tools: ToolExpectation | None) -> dict[str, str]:
    """Convert `tools` to form fields, with one extra empty row per table."""
    tools = tools if tools is not None else ToolExpectation()
    fields = {name: "\n".join(getattr(tools, name) or ()) for name in _LIST_FIELDS}
    fields |= {"mode": tools.mode, "tolerate_errors": _format_cell("absent", tools.tolerate_errors)}
    tables = {
        "calls": [{"tool": name, **msgspec.to_builtins(limits)} for name, limits in tools.calls.items()],
        "args": msgspec.to_builtins(tools.args),
    }
    for table, rows in tables.items():
        for number, row in enumerate([*rows, {"tool": ""}]):
            fields |= {
                f"{table}.{number}.{column}": _format_cell(column, value) for column, value in row.items()
            }
    return fields


def _list_row_prefixes(fields: Mapping[str, str], table: str) -> list[str]:
    return list(takewhile(lambda prefix: f"{prefix}tool" in fields, (f"{table}.{n}." for n in count())))


def parse_tool_form(fields: Mapping[str, str]) -> ToolExpectation | None:
    """Parse form `fields` into a tool expectation, or None if it is empty. Raises `UsageError` if invalid."""
    tools: dict[str, Any] = {name: _split_names(fields.get(name, "")) for name in _LIST_FIELDS}
    tools["mode"] = fields.get("mode", "in_order")
    if not tools["sequence"] and tools["mode"] == "in_order":
        del tools["sequence"]
    if tolerate := fields.get("tolerate_errors"):
        tools["tolerate_errors"] = _parse_json_or_text(tolerate)
    tools["args"], tools["calls"] = list(_parse_rows(fields, "args", _RULE_COLUMNS)), {}
    for row in _parse_rows(fields, "calls", _COUNT_COLUMNS):
        name = row.pop("tool", "")
        if not name or name in tools["calls"]:
            raise UsageError(f"expect.tools.calls: tool name {name!r} is empty or duplicated")
        tools["calls"][name] = row
    try:
        expectation = msgspec.convert(tools, ToolExpectation)
    except msgspec.ValidationError as error:
        raise UsageError(f"the form is not a valid `expect.tools`: {error}") from None
    return None if expectation == ToolExpectation() else expectation


def _split_names(text: str) -> list[str]:
    """Split `text` into names at newlines and commas."""
    return [name.strip() for name in text.replace(",", "\n").splitlines() if name.strip()]


def _parse_rows(fields: Mapping[str, str], table: str, columns: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for prefix in _list_row_prefixes(fields, table):
        cells = {column: fields.get(prefix + column, "") for column in columns}
        if row := {column: _parse_cell(column, text) for column, text in cells.items() if text.strip()}:
            yield row


def _format_cell(column: str, value: Any) -> str:
    if column not in _JSON_COLUMNS:
        return str(value).replace("\n", "\\n")  # Inputs drop newlines; a regex treats this the same.
    return "" if value is None and column != "equals" else json.dumps(value, ensure_ascii=False)


def _parse_cell(column: str, text: str) -> Any:
    if column in _JSON_COLUMNS:
        return _parse_json_or_text(text)
    return text if column == "matches" else text.strip()


def _parse_json_or_text(text: str) -> Any:
    """Parse `text` as JSON, falling back to the stripped text so that a word needs no quotes."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text.strip()
