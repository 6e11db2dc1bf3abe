import json

import pytest
from support import trace_samples as samples
from support.trace_samples import ANSWER, ARGUMENTS, CHAT, QUESTION, RESULT, SYSTEM, USER, read_single_trace

from replaygate.model.trace import Usage


def make_tool_call_message(*calls):
    tool_calls = [{"id": call_id, "function": {"name": name, "arguments": "{}"}} for call_id, name in calls]
    return {"role": "assistant", "tool_calls": tool_calls}


def make_tool_result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def make_message(role, text):
    return {"role": role, "content": text}


ANTHROPIC = [
    USER,
    make_message("assistant", [{"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}]),
    make_message("user", [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]),
    make_message("assistant", [{"type": "text", "text": ANSWER}]),
]
RESPONSES = [
    USER,
    {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": json.dumps(ARGUMENTS)},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    CHAT[-1],
]
COMPLETION = {
    "model": "m-2026",
    "choices": [{"message": CHAT[-1], "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 2},
}


@pytest.mark.parametrize(
    "record",
    [
        {"model": "m", "messages": CHAT},
        {"model": "m", "messages": [message | {"role": message["role"].title()} for message in CHAT]},
        {"model": "m", "messages": [message | {"weight": 1, "timestamp": 5} for message in CHAT]},
        {"model": "m", "messages": CHAT[:-1], "response": ANSWER, "span_id": "s"},
        {"request": {"model": "m", "messages": CHAT[:-1]}, "response": COMPLETION},
        {"model": "m", "system": SYSTEM, "messages": ANTHROPIC},
        {"model": "m", "instructions": SYSTEM, "input": RESPONSES},
    ],
)
def test_each_kind_of_log_gives_the_same_run(tmp_path, record):
    samples.assert_is_sample_run(read_single_trace(tmp_path, record))


def test_only_a_literal_request_is_complete(tmp_path):
    record = {"request": {"model": "m", "messages": CHAT[:-1]}, "response": COMPLETION}
    earlier, last = read_single_trace(tmp_path, record).model_calls
    assert (earlier.complete, last.complete, last.usage) == (
        False,
        True,
        Usage(input_tokens=9, output_tokens=2),
    )


def test_the_model_that_a_response_names_is_no_setting(tmp_path):
    trace = read_single_trace(tmp_path, {"messages": CHAT[:-1], **COMPLETION})
    assert (trace.model_calls[0].settings, trace.output) == ({"system": SYSTEM}, ANSWER)


def test_turns(tmp_path):
    messages = [
        make_message("assistant", "Hello"),
        make_message("user", "a"),
        make_message("assistant", "A"),
        make_message("user", "b"),
    ]
    messages += [
        make_tool_call_message(("1", "hand_off")),
        make_tool_result("1", "done"),
        make_message("user", "bye"),
    ]
    trace = read_single_trace(tmp_path, {"messages": messages})
    turns = [(turn.input, turn.output, turn.answered) for turn in trace.turns]
    assert turns == [("a", "A", True), ("b", None, True), ("bye", None, False)]
    assert [sent for _, _, sent in trace.iter_requests()] == [messages[:2], messages[:4]]


def test_a_result_pairs_with_the_nearest_open_call(tmp_path):
    messages = [
        USER,
        make_tool_call_message(("1", "lost")),
        make_tool_call_message(("1", "a"), ("1", "b")),
        make_tool_result("1", "A"),
        make_tool_result("1", "B"),
    ]
    trace = read_single_trace(
        tmp_path, {"messages": [*messages, make_tool_call_message(("1", "c")), make_tool_result("1", "")]}
    )
    calls = [(call.name, call.result, call.executed) for call in trace.tool_calls]
    assert calls == [("lost", None, False), ("a", "A", True), ("b", "B", True), ("c", "", True)]


def test_a_simulated_users_calls_are_not_the_agents(tmp_path):
    user_tool_messages = [
        make_tool_call_message(("u", "toggle_wifi")) | {"role": "user"},
        make_tool_result("u", "on"),
    ]
    samples.assert_is_sample_run(
        read_single_trace(tmp_path, {"model": "m", "messages": [CHAT[0], *user_tool_messages, *CHAT[1:]]})
    )


def test_a_failed_tool_result_is_an_error(tmp_path):
    failed = make_message(
        "user", [{"type": "tool_result", "tool_use_id": "c1", "content": "down", "is_error": True}]
    )
    assert read_single_trace(tmp_path, {"messages": [*ANTHROPIC[:2], failed]}).tool_calls[0].error == "down"


@pytest.mark.parametrize("messages", [{"messages": []}, {"messages": None}, {}])
def test_a_run_without_messages_is_a_failed_trace(tmp_path, messages):
    trace = read_single_trace(tmp_path, {"id": 7, "metadata": {"reward": 0}, **messages})
    assert (trace.id, trace.turns, trace.metadata) == ("7", [], {"reward": 0})
    assert trace.error


@pytest.mark.parametrize(
    "timestamp", ["2027-01-15T09:00:00+01:00", "2027-01-15 08:00", 1_800_000_000, 1.8e12]
)
def test_labels_and_other_fields_are_preserved(tmp_path, timestamp):
    trace = read_single_trace(
        tmp_path, {"messages": CHAT, "created_at": timestamp, "agent": "a", "reward": 1}
    )
    assert (trace.at.isoformat(), trace.agent) == ("2027-01-15T08:00:00+00:00", "a")
    assert trace.metadata == {"reward": 1}


@pytest.mark.parametrize("write", [json.dumps, lambda lists: samples.encode_json_lines(*lists)])
def test_bare_lists_of_messages_stay_apart(tmp_path, write):
    traces, bad_records = samples.read_export(tmp_path, write([CHAT, [make_message("user", "Hi")]]))
    assert ([[turn.input for turn in trace.turns] for trace in traces], bad_records) == (
        [[QUESTION], ["Hi"]],
        [],
    )


def test_messages_one_a_line_are_split_by_their_conversation(tmp_path):
    rows = [message | {"session_id": session_id} for session_id in "ab" for message in CHAT]
    traces, _ = samples.read_export(tmp_path, samples.encode_json_lines(*rows))
    assert [(trace.id, len(trace.turns)) for trace in traces] == [("a", 1), ("b", 1)]
