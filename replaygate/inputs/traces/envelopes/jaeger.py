"""Jaeger's JSON, from its UI or its query API."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from replaygate.inputs.traces.envelopes.parts import (
    Part,
    format_span_error,
    iter_list_items,
    require_identifier,
)
from replaygate.inputs.traces.span import TRACE_ROOT_ID, Span
from replaygate.sdk.values import to_text
from replaygate.sdk.wire import Json


def is_trace(record: Json) -> bool:
    return "traceID" in record and "spans" in record


def iter_trace_parts(record: Json) -> Iterator[Part]:
    read_span = partial(_read_span, processes=record.get("processes") or {})
    return (Part(path, span, read_span) for path, span in iter_list_items(record, "spans"))


def _read_span(record: Json, processes: Json) -> Span:
    tags = _parse_tags(record.get("tags"))
    logs = [_parse_tags(log.get("fields")) for log in record.get("logs") or ()]
    events = [(to_text(fields.pop("event", None)), fields) for fields in logs]
    process = record.get("process") or processes.get(record.get("processID", "")) or {}
    references = sorted(record.get("references") or (), key=lambda link: link.get("refType") != "CHILD_OF")
    parents = (link["spanID"] for link in references if link.get("traceID") == record.get("traceID"))
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    start = int(record["startTime"]) * 1000
    return Span(
        trace_id=require_identifier(record.get("traceID"), "traceID").zfill(32),
        id=require_identifier(record.get("spanID"), "spanID"),
        parent_id=to_text(next(parents, record.get("parentSpanID", TRACE_ROOT_ID))),
        name=to_text(record.get("operationName")),
        start=start,
        end=start + int(record.get("duration") or 0) * 1000,
        attributes=tags,
        events=events,
        resource={"service.name": process.get("serviceName"), **_parse_tags(process.get("tags"))},
        error=format_span_error(tags.get("otel.status_description"), tags, events) if failed else None,
        dropped=any(int(tags.get(f"otel.dropped_{kind}_count") or 0) for kind in ("attributes", "events")),
    )


def _parse_tags(pairs: Any) -> Json:
    return {pair["key"]: pair.get("value") for pair in pairs or ()}
