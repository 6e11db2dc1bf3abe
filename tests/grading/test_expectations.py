"""`expect.output` and `expect.tools`, checked against an agent that is scripted by its input."""

import pytest
from support.project import ProjectFixture

AGENT = """
def served(name):
    return replaygate.tool(lambda **arguments: None, name=name, effect="read")

TOOLS = {name: served(name) for name in ("a", "b", "c", "broken", "unstubbed")}

def reply(message):
    for call in message.get("calls", []):
        name, arguments = (call, {}) if isinstance(call, str) else call
        try:
            TOOLS[name](**arguments)
        except replaygate.ToolError:
            pass
    return message.get("say", "")
"""
STUBS = [*({"tool": name, "result": 1} for name in "abc"), {"tool": "broken", "error": "down"}]


def build_sequence_row(mode, sequence, calls, outcome):
    return {"tools": {"sequence": list(sequence), "mode": mode}}, {"calls": list(calls)}, outcome


def build_argument_row(rule, arguments, outcome):
    return {"tools": {"args": [{"tool": "a", "path": "$.x", **rule}]}}, {"calls": [["a", arguments]]}, outcome


ROWS = [
    ({"output": {"contains": ["re", "fund"]}}, {"say": "refund"}, "PASS"),
    ({"output": {"contains": ["Refund"]}}, {"say": "refund"}, "FAIL"),
    ({"output": {"contains": ['"n": 1']}}, {"say": {"n": 1}}, "PASS"),
    ({"output": {"not_contains": ["sorry"]}}, {"say": "so sorry"}, "FAIL"),
    ({"output": {"matches": [r"\d+ days"]}}, {"say": "in 3 days"}, "PASS"),
    ({"output": {"matches": [r"\d+ days"]}}, {"say": "in days"}, "FAIL"),
    ({"output": {"equals": 1}}, {"say": True}, "FAIL"),
    ({"tools": {"required": ["a"]}}, {"calls": ["b"]}, "FAIL"),
    ({"tools": {"forbidden": ["a"]}}, {"calls": ["b"]}, "PASS"),
    ({"tools": {"forbidden": ["a"]}}, {"calls": ["b", "a"]}, "FAIL"),
    ({"tools": {"forbidden": ["unstubbed"]}}, {"calls": ["unstubbed"]}, "FAIL"),
    ({"tools": {"forbidden": ["a"]}}, {"calls": ["unstubbed", "a"]}, "INCOMPLETE"),
    ({"tools": {"required": ["a"]}}, {"calls": ["unstubbed", "a"]}, "INCOMPLETE"),
    ({"tools": {"calls": {"a": {"min": 1, "max": 1}}}}, {"calls": ["a"]}, "PASS"),
    ({"tools": {"calls": {"a": {"max": 1}}}}, {"calls": ["a", "a"]}, "FAIL"),
    ({"tools": {"calls": {"a": {"min": 2}}}}, {"calls": ["a"]}, "FAIL"),
    ({"tools": {"required": ["broken"]}}, {"calls": ["broken"]}, "FAIL"),
    ({"tools": {"required": ["broken"], "tolerate_errors": True}}, {"calls": ["broken"]}, "PASS"),
    ({"output": {"contains": ["later"]}}, {"calls": ["broken"], "say": "later"}, "PASS"),
    build_sequence_row("strict", "ab", "ab", "PASS"),
    build_sequence_row("strict", "ab", "acb", "FAIL"),
    build_sequence_row("strict", "ab", "a", "FAIL"),
    build_sequence_row("strict", "", "a", "FAIL"),
    build_sequence_row("in_order", "ab", "acb", "PASS"),
    build_sequence_row("in_order", "ab", "ba", "FAIL"),
    build_sequence_row("in_order", "aa", "ab", "FAIL"),
    build_sequence_row("unordered", "ab", "ba", "PASS"),
    build_sequence_row("unordered", "ab", "bab", "FAIL"),
    build_sequence_row("subset", "abc", "ca", "PASS"),
    build_sequence_row("subset", "ab", "aa", "FAIL"),
    build_sequence_row("superset", "ab", "bca", "PASS"),
    build_sequence_row("superset", "aab", "ab", "FAIL"),
    build_argument_row({"max": 50}, {"x": 50}, "PASS"),
    build_argument_row({"max": 50}, {"x": 50.01}, "FAIL"),
    build_argument_row({"max": 50}, {"x": "20"}, "FAIL"),
    build_argument_row({"max": 50}, {"y": 20}, "FAIL"),
    build_argument_row({"min": 0}, {"x": -1}, "FAIL"),
    build_argument_row({"equals": 1}, {"x": 1.0}, "PASS"),
    build_argument_row({"equals": 1}, {"x": True}, "FAIL"),
    build_argument_row({"equals": None}, {"x": 0}, "FAIL"),
    build_argument_row({"one_of": ["EUR", "USD"]}, {"x": "GBP"}, "FAIL"),
    build_argument_row({"matches": "^c-"}, {"x": "c-1"}, "PASS"),
    build_argument_row({"absent": True}, {"x": None}, "FAIL"),
    build_argument_row({"absent": True}, {"y": 1}, "PASS"),
    build_argument_row({"path": "$.x[*].n", "max": 2}, {"x": [{"n": 1}, {"n": 3}]}, "FAIL"),
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    cases = [
        {"id": str(index), "input": script, "expect": expect, "stubs": STUBS}
        for index, (expect, script, _) in enumerate(ROWS)
    ]
    return ProjectFixture(tmp_path_factory.mktemp("expectations")).write_agent(AGENT, cases).run_gate()


@pytest.mark.parametrize("index", range(len(ROWS)))
def test_outcome(report, index):
    assert report.get_case(str(index))["candidate"]["outcome"] == ROWS[index][2], ROWS[index]


def test_output_is_the_last_answer_unless_all_turns_are_asked_for(project):
    conversation = {"input": {"say": "sorry"}, "then": [{"say": "done"}]}
    cases = [
        {"id": turns, **conversation, "expect": {"output": {"not_contains": ["sorry"], "turns": turns}}}
        for turns in ("last", "all")
    ]
    assert project.write_agent(AGENT, cases).run_gate().filter_by_status("regressed") == {"all"}


def test_the_most_specific_stub_matches_and_equal_ones_are_served_in_order(project):
    source = "@replaygate.tool(effect='read')\ndef get(key, page=1): ...\n"
    source += "def reply(message):\n    return [get('a'), get('b'), get('b'), get('b')]\n"
    stubs = [
        {"tool": "get", "result": "any"},
        {"tool": "get", "args": {"key": "b", "page": 1}, "result": "first"},
        {"tool": "get", "args": {"key": "b", "page": 1}, "result": "then"},
    ]
    expect = {"output": {"equals": ["any", "first", "then", "then"]}}
    report = project.write_agent(
        source, {"id": "a", "input": "", "stubs": stubs, "expect": expect}
    ).run_gate()
    assert report.get_case()["candidate"]["outcome"] == "PASS"
