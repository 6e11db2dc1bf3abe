"""Convert a complete Responses body to the events in which OpenAI streams it."""

from __future__ import annotations

from collections.abc import Iterator

from replaygate.sdk.wire import Json

CALL_TEXT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
# By type of part: the event that opens and closes it, the event that carries its text, and its text field.
PART_EVENTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "reasoning_text": ("content_part", "reasoning_text", "text"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}


def iter_response_events(body: Json) -> Iterator[Json]:
    started: Json = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": started}
    yield {"type": "response.in_progress", "response": started}
    for index, item in enumerate(body["output"]):
        yield from _iter_item_events(item, index)
    final_status = "incomplete" if body["status"] == "incomplete" else "completed"
    yield {"type": f"response.{final_status}", "response": body}


def _iter_item_events(item: Json, index: int) -> Iterator[Json]:
    kind, location = item["type"], {"output_index": index, "item_id": item.get("id")}
    list_fields = [
        key for key in ("summary", "content") if kind in ("message", "reasoning") and item.get(key)
    ]
    field = CALL_TEXT_FIELDS.get(kind)
    empty_fields: Json = {field: ""} if field else {key: [] for key in list_fields}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty_fields}
    if field:
        yield {"type": f"response.{kind}_{field}.delta", **location, "delta": item[field]}
        yield {"type": f"response.{kind}_{field}.done", **location, "name": item["name"], field: item[field]}
    for key in list_fields:
        for position, part in enumerate(item[key]):
            if part["type"] in PART_EVENTS:
                yield from _iter_part_events(part, {**location, f"{key}_index": position})
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _iter_part_events(part: Json, location: Json) -> Iterator[Json]:
    part_event, text_event, field = PART_EVENTS[part["type"]]
    annotations = part.get("annotations") or ()
    empty_part = {**part, field: "", **({"annotations": []} if annotations else {})}
    logprob_fields = {"logprobs": part.get("logprobs") or []} if text_event == "output_text" else {}
    yield {"type": f"response.{part_event}.added", **location, "part": empty_part}
    yield {"type": f"response.{text_event}.delta", **location, **logprob_fields, "delta": part[field]}
    for position, annotation in enumerate(annotations):
        yield {
            "type": f"response.{text_event}.annotation.added",
            **location,
            "annotation_index": position,
            "annotation": annotation,
        }
    yield {"type": f"response.{text_event}.done", **location, **logprob_fields, field: part[field]}
    yield {"type": f"response.{part_event}.done", **location, "part": part}
