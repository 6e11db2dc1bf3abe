import json
from datetime import UTC, datetime

import pytest
from support import trace_samples as samples
from support.trace_samples import (
    ANSWER,
    ARGUMENTS,
    CHAT,
    QUESTION,
    RESULT,
    encode_otlp_json,
    make_span,
    read_export,
    read_single_trace,
)

from replaygate.inputs.traces.reader import read_files
from replaygate.model.trace import Usage


@pytest.mark.parametrize("envelope", samples.ENVELOPES)
@pytest.mark.parametrize("convention", samples.CONVENTIONS)
def test_every_convention_in_every_envelope_gives_the_same_run(tmp_path, convention, envelope):
    trace = read_single_trace(tmp_path, envelope(convention()))
    samples.assert_is_sample_run(trace)
    assert (trace.id, trace.agent, trace.environment) == (samples.TRACE_ID, "forecaster", "staging")
    assert trace.at == datetime(2027, 1, 15, 8, 0, 0, 1000, tzinfo=UTC)


@pytest.mark.parametrize("envelope", samples.ENVELOPES)
def test_errors_and_dropped_attributes_survive_every_envelope(tmp_path, envelope):
    spans = samples.make_genai_message_spans()
    spans[0]["error"], spans[1]["dropped"], spans[2]["error"] = "agent crashed", 3, "no such city"
    trace = read_single_trace(tmp_path, envelope(spans))
    assert (trace.error, trace.turns[0].answered) == ("agent crashed", False)
    assert (trace.tool_calls[0].error, trace.tool_calls[0].result) == ("no such city", None)
    assert "dropped attributes" in trace.incomplete


def test_an_error_that_the_agent_recovered_from_is_not_the_run_error(tmp_path):
    spans = samples.make_genai_message_spans()
    spans[2]["error"] = "timeout"
    trace = read_single_trace(
        tmp_path, encode_otlp_json([*spans, make_span(5, {"http.method": "GET"}, error="503")])
    )
    assert (trace.error, trace.output) == (None, ANSWER)


def test_events_exported_as_logs_join_their_spans(tmp_path):
    spans = samples.make_genai_event_spans()
    logs = [
        {
            "traceId": samples.TRACE_ID,
            "spanId": sample_span["id"],
            "eventName": name,
            "body": {"kvlistValue": {"values": samples.make_key_values(fields)}},
        }
        for sample_span in spans
        for name, fields in sample_span["events"]
    ]
    bare = samples.make_otlp_document([sample_span | {"events": []} for sample_span in spans])
    export = samples.encode_json_lines(
        {"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}, bare, {"resourceMetrics": []}
    )
    samples.assert_is_sample_run(read_single_trace(tmp_path, export))


def test_spans_split_over_overlapping_files_make_one_trace(tmp_path):
    spans = samples.make_genai_event_spans()
    files = [
        samples.write_export(tmp_path, encode_otlp_json(part), name)
        for name, part in (("a", spans[:2]), ("b", spans[1:]))
    ]
    (parsed,) = read_files(files)
    samples.assert_is_sample_run(parsed.trace)


def test_phoenix_nests_attributes(tmp_path):
    llm = {
        "input_messages": [{"message.role": "user", "message.content": QUESTION}],
        "output_messages": [{"message": {"role": "assistant", "content": ANSWER}}],
        "token_count": {"prompt": 7, "completion": 2},
    }
    record = {"context": {"trace_id": "t", "span_id": "s"}, "span_kind": "LLM", "attributes": {"llm": llm}}
    trace = read_single_trace(tmp_path, {"data": [record]})
    assert (trace.input, trace.output, trace.model_calls[0].usage.input_tokens) == (QUESTION, ANSWER, 7)


def test_where_only_models_are_traced_their_requests_show_what_ran(tmp_path):
    root, request_span, _, answer_span = samples.make_genai_message_spans()
    samples.assert_is_sample_run(
        read_single_trace(tmp_path, encode_otlp_json([root, request_span, answer_span]))
    )
    assert not read_single_trace(tmp_path, encode_otlp_json([root, request_span])).tool_calls[0].executed


def test_a_tool_inside_a_tool_names_its_parent(tmp_path):
    inner = {
        "openinference.span.kind": "TOOL",
        "tool.name": "geocode",
        "input.value": "{}",
        "output.value": "59N",
    }
    spans = samples.make_openinference_spans()
    trace = read_single_trace(
        tmp_path, encode_otlp_json([*spans, make_span(9, inner, parent=3, start=spans[2]["start"])])
    )
    assert [(call.name, call.parent) for call in trace.tool_calls] == [("weather", None), ("geocode", 1)]


@pytest.mark.parametrize("nested", [True, False])
def test_a_call_that_two_tracers_logged_counts_once(tmp_path, nested):
    spans = samples.make_openinference_spans()
    duplicates = [
        duplicate
        | {"id": duplicate["id"].replace("0", "a"), "name": "client", "start": duplicate["start"] + 5000}
        | ({"parent": duplicate["id"]} if nested else {})
        for duplicate in samples.make_genai_message_spans()[1 :: 1 if nested else 2]
    ]
    samples.assert_is_sample_run(read_single_trace(tmp_path, encode_otlp_json(spans + duplicates)))


def test_a_reply_to_the_answer_starts_a_turn(tmp_path):
    messages = [*CHAT, {"role": "user", "content": "Thanks"}]
    attributes = samples.GENAI_MODEL | {
        "gen_ai.prompt": json.dumps(messages),
        "gen_ai.completion": "Welcome.",
    }
    trace = read_single_trace(
        tmp_path, encode_otlp_json([*samples.make_genai_message_spans(), make_span(5, attributes)])
    )
    assert [(turn.input, turn.output) for turn in trace.turns] == [(QUESTION, ANSWER), ("Thanks", "Welcome.")]
    assert [step.turn for step in trace.steps] == [0, 0, 0, 1]


@pytest.mark.parametrize("key", ["gen_ai.input.messages", "gen_ai.output.messages"])
@pytest.mark.parametrize("length", [0, 30])
def test_omitted_or_truncated_content_makes_a_trace_incomplete(tmp_path, key, length):
    spans = samples.make_genai_message_spans()
    spans[3]["attributes"][key] = spans[3]["attributes"][key][:length]
    assert "'span 4'" in read_single_trace(tmp_path, encode_otlp_json(spans)).incomplete


def test_a_gap_in_indexed_messages_makes_a_trace_incomplete(tmp_path):
    spans = samples.make_genai_indexed_spans()
    spans[3]["attributes"] = {k: v for k, v in spans[3]["attributes"].items() if "prompt.0" not in k}
    assert "the model's request" in read_single_trace(tmp_path, encode_otlp_json(spans)).incomplete


def test_an_export_that_ends_in_mid_run_is_incomplete(tmp_path):
    trace = read_single_trace(tmp_path, encode_otlp_json(samples.make_genai_message_spans()[1:3]))
    assert (trace.incomplete, trace.turns[0].answered) == ("the spans end before the agent's answer", False)


@pytest.mark.parametrize("reported", [20, 120])
def test_cached_tokens_count_once(tmp_path, reported):
    spans = samples.make_genai_message_spans()
    counts = {"input_tokens": reported, "output_tokens": 5, "cache_read.input_tokens": 100}
    spans[1]["attributes"] |= samples.flatten_attributes("gen_ai.usage", counts)
    usage = read_single_trace(tmp_path, encode_otlp_json(spans)).model_calls[0].usage
    assert usage == Usage(input_tokens=120, output_tokens=5, cached_tokens=100)


def test_other_traffic_is_ignored_unless_there_is_nothing_else(tmp_path):
    health = samples.make_otlp_document([make_span(1, {"http.route": "/health"})], trace_id="ab" * 16)
    samples.assert_is_sample_run(
        read_single_trace(
            tmp_path,
            samples.encode_json_lines(health, samples.make_otlp_document(samples.make_vercel_spans())),
        )
    )
    traces, (bad_record,) = read_export(tmp_path, health)
    assert not traces and "no span is a model call" in bad_record.reason


def test_spans_in_a_cycle_are_a_bad_trace(tmp_path):
    spans = samples.make_genai_message_spans()
    spans[0]["parent"] = spans[1]["id"]
    traces, (bad_record,) = read_export(tmp_path, encode_otlp_json(spans))
    assert (traces, bad_record.position) == ([], f"trace {samples.TRACE_ID}")


def make_langfuse_observations():
    parameters = {"temperature": 1, "top_p": 1, "max_tokens": "Infinity", "system": "openai.chat"}
    generation = {
        "type": "GENERATION",
        "model": "m-2026",
        "modelParameters": parameters,
        "metadata": {"ls_model_name": "m"},
        "usageDetails": {"input": 20, "input_cache_read": 100, "output": 5, "total": 125},
    }
    bodies = [
        generation | {"input": CHAT[:2], "output": CHAT[2]},
        {"type": "SPAN", "name": "weather", "input": {"args": [], "kwargs": ARGUMENTS}, "output": RESULT},
        generation | {"input": json.dumps(CHAT[:4]), "output": ANSWER},
    ]
    return [
        {"id": f"o{index}", "traceId": "t", "startTime": f"2027-01-15 08:00:0{index}", **body}
        for index, body in enumerate(bodies)
    ]


@pytest.mark.parametrize("shape", ["api", "download", "rows"])
def test_langfuse_in_each_shape(tmp_path, shape):
    observations = make_langfuse_observations()[::-1]
    record = {"id": "t", "timestamp": "2027-01-15T08:00:00Z", "projectId": "p", "environment": "default"}
    record |= {"input": {"question": QUESTION, "user": 7}, "metadata": {"plan": "gold"}}
    export = {
        "api": record | {"observations": observations},
        "download": {"trace": record, "observations": observations},
        "rows": samples.encode_json_lines(*observations, record),
    }
    trace = read_single_trace(tmp_path, export[shape])
    samples.assert_is_sample_run(trace)
    assert (trace.environment, trace.metadata["plan"]) == (None, "gold")
    assert trace.model_calls[0].usage == Usage(input_tokens=120, output_tokens=5, cached_tokens=100)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_real_langgraph_run_gives_the_requests_that_the_provider_got(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    from replaygate.sdk.values import to_json
    from replaygate.sdk.wire.server import ScriptedServer

    def weather(city: str) -> str:
        """The weather now."""
        return RESULT

    def export_run(run):
        return {**run.model_dump(exclude={"child_runs"}), "child_runs": list(map(export_run, run.child_runs))}

    collector = RunCollectorCallbackHandler(_schema_format="original+chat")
    with ScriptedServer(
        lambda _, messages: samples.TOOL_CALL_MESSAGE if len(messages) == 1 else ANSWER
    ) as server:
        model = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key="dummy", temperature=0.5)
        agent = create_react_agent(model, [weather], prompt=samples.SYSTEM)
        agent.invoke({"messages": [("user", QUESTION)]}, {"callbacks": [collector]})
    trace = read_single_trace(tmp_path, to_json(export_run(collector.traced_runs[0])))
    sent = [(request.settings, request.messages) for request in server.requests]
    assert [(settings, messages) for _, settings, messages in trace.iter_requests()] == sent
    assert (trace.input, trace.output, trace.incomplete) == (QUESTION, ANSWER, None)
    assert [(call.arguments, call.result) for call in trace.tool_calls] == [(ARGUMENTS, RESULT)]
