"""LangSmith's runs, whose fields the envelope converts to `langsmith.*` attributes."""

from replaygate.inputs.traces.conventions.span_fields import Kind, SpanFields
from replaygate.inputs.traces.span import Span, drop_empty, to_object
from replaygate.sdk.values import to_text

NAMESPACES = ("langsmith",)
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat_model"), "model"),
    "tool": "tool",
    **dict.fromkeys(("retriever", "embedding", "prompt", "parser"), "other"),
}


def read_span_fields(span: Span, span_fields: SpanFields) -> None:
    attributes = span.attributes
    span_fields.set_defaults(
        kind=KINDS.get(to_text(attributes.get("langsmith.span.kind")).lower()),
        call_id=attributes.get("langsmith.tool_call_id"),
    )
    span_fields.add_inputs(attributes.get("langsmith.inputs"))
    outputs = attributes.get("langsmith.outputs")
    if to_object(outputs).keys() == {"output"}:  # LangSmith wraps a non-dict value this way.
        span_fields.outputs.append(to_object(outputs)["output"])
    else:
        span_fields.add_outputs(outputs)
    span_fields.add_settings(attributes.get("langsmith.invocation_params"))
    span_fields.add_settings(drop_empty({"model": attributes.get("langsmith.metadata.ls_model_name")}))
