"""The command line's options, the report's forms, and the Python API."""

import asyncio
import shlex
import subprocess
import sys

import pytest
from junitparser import JUnitXml

import replaygate
from replaygate.inputs.project import Project

HOSTILE = "<b>x</b> | [a](http://example.com) \x1b[31m\x00 @team"


@pytest.fixture
def regressed_project(project):
    kinds = {"known": "failure", "fine": "win", "broken": "win", "incident": "guard", "stuck": "win"}
    cases = [
        {"id": name, "kind": kind, "input": name, "expect": {"output": {"contains": [name]}}}
        for name, kind in kinds.items()
    ]
    source = "@replaygate.tool(effect='read')\ndef look(): ...\ndef reply(message):\n    return message\n"
    project.write_agent(source + "def other(message):\n    return 'fine'\n", cases).set_baseline()
    change = f"return {HOSTILE!r} if message == 'broken' else look() if message == 'stuck' else message"
    return project.edit_file("agent.py", "return message", change)


@pytest.mark.slow
def test_every_form_of_the_report_agrees_and_keeps_text_as_text(regressed_project, tmp_path):
    junit, markdown = tmp_path / "junit.xml", tmp_path / "report.md"
    result = regressed_project.run_subprocess(
        "run", "--baseline", regressed_project.baseline, "--junit", junit, "--markdown", markdown
    )
    assert result.code == 1
    assert "0 improved, 3 unchanged, 1 regressed, 1 skipped\nBLOCK" in result.out
    assert "first divergence" in result.out
    (suite,) = JUnitXml.fromfile(str(junit))
    assert {case.name: type(case.result[0]).__name__ for case in suite if case.result} == {
        "broken": "Failure",
        "stuck": "Error",
    }
    text = markdown.read_text()
    assert text.startswith("## replaygate: BLOCK")
    assert not any(raw in text for raw in ("<b>", "](http://", "@team"))
    assert "\x1b" not in text + result.out
    command = shlex.split(result.out.rpartition("Reproduce: replaygate ")[2])
    assert regressed_project.write_files({"agent.py": None}).run_cli(*command).out == result.out


@pytest.mark.slow
def test_a_sample_takes_guards_and_wins_first_and_is_exploratory(regressed_project):
    report = regressed_project.run_gate("--sample", "4")
    assert [result["kind"] for result in report["results"]] == ["guard", "win", "win", "win"]
    assert report["evaluation"]["exploratory"]
    assert report.get_message("EXPLORATORY").endswith("it left out 1 case: known")
    assert regressed_project.run_gate("--case", "fine").verdict == "PASS"


def test_list_runs_nothing(regressed_project):
    listing = (
        regressed_project.write_files({"agent.py": "raise SystemExit"}).run_ok("run", "--list", "--json").json
    )
    assert [case["case_id"] for case in listing["cases"]] == ["incident", "fine", "broken", "stuck", "known"]


def test_replay_names_another_entry_point(regressed_project):
    assert regressed_project.run_gate("--replay", "agent:other", "--case", "broken").get_codes("block") == {
        "REQUIRED_CASE_FAILED"
    }


@pytest.mark.slow
def test_the_python_gate_gives_the_command_lines_result(regressed_project):
    report = asyncio.run(
        replaygate.Gate(regressed_project.root).run_regression(baseline=regressed_project.baseline, sample=20)
    )
    assert (report.verdict, report.clean) == ("BLOCK", False)
    assert (report.improved, report.unchanged, report.regressed, report.skipped) == (0, 3, 1, 1)
    assert [result.reason for result in report.results] == [
        result["reason"] for result in regressed_project.run_gate()["results"]
    ]
    with pytest.raises(replaygate.UsageError, match="sample"):
        replaygate.Gate(regressed_project.root).run(sample=0)


@pytest.mark.slow
def test_a_run_is_journalled_with_its_builds_rules_and_results(regressed_project):
    report = regressed_project.run_gate()
    store = Project.open(regressed_project.root).store
    details = [entry for entry in store.journal.read_all() if entry.event == "run"][-1].details
    assert (details["run"]["spec"]["baseline"], details["run"]["spec"]["candidate"]) == (
        regressed_project.baseline,
        report["candidate"],
    )
    assert set(details["rules"]) == {"baseline", "candidate"}
    assert b'"case_id":"broken"' in store.get_object("reports", details["run"]["report"])


def test_init_makes_a_project_that_passes_and_overwrites_nothing(project):
    project.run_ok("init")
    assert project.set_baseline().run_gate().verdict == "PASS"
    assert "exists already" in project.run_expecting_error("init")


@pytest.mark.slow
def test_a_run_imports_no_dagster(regressed_project):
    code = "import sys, replaygate; replaygate.Gate('.').run(); sys.exit('dagster' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=regressed_project.root, check=False).returncode == 0
    )
