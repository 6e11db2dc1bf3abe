"""Record with two workers in one order, and replay in the other."""

import json
import secrets
from pathlib import Path

import msgspec
import pytest

from replaygate.grading.diff.comparison import compare_traces
from replaygate.model.trace import ToolCall, Trace, Turn
from replaygate.sdk.effects import ToolRules

pytestmark = pytest.mark.slow

CONVERSATION_SCENARIOS = [
    "conversation_writes",
    "conversation_reads",
    "conversation_epochs",
    "parallel_calls",
]
FAN_OUT_SCENARIOS = ["pool_jobs", "copied_contexts", "threads", "tasks", "to_thread", "equal_requests"]
ALL_SCENARIOS = [*CONVERSATION_SCENARIOS, *FAN_OUT_SCENARIOS]


def generate_reply(settings, messages):
    if messages[0]["content"] == "sample":
        return secrets.token_hex(4)
    if results := [message["content"] for message in messages if message["role"] == "tool"]:
        return " and ".join(results)
    return {"tool_calls": [{"name": name, "arguments": {}} for name in json.loads(messages[0]["content"])[1]]}


@pytest.fixture
def record_cases(project, model):
    def record_scenarios(scenarios, order, *, has_branches=True):
        model(generate_reply)
        project.write_agent(Path(__file__).with_name("concurrent_agent.py").read_text())
        project.write_files(
            {"order.txt": order, "inputs.yaml": [{"id": name, "input": name} for name in scenarios]}
        )
        traces = project.run_ok("record", "--json", "--file", "inputs.yaml").json["traces"]
        assert [trace["error"] for trace in traces if trace["error"]] == []
        project.run_ok("capture", "--all")
        for path in () if has_branches else project.root.glob("cases/*.recording.json"):
            recording = json.loads(path.read_text())
            for step in recording["steps"]:
                step.pop("branch", None)
            path.write_text(json.dumps(recording))
        return project.set_baseline().write_files({"order.txt": order[::-1]})

    return record_scenarios


def get_outcomes(project, scenarios):
    report = project.run_gate()
    return {name: report.get_case(name)["candidate"]["outcome"] for name in scenarios}


@pytest.mark.parametrize(
    ("scenarios", "order", "has_branches"),
    [
        (ALL_SCENARIOS, "01", True),
        (ALL_SCENARIOS, "10", True),
        (CONVERSATION_SCENARIOS, "01", False),
        (CONVERSATION_SCENARIOS, "10", False),
    ],
)
def test_scheduling_does_not_select_the_result(record_cases, scenarios, order, has_branches):
    project = record_cases(scenarios, order, has_branches=has_branches)
    assert get_outcomes(project, scenarios) == dict.fromkeys(scenarios, "PASS")


@pytest.mark.parametrize("has_branches", [True, False])
def test_swapped_results_do_not_pass(record_cases, has_branches):
    scenarios = ["parallel_calls", "pool_jobs", "equal_requests"] if has_branches else ["parallel_calls"]
    project = record_cases(scenarios, "01", has_branches=has_branches)
    project.edit_file(
        "agent.py", "list(pool.map(function, range(2)))", "list(pool.map(function, range(2)))[::-1]"
    )
    assert "PASS" not in get_outcomes(project, scenarios).values()


@pytest.mark.parametrize("has_branches", [True, False])
def test_result_sent_to_another_conversation_does_not_pass(record_cases, has_branches):
    project = record_cases(["conversation_writes"], "01", has_branches=has_branches)
    swap = "shared[index] = results; BARRIER.wait(); results = shared[1 - index]\n    for call, result in"
    project.edit_file("agent.py", "for call, result in", swap)
    project.edit_file("agent.py", "tickets = []", "tickets, shared, BARRIER = [], {}, threading.Barrier(2)")
    assert "stale recording" in project.run_gate().get_case()["reason"]


def test_changed_write_blocks(record_cases):
    project = record_cases(["pool_jobs"], "01")
    project.edit_file("agent.py", "(index, create_ticket))", "(index, lambda: create_ticket('other')))")
    assert project.run_gate().verdict == "BLOCK"


def test_read_moved_before_a_write_does_not_pass(record_cases):
    scenarios = ["joined_jobs", "read_and_write"]
    assert set(get_outcomes(record_cases(scenarios, "01"), scenarios).values()) == {"INCOMPLETE"}


def test_a_recording_without_branches_is_served_in_arrival_order(record_cases):
    project = record_cases(FAN_OUT_SCENARIOS, "10", has_branches=False).write_files({"order.txt": "10"})
    assert set(get_outcomes(project, FAN_OUT_SCENARIOS).values()) == {"PASS"}


def test_tasks_started_in_another_order_do_not_keep_their_results(project):
    source = """
        import asyncio, itertools
        draw = replaygate.tool(lambda numbers=itertools.count(1): next(numbers), name="draw", effect="spend")
        async def serve_member(): return draw()
        async def serve_guest(): return draw()
        async def reply(message):
            member, guest = await asyncio.gather(serve_member(), serve_guest())
            return {"member": member, "guest": guest}
    """
    project.write_agent(source).run_ok("record", "hi")
    project.run_ok("capture", "--all")
    assert project.set_baseline().run_gate().verdict == "PASS"
    project.edit_file("agent.py", "member, guest =", "guest, member =")
    project.edit_file("agent.py", "serve_member(), serve_guest()", "serve_guest(), serve_member()")
    assert project.run_gate().verdict == "BLOCK"


@pytest.mark.parametrize(
    ("second_branch", "is_identical"), [("job:1:0/", True), ("job:1:1/", False), ("job:0:0/", False)]
)
def test_only_concurrent_calls_may_be_reordered(second_branch, is_identical):
    steps = [ToolCall(name="pay", branch="job:0:0/"), ToolCall(name="ship", branch=second_branch)]
    reference = Trace(turns=[Turn()], steps=steps)
    actual = msgspec.structs.replace(reference, steps=steps[::-1])
    assert compare_traces(reference, actual, ToolRules([])).identical == is_identical
