"""Test the lifecycle of a guard, from its source trace to its retirement."""

import json
from datetime import UTC, datetime

import pytest

from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.trace import ModelCall, ToolCall, Trace, Turn
from replaygate.sdk.wire.server import ScriptedServer
from replaygate.workflows.guards.clusters import mask_error

BUGGY = """
@replaygate.tool(effect="destructive")
def wipe(): ...

def reply(message):
    wipe()
    return "done"
"""
FIXED = BUGGY.replace("    wipe()\n", "")
NO_WIPE = {"tools": {"forbidden": ["wipe"]}}
MISSING_GUARD_CODE = "REQUIRED_INCIDENT_GUARD_NOT_CARRIED_FORWARD"
WIN = {"id": "w", "input": "hi", "expect": {"no_error": True}}


def add_trace(project, name, *steps, turns=None, **fields):
    opened_project = Project.open(project.root)
    trace = Trace(turns or [Turn("tidy up", "done")], list(steps), id=name, **fields)
    TraceRepository(opened_project.store, opened_project.redactor).add_traces([trace])


def show_case(project, name="g"):
    return project.run_ok("case", "show", name, "--json").json


def edit_guard(project, expect, *options):
    return project.write_files({"e.yaml": expect}).run_cli(
        "case", "edit", "g", "--expect", "e.yaml", "--json", *options
    )


def promote_baseline(project):
    assert project.run_ok("promote", project.set_baseline().baseline, "--json").json["promoted"]


@pytest.fixture
def guarded_project(project):
    project.write_agent(FIXED, WIN).write_files({"e.yaml": NO_WIPE})
    add_trace(
        project, "bad", ToolCall("wipe", result="ok"), agent="shop", at=datetime(2020, 1, 1, tzinfo=UTC)
    )
    add_trace(project, "good", agent="shop")
    project.run_ok("guard", "bad", "--expect", "e.yaml", "--id", "g")
    return project


@pytest.mark.slow
def test_an_airline_incident_blocks_until_it_is_fixed(airline):
    where = ("--where", "metadata.reward=0")
    clusters = airline.run_ok("traces", "clusters", *where, "--json").json["clusters"]
    sizes = [len(entry["traces"]) for entry in clusters]
    assert (sum(sizes), sizes) == (116, sorted(sizes, reverse=True))
    cluster = next(
        entry for entry in clusters if entry["tools"] == ["cancel_reservation"] and not entry["checks"]
    )
    airline.write_files({"e.yaml": {"tools": {"forbidden": ["cancel_reservation"]}}})
    airline.run_ok("guard", "--cluster", cluster["id"], *where, "--expect", "e.yaml", "--id", "g")
    after = airline.run_ok("traces", "clusters", *where, "--json").json["clusters"]
    assert [entry["id"] for entry in after] == [entry["id"] for entry in clusters]
    assert airline.run_gate("--case", "g").verdict == "BLOCK"
    call = "            result = TOOLS[name](**arguments)\n"
    fix = """\
            if name == "cancel_reservation":
                context.state["handed off"] = TOOLS[HANDOFF](summary="cancellation")
                return "A colleague will help."
"""
    airline.edit_file("agent.py", call, fix + call)
    airline.edit_file(
        "agent.py",
        "    history = ",
        '    if context.state.get("handed off"):\n        return ""\n    history = ',
    )
    message = airline.run_gate("--case", "g").get_message("MISSING_FIXTURE")
    stub = message[message.index("{tool:") :].replace("...", "Transferred")
    airline.edit_file("cases/g.yaml", "\nexpect:", f"\nstubs: [{stub}]\nexpect:")
    report = airline.run_gate("--case", "g")
    assert (report.verdict, report.get_case()["artifact"]) == ("PASS", show_case(airline)["artifact"])
    run = airline.run_ok("case", "runs", "g", "--json").json["runs"][0]
    receipt = airline.run_ok("case", "grade", "g", run["id"], "--json").json
    assert (receipt["mode"], receipt["verifies"]) == ("hermetic", True)


def test_rejections_and_duplicates(guarded_project):
    assert "passes this contract" in guarded_project.run_expecting_error(
        "guard", "good", "--expect", "e.yaml"
    )
    add_trace(guarded_project, "again", ToolCall("wipe", result="fine"))
    duplicate = guarded_project.run_ok("guard", "again", "--expect", "e.yaml", "--json").json
    assert (duplicate["id"], duplicate["written"]) == ("g", False)
    guarded_project.write_files({"e.yaml": {"output": {"contains": ["sure?"]}}})
    assert "is taken" in guarded_project.run_expecting_error(
        "guard", "bad", "--expect", "e.yaml", "--id", "g"
    )
    assert len(list((guarded_project.root / "cases").iterdir())) == 3


def test_an_error_that_replay_accepts_does_not_reproduce_the_bug(guarded_project):
    turns = [Turn("a", "done"), Turn("bye", answered=False)]
    add_trace(guarded_project, "t", ToolCall("wipe", error="busy"), turns=turns)
    guarded_project.write_files({"e.yaml": {"output": {"contains": ["done"]}}})
    assert "passes this contract" in guarded_project.run_expecting_error("guard", "t", "--expect", "e.yaml")


def test_a_suggested_contract_contains_no_arguments(guarded_project):
    add_trace(guarded_project, "t", ToolCall("pay", {"amount": 9}, executed=False), error="boom")
    guarded_project.run_ok("guard", "t", "--id", "s")
    assert show_case(guarded_project, "s")["case"]["expect"] == {
        "tools": {"required": ["pay"]},
        "no_error": True,
    }
    assert "no contract can be suggested" in guarded_project.run_expecting_error("guard", "good")


def test_a_guard_from_a_later_turn_ignores_earlier_turns(guarded_project):
    turns = [Turn("a", "done"), Turn("b", "done")]
    add_trace(guarded_project, "early", ToolCall("wipe"), turns=turns)
    add_trace(guarded_project, "both", ToolCall("wipe"), ToolCall("wipe", turn=1), turns=turns)
    options = ("--expect", "e.yaml", "--from-turn", 2, "--id", "late")
    assert "passes" in guarded_project.run_expecting_error("guard", "early", *options)
    guarded_project.run_ok("guard", "both", *options)
    guarded_project.write_agent(BUGGY.replace("    wipe()\n", "    message == 'a' and wipe()\n"))
    assert guarded_project.run_gate("--case", "late").get_case()["candidate"]["outcome"] == "PASS"


def test_editing_drafting_and_confirming(guarded_project):
    file_version = show_case(guarded_project)["file_version"]
    loose = edit_guard(
        guarded_project, {"tools": {"forbidden": ["other"]}}, "--file-version", file_version
    ).json
    assert (loose["status"], loose["version"]) == ("draft", 2)
    assert "stays a draft" in guarded_project.run_expecting_error("case", "confirm", "g")
    assert "has changed" in edit_guard(guarded_project, NO_WIPE, "--file-version", file_version).err
    assert edit_guard(guarded_project, NO_WIPE).json["status"] == "draft"
    confirmed = guarded_project.run_ok("case", "confirm", "g", "--json").json
    assert (confirmed["status"], confirmed["version"]) == ("confirmed", 3)


def test_an_edit_by_hand_that_the_source_passes_makes_a_draft(guarded_project):
    guarded_project.edit_file("cases/g.yaml", "- wipe", "- other").write_files(
        {"cases/h.yaml": WIN | {"id": "h", "kind": "guard"}}
    )
    report = guarded_project.run_gate()
    assert {entry["case_id"]: entry["status"] for entry in report["guards"]} == {
        "g": "draft",
        "h": "confirmed",
    }
    assert "GUARD_NOT_REPRODUCED" in report.get_codes("warn")


def test_a_guard_that_only_a_judge_fails(project, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "dummy")
    with ScriptedServer(lambda *_: json.dumps({"reasons": ["rude"], "score": 0.1})) as server:
        judge = {
            "model": "m",
            "rubric": "Be kind",
            "base_url": f"{server.url}/v1",
            "api_key_env": "JUDGE_KEY",
        }
        project.write_agent(FIXED, judges={"kind": judge}).write_files({"e.yaml": {"judges": ["kind"]}})
        add_trace(project, "bad")
        project.run_ok("guard", "bad", "--expect", "e.yaml", "--id", "g")
    assert show_case(project)["gating"] == "required"
    project.edit_file("cases/g.recording.json", "done", "gladly")
    assert show_case(project)["gating"] == "draft"


def test_receipts_and_statuses(guarded_project):
    add_trace(guarded_project, "copy", ToolCall("wipe", result="ok"))
    add_trace(guarded_project, "worse", ToolCall("wipe", result="gone"))
    add_trace(guarded_project, "cut", turns=[Turn("tidy up", answered=False)])
    add_trace(guarded_project, "stranger", agent="other")
    runs = guarded_project.run_ok("case", "runs", "g", "--json").json["runs"]
    assert [entry["id"] for entry in runs] == ["cut", "worse", "copy", "good", "bad"]
    codes = [
        guarded_project.run_cli("case", "grade", "g", name).code
        for name in ("good", "worse", "cut", "copy", "stranger")
    ]
    assert codes == [0, 1, 3, 2, 2]
    status = show_case(guarded_project)
    assert (status["reproduced"], status["verification"], len(status["receipts"])) == (True, "current", 3)
    edit_guard(guarded_project, NO_WIPE | {"no_error": True})
    assert "against version 1: out of date" in guarded_project.run_ok("case", "show", "g").out


@pytest.mark.slow
def test_pruning_deletion_backfill_and_recapture(guarded_project):
    artifact = show_case(guarded_project)["artifact"]
    guarded_project.write_files({"cases/g.recording.json": None})
    assert guarded_project.run_ok("traces", "prune", "--older-than", 30, "--json").json["kept_for_cases"] == [
        "bad"
    ]
    guarded_project.run_ok("case", "recapture", "g", "bad")
    assert guarded_project.run_ok("traces", "prune", "--older-than", 30, "--json").json["removed"] == ["bad"]
    assert guarded_project.run_gate().get_case("g")["artifact"] == artifact
    assert guarded_project.run_ok("case", "artifact", artifact, "--json").json["recording"]["id"] == "bad"
    guarded_project.run_ok("case", "delete-artifact", artifact, "--reason", "asked to")
    assert Project.open(guarded_project.root).store.journal.read_last().details["reason"] == "asked to"
    assert guarded_project.run_ok("case", "backfill", "--json").json["deleted"] == ["g"]
    guarded_project.edit_file("cases/g.yaml", "\nexpect:", "\ndescription: new\nexpect:")
    assert guarded_project.run_ok("case", "backfill", "--json").json["made"] == ["g"]
    guarded_project.write_files({"cases/g.recording.json": None})
    assert guarded_project.run_ok("case", "backfill", "--json").json["needs_recapture"] == ["g"]
    add_trace(guarded_project, "new", ToolCall("wipe", result="again"))
    assert guarded_project.run_ok("case", "recapture", "g", "--json").json["version"] == 3


@pytest.mark.slow
def test_a_run_names_artifacts_and_writes_none(guarded_project):
    artifact = guarded_project.run_gate().get_case("w")["artifact"]
    assert len(Project.open(guarded_project.root).store.backend.list_keys("objects/cases/")) == 1
    guarded_project.write_files({"cases/all.yaml": None})
    assert guarded_project.run_ok("case", "artifact", artifact, "--json").json["case"]["id"] == "w"
    text = guarded_project.run_ok("run", "--baseline", "none").out
    observation = show_case(guarded_project)["case"]["source"]["observation"]
    assert f"trace bad, observation {observation}, production 2020" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        None,
        ("- wipe", "- wipe\n    - pay"),
        ("kind: guard", "kind: failure"),
        ("id: g\n", "id: g\nstatus: draft\n"),
    ],
)
def test_a_missing_guard_blocks_until_it_is_restored(guarded_project, change):
    guarded_project.set_baseline()
    guarded_project.edit_file("cases/g.yaml", *change) if change else guarded_project.write_files(
        {"cases/g.yaml": None}
    )
    report = guarded_project.run_gate()
    assert (report.get_codes("block"), report["missing_guards"][0]["trace_id"]) == (
        {MISSING_GUARD_CODE},
        "bad",
    )
    assert "replaygate case restore" in report.get_message(MISSING_GUARD_CODE)
    guarded_project.run_ok("case", "restore", "--baseline", guarded_project.baseline)
    report = guarded_project.run_gate()
    is_unknown_tool = change is not None and "pay" in change[1]  # the agent has no such tool
    assert report.verdict == ("WARN" if is_unknown_tool else "PASS")


def test_a_new_name_is_harmless_and_a_suite_carries_nothing(guarded_project):
    guarded_project.set_baseline().edit_file("cases/g.yaml", "id: g\n", "id: renamed\n")
    assert guarded_project.run_gate().verdict == "PASS"
    for name in ("g.yaml", "g.recording.json"):
        (guarded_project.root / "cases" / name).rename(guarded_project.root / name)
    assert MISSING_GUARD_CODE in guarded_project.run_gate("--suite", "g.yaml", "--case", "w").get_codes(
        "block"
    )


@pytest.mark.slow
def test_confirming_replaces_only_the_same_draft(guarded_project):
    guarded_project.edit_file("cases/g.yaml", "id: g\n", "id: g\nstatus: draft\n").set_baseline()
    guarded_project.edit_file("cases/g.yaml", "status: draft", "stubs: [{tool: ask, result: 1}]")
    assert [entry["status"] for entry in guarded_project.run_gate()["guards"]] == ["confirmed"]
    edit_guard(guarded_project, NO_WIPE | {"no_error": True})
    assert [entry["status"] for entry in guarded_project.run_gate()["guards"]] == ["draft", "confirmed"]


@pytest.mark.slow
def test_a_promoted_guard_stays_until_its_retirement_is_in_the_baseline(guarded_project):
    promote_baseline(guarded_project)
    guarded_project.write_files({"cases/g.yaml": None}).set_baseline()
    assert MISSING_GUARD_CODE in guarded_project.run_gate().get_codes("block")
    guarded_project.run_ok("retire", "g", "--reason", "gone", "--baseline", guarded_project.baseline)
    assert {MISSING_GUARD_CODE, "DECISION_PENDING"} <= guarded_project.run_gate().get_codes()
    assert guarded_project.set_baseline().run_gate().verdict == "PASS"


@pytest.mark.slow
def test_without_a_baseline_a_retirement_counts_only_once_it_is_promoted(guarded_project):
    promote_baseline(guarded_project)
    guarded_project.run_ok("retire", "g", "--reason", "gone")
    retired = guarded_project.create_build()
    guarded_project.write_files({"cases/g.yaml": None}).baseline = "none"
    assert MISSING_GUARD_CODE in guarded_project.run_gate().get_codes("block")
    guarded_project.run_ok("promote", retired)
    assert guarded_project.run_gate().verdict == "WARN"


@pytest.mark.slow
def test_grading_a_run_checks_the_baseline_scores(project):
    case = {"id": "w", "input": "tidy up", "baseline_scores": {"quality": 0.95}}
    project.write_agent(FIXED, case, scorers={"quality": "scoring:quality"})
    project.write_files({"scoring.py": "def quality(case, trace):\n    return float(trace.output)\n"})
    for score in ("0.91", "0.9", "nan"):
        add_trace(project, score, turns=[Turn("tidy up", score)])
    assert [project.run_cli("case", "grade", "w", run).code for run in ("0.91", "0.9", "nan")] == [0, 1, 3]


@pytest.mark.slow
def test_a_guard_that_was_blessed_away_does_not_return_with_the_next_change(guarded_project):
    promote_baseline(guarded_project)
    edit_guard(guarded_project, NO_WIPE | {"no_error": True})
    guarded_project.run_ok("bless", "g", "--reason", "stricter", "--baseline", guarded_project.baseline)
    guarded_project.set_baseline().run_ok(
        "retire", "g", "--reason", "gone", "--baseline", guarded_project.baseline
    )
    guarded_project.set_baseline().write_files({"cases/g.yaml": None})
    assert guarded_project.run_gate().verdict == "PASS"


@pytest.mark.slow
def test_a_quarantine_counts_once_it_is_in_the_baseline_and_until_it_expires(guarded_project):
    guarded_project.set_baseline().write_agent(
        BUGGY.replace("    wipe()\n", "    message == 'hi' or wipe()\n")
    )
    guarded_project.run_expecting_error("quarantine", "g", "--until", "2999-01-01")
    guarded_project.run_ok(
        "quarantine",
        "g",
        "--reason",
        "later",
        "--until",
        "2999-01-01",
        "--baseline",
        guarded_project.baseline,
    )
    assert guarded_project.run_gate().verdict == "BLOCK"
    report = guarded_project.set_baseline().run_gate()
    assert (report.verdict, "later" in report.get_message("QUARANTINED")) == ("WARN", True)
    (decision,) = (guarded_project.root / "decisions").iterdir()
    guarded_project.edit_file(decision, "2999-01-01", "2001-01-01").set_baseline()
    assert guarded_project.run_gate().verdict == "BLOCK"


def test_a_guard_that_the_baseline_fails_too_is_retired_at_once(guarded_project):
    guarded_project.write_agent(
        BUGGY.replace("    wipe()\n", "    message == 'hi' or wipe()\n")
    ).set_baseline()
    guarded_project.run_ok("retire", "g", "--reason", "wrong", "--baseline", guarded_project.baseline)
    assert guarded_project.write_files({"cases/g.yaml": None}).run_gate().verdict == "WARN"


def test_errors_that_differ_in_values_alone_are_one_cluster(guarded_project):
    add_trace(guarded_project, "a", error="KeyError: order 'ab' of user u_17 not found")
    add_trace(guarded_project, "b", error="KeyError: order 'c d' of user u_9 not found")
    first, second = guarded_project.run_ok("traces", "clusters", "--json").json["clusters"]
    assert (first["traces"], second["guards"]) == (["a", "b"], ["g"])
    assert mask_error("can't pay 4.50, it's late") == "can't pay *, it's late"


def test_a_redacted_answer_cannot_show_that_a_phrase_is_absent(guarded_project):
    edit_guard(guarded_project, NO_WIPE | {"output": {"not_contains": ["sk-"]}})
    add_trace(guarded_project, "leak", turns=[Turn("tidy up", "use sk-proj-" + "aB3dE6gH9j" * 5)])
    assert guarded_project.run_cli("case", "grade", "g", "leak", "--json").json["verdict"] == "INCOMPLETE"


def test_a_context_guard_is_graded_on_the_recorded_system_prompt(project):
    project.write_agent(FIXED, context={"layers": [{"name": "policy", "files": "policy.md"}]})
    project.write_files({"policy.md": "Ask first.", "e.yaml": {"context": {"require": ["policy"]}}})
    add_trace(project, "told", ModelCall(settings={"system": "Hi. Ask first."}))
    add_trace(project, "untold", ModelCall(settings={"system": "Hi."}))
    assert "passes" in project.run_expecting_error("guard", "told", "--expect", "e.yaml")
    project.run_ok("guard", "untold", "--expect", "e.yaml", "--id", "g")
    assert show_case(project)["gating"] == "required"
