"""One run of a small agent, written in each convention and each envelope."""

import base64
import json

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from replaygate.inputs.traces.reader import read_traces
from replaygate.model.trace import Trace

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
START = 1_800_000_000 * 10**9
SYSTEM, QUESTION, RESULT, ANSWER = "Be brief.", "Weather in Oslo?", "3 °C", "It is cold."
ARGUMENTS = {"city": "Oslo"}
USER = {"role": "user", "content": QUESTION}
TOOL_CALL_MESSAGE = {
    "role": "assistant",
    "tool_calls": [{"id": "c1", "name": "weather", "arguments": ARGUMENTS}],
}
TOOL_RESULT_MESSAGE = {"role": "tool", "content": RESULT, "tool_call_id": "c1"}
ANSWER_MESSAGE = {"role": "assistant", "content": ANSWER}
OPENAI_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)},
}
CHAT = [
    {"role": "system", "content": SYSTEM},
    USER,
    {"role": "assistant", "tool_calls": [OPENAI_CALL]},
    TOOL_RESULT_MESSAGE,
    ANSWER_MESSAGE,
]


def make_span(number, attributes, parent=1, events=(), **overrides):
    return {
        "id": f"{number:016x}",
        "parent": f"{parent:016x}" if parent and number != 1 else "",
        "name": f"span {number}",
        "start": START + number * 10**6,
        "end": START + (100 if number == 1 else number + 1) * 10**6,
        "attributes": attributes,
        "events": list(events),
        "error": None,
        "dropped": 0,
        **overrides,
    }


def flatten_attributes(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: leaf
        for name, item in pairs
        for key, leaf in flatten_attributes(f"{prefix}.{name}", item).items()
    }


def _make_run_spans(root, make_model_fields, tool):
    return [
        make_span(1, **root),
        make_span(2, **make_model_fields(2)),
        make_span(3, **tool),
        make_span(4, **make_model_fields(4)),
    ]


GENAI_MODEL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.response.model": "m-2026",
}
GENAI_ROOT = {"attributes": {"gen_ai.operation.name": "invoke_agent"}}
GENAI_TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "weather",
    "gen_ai.tool.call.id": "c1",
}


def make_genai_message_spans():
    parts = [
        {"role": "user", "parts": [{"type": "text", "content": QUESTION}]},
        {"role": "assistant", "parts": [{"type": "tool_call", **TOOL_CALL_MESSAGE["tool_calls"][0]}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]},
        {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
    ]

    def make_model_fields(position):
        content = {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
            "gen_ai.input.messages": json.dumps(parts[: position - 1]),
            "gen_ai.output.messages": json.dumps([parts[position - 1]]),
        }
        return {"attributes": GENAI_MODEL | content}

    tool = {"gen_ai.tool.call.arguments": json.dumps(ARGUMENTS), "gen_ai.tool.call.result": RESULT}
    return _make_run_spans(GENAI_ROOT, make_model_fields, {"attributes": GENAI_TOOL | tool})


def make_genai_event_spans():
    def make_event_body(message):
        fields = {"content": message.get("content"), "id": message.get("tool_call_id")}
        fields["tool_calls"] = json.dumps(message["tool_calls"]) if "tool_calls" in message else None
        return {key: value for key, value in fields.items() if value}

    def make_model_fields(position):
        sent = [
            (f"gen_ai.{message['role']}.message", make_event_body(message)) for message in CHAT[:position]
        ]
        choice = ("gen_ai.choice", {"index": 0, "message": json.dumps(CHAT[position])})
        return {"attributes": GENAI_MODEL, "events": [*sent, choice]}

    return _make_run_spans(GENAI_ROOT, make_model_fields, {"attributes": GENAI_TOOL})


def make_genai_indexed_spans():
    def make_model_fields(position):
        content = flatten_attributes("gen_ai.prompt", CHAT[:position]) | flatten_attributes(
            "gen_ai.completion", [CHAT[position]]
        )
        return {"attributes": {"llm.request.type": "chat", "gen_ai.request.model": "m", **content}}

    def make_entity(kind, input_value, output_value):
        fields = {"name": "weather", "input": json.dumps(input_value), "output": json.dumps(output_value)}
        return {"attributes": {"traceloop.span.kind": kind, **flatten_attributes("traceloop.entity", fields)}}

    root = make_entity("workflow", {"args": [QUESTION], "kwargs": {}}, ANSWER)
    return _make_run_spans(
        root, make_model_fields, make_entity("tool", {"args": [], "kwargs": ARGUMENTS}, RESULT)
    )


def make_openinference_spans():
    messages = [{"message": message} for message in CHAT]
    messages[2] = {"message": {"role": "assistant", "tool_calls": [{"tool_call": OPENAI_CALL}]}}

    def make_span_fields(name, **fields):
        return {"attributes": {"openinference.span.kind": name, **fields}}

    def make_model_fields(position):
        llm = {
            "input_messages": messages[:position],
            "output_messages": [messages[position]],
            "model_name": "m-2026",
        }
        return make_span_fields(
            "LLM",
            **flatten_attributes("llm", llm | {"invocation_parameters": '{"model": "m", "max_tokens": 9}'}),
        )

    tool = {"tool.name": "weather", "input.value": json.dumps(ARGUMENTS), "output.value": RESULT}
    return _make_run_spans(
        make_span_fields("AGENT", **{"input.value": QUESTION, "output.value": ANSWER}),
        make_model_fields,
        make_span_fields("TOOL", **tool),
    )


def make_vercel_spans():
    call = {"toolCallId": "c1", "toolName": "weather"}
    prompt = [
        CHAT[0],
        {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
        {"role": "assistant", "content": [{"type": "tool-call", **call, "input": ARGUMENTS}]},
        {
            "role": "tool",
            "content": [{"type": "tool-result", **call, "output": {"type": "text", "value": RESULT}}],
        },
    ]

    def make_ai_fields(operation, **fields):
        return {"attributes": flatten_attributes("ai", {"operationId": f"ai.{operation}", **fields})}

    def make_model_fields(position):
        response = (
            {"toolCalls": json.dumps([{**call, "input": json.dumps(ARGUMENTS)}])}
            if position == 2
            else {"text": ANSWER}
        )
        sent = {"messages": json.dumps(prompt[:position])}
        return make_ai_fields("generateText.doGenerate", prompt=sent, response=response, model={"id": "m"})

    root = make_ai_fields(
        "generateText", prompt=json.dumps({"system": SYSTEM, "prompt": QUESTION}), response={"text": ANSWER}
    )
    tool = {"name": "weather", "id": "c1", "args": json.dumps(ARGUMENTS), "result": json.dumps(RESULT)}
    return _make_run_spans(root, make_model_fields, make_ai_fields("toolCall", toolCall=tool))


def make_key_values(attributes):
    return [
        {"key": key, "value": {"intValue": str(value)} if type(value) is int else {"stringValue": value}}
        for key, value in attributes.items()
    ]


def make_otlp_document(spans, trace_id=TRACE_ID, encode=str):
    records = [
        {
            "traceId": encode(trace_id),
            "spanId": encode(span["id"]),
            "parentSpanId": encode(span["parent"]),
            "name": span["name"],
            "startTimeUnixNano": str(span["start"]),
            "endTimeUnixNano": str(span["end"]),
            "attributes": make_key_values(span["attributes"]),
            "events": [
                {"name": name, "attributes": make_key_values(fields)} for name, fields in span["events"]
            ],
            "droppedAttributesCount": span["dropped"],
            "status": {"code": 2, "message": span["error"]} if span["error"] else {},
        }
        for span in spans
    ]
    resource = {
        "attributes": make_key_values(
            {"service.name": "forecaster", "deployment.environment.name": "staging"}
        )
    }
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": records}]}]}


def encode_otlp_json(spans):
    return json.dumps(make_otlp_document(spans), indent=1)


def encode_otlp_lines(spans):
    return encode_json_lines(*(make_otlp_document([span]) for span in reversed(spans)))


def _to_base64(hexadecimal):
    return base64.b64encode(bytes.fromhex(hexadecimal)).decode()


def encode_tempo(spans):
    return json.dumps({"batches": make_otlp_document(spans, encode=_to_base64)["resourceSpans"]})


def encode_protobuf(spans):
    from google.protobuf.json_format import ParseDict

    return ParseDict(make_otlp_document(spans, encode=_to_base64), TracesData()).SerializeToString()


def encode_collector_protobuf(spans):
    return b"".join(len(data).to_bytes(4) + data for data in (encode_protobuf([span]) for span in spans))


def encode_jaeger(spans):
    def make_tags(fields):
        return [{"key": key, "value": value} for key, value in fields.items()]

    def make_status_tags(span):
        failure = {"error": True, "otel.status_description": span["error"]} if span["error"] else {}
        return {**failure, "otel.dropped_attributes_count": span["dropped"]}

    records = [
        {
            "traceID": TRACE_ID,
            "spanID": span["id"],
            "operationName": span["name"],
            "references": [{"refType": "CHILD_OF", "traceID": TRACE_ID, "spanID": span["parent"]}]
            * bool(span["parent"]),
            "startTime": span["start"] // 1000,
            "duration": (span["end"] - span["start"]) // 1000,
            "tags": make_tags(span["attributes"] | make_status_tags(span)),
            "logs": [{"fields": make_tags({"event": name, **fields})} for name, fields in span["events"]],
            "processID": "p1",
        }
        for span in spans
    ]
    process = {"serviceName": "forecaster", "tags": make_tags({"deployment.environment": "staging"})}
    return json.dumps(
        {"data": [{"traceID": TRACE_ID, "spans": records, "processes": {"p1": process}}]}, indent=1
    )


def encode_console(spans):
    """Return `spans` as the Python SDK's console exporter prints them."""
    records = [
        {
            "name": span["name"],
            "context": {"trace_id": f"0x{TRACE_ID}", "span_id": f"0x{span['id']}"},
            "parent_id": f"0x{span['parent']}" if span["parent"] else None,
            "start_time": f"2027-01-15T08:00:00.{(span['start'] - START) // 1000:06}Z",
            "end_time": f"2027-01-15T08:00:00.{(span['end'] - START) // 1000:06}Z",
            "status": {"status_code": "ERROR" if span["error"] else "UNSET", "description": span["error"]},
            "attributes": span["attributes"],
            "dropped_attributes_count": span["dropped"],
            "events": [{"name": name, "attributes": fields} for name, fields in span["events"]],
            "resource": {"attributes": {"service.name": "forecaster", "deployment.environment": "staging"}},
        }
        for span in spans
    ]
    return "\n".join(json.dumps(record, indent=4) for record in records)


CONVENTIONS = (
    make_genai_message_spans,
    make_genai_event_spans,
    make_genai_indexed_spans,
    make_openinference_spans,
    make_vercel_spans,
)
ENVELOPES = (
    encode_otlp_json,
    encode_otlp_lines,
    encode_tempo,
    encode_protobuf,
    encode_collector_protobuf,
    encode_jaeger,
    encode_console,
)


def encode_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_export(directory, content, name="export"):
    content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_export(directory, content):
    """Write `content` to a file, and return the traces and the bad records read from it."""
    items = list(read_traces(write_export(directory, content)))
    return [item for item in items if type(item) is Trace], [
        item for item in items if type(item) is not Trace
    ]


def read_single_trace(directory, content):
    traces, bad_records = read_export(directory, content)
    assert (len(traces), bad_records) == (1, [])
    return traces[0]


def assert_is_sample_run(trace):
    assert [(turn.input, turn.output, turn.answered) for turn in trace.turns] == [(QUESTION, ANSWER, True)]
    assert (trace.error, trace.incomplete) == (None, None)
    calls = [(call.name, call.arguments, call.result, call.executed) for call in trace.tool_calls]
    assert calls == [("weather", ARGUMENTS, RESULT, True)]
    assert trace.steps[1] is trace.tool_calls[0]
    settings = {"model": "m", "system": SYSTEM}
    exchanges = [
        (call_settings, messages, call.reply) for call, call_settings, messages in trace.iter_requests()
    ]
    assert exchanges == [
        (settings, [USER], TOOL_CALL_MESSAGE),
        (settings, [USER, TOOL_CALL_MESSAGE, TOOL_RESULT_MESSAGE], ANSWER_MESSAGE),
    ]
