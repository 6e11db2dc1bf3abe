"""OpenInference, the convention of Arize and Phoenix."""

from typing import Any

from replaygate.inputs.traces.conventions.span_fields import Kind, SpanFields
from replaygate.inputs.traces.span import (
    Span,
    decode_json_field,
    decode_nested_json,
    drop_empty,
    get_first,
    get_nested,
    to_object,
)
from replaygate.sdk.values import to_text
from replaygate.sdk.wire import Json

NAMESPACES = ("openinference", "llm", "input", "output")
KINDS: dict[str, Kind] = {
    "LLM": "model",
    "TOOL": "tool",
    "AGENT": "chain",
    **dict.fromkeys(("EMBEDDING", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"), "other"),
}


def read_span_fields(span: Span, span_fields: SpanFields) -> None:
    attributes = span.attributes
    input_messages, output_messages = (
        _parse_messages(get_nested(attributes, f"llm.{side}_messages")) for side in ("input", "output")
    )
    kind = KINDS.get(to_text(attributes.get("openinference.span.kind")).upper())
    if kind == "tool" and span.name.startswith("handoff to "):  # The OpenAI Agents SDK runs no function.
        kind = "other"
    span_fields.set_defaults(
        kind=kind or ("model" if output_messages and "openinference.span.kind" not in attributes else None),
        name=attributes.get("tool.name"),
        call_id=get_first(attributes, "tool.id", "tool_call.id"),
        agent=attributes.get("agent.name"),
        finish_reason=attributes.get("llm.finish_reason"),
    )
    input_value, output_value = _read_value(attributes, "input"), _read_value(attributes, "output")
    span_fields.add_inputs(input_value, input_messages)
    if span_fields.kind == "model":
        # A model span's `output.value` may be any object's string form, so it is preferred only if it is a
        # response body.
        span_fields.add_outputs(
            output_value if to_object(output_value) else None, output_messages, output_value
        )
        _read_model(attributes, span_fields)
    else:
        span_fields.add_outputs(output_value)
    identifiers = {"session_id": attributes.get("session.id"), "user_id": attributes.get("user.id")}
    span_fields.metadata |= to_object(attributes.get("metadata")) | drop_empty(identifiers)


def _read_value(attributes: Json, side: str) -> Any:
    value = attributes.get(f"{side}.value")
    return decode_json_field(value) if attributes.get(f"{side}.mime_type") == "application/json" else value


def _read_model(attributes: Json, span_fields: SpanFields) -> None:
    parameters = dict(to_object(attributes.get("llm.invocation_parameters")))
    if "tools" not in parameters and isinstance(tools := get_nested(attributes, "llm.tools"), list):
        parameters["tools"] = [
            decode_nested_json(_get_nested_object(tool, "tool").get("json_schema")) for tool in tools
        ]
    span_fields.add_settings(parameters)
    counts = ("prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write")
    span_fields.add_usage(*(attributes.get(f"llm.token_count.{count}") for count in counts))


def _get_nested_object(item: Any, prefix: str) -> Json:
    return to_object(get_nested(to_object(item), prefix))


def _parse_messages(items: Any) -> list[Json] | None:
    return (
        [_parse_message(_get_nested_object(item, "message")) for item in items]
        if isinstance(items, list)
        else None
    )


def _parse_message(fields: Json) -> Json:
    parts = [_get_nested_object(part, "message_content") for part in fields.get("contents") or ()]
    return {
        "role": fields.get("role"),
        "content": parts or fields.get("content"),
        "tool_call_id": fields.get("tool_call_id"),
        "tool_calls": [_get_nested_object(call, "tool_call") for call in fields.get("tool_calls") or ()],
        "function_call": drop_empty(
            {
                "name": fields.get("function_call_name"),
                "arguments": fields.get("function_call_arguments_json"),
            }
        ),
    }
