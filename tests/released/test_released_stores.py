"""Every release must open the projects and stores that earlier ones wrote.

These tests cover the `project` directory of each format. README.md says how it was made.
"""

import shutil
from pathlib import Path

import pytest
from support.project import JsonReport, ProjectFixture

from replaygate.inputs.project import Project
from replaygate.verdict.tables import load_table

RELEASED = sorted(Path(__file__).parent.glob("format-*"))
STAGING, PRODUCTION = ("--env", "staging"), ("--env", "production")


@pytest.fixture(params=RELEASED, ids=lambda path: path.name)
def released_project(request, tmp_path):
    return ProjectFixture(shutil.copytree(request.param, tmp_path / "old") / "project")


def test_the_first_format_is_retained():
    assert RELEASED[0].name == "format-1"


def test_the_store_is_consistent_and_contains_no_garbage(released_project):
    assert released_project.run_ok("fsck", "--json").json["checked"] > 80
    assert released_project.run_ok("gc", "--older-than", 0, "--grace", 0, "--json").json["deleted"] == []
    released_project.run_ok("store", "copy", "store", "../copy")


def test_traces_cases_and_the_journal_are_read(released_project):
    traces = released_project.run_ok("traces", "list", "--json").json["traces"]
    assert len(traces) == 6
    for trace in traces:
        released_project.run_ok("traces", "show", trace["id"])
    assert "after-the-fix" in released_project.run_ok("case", "show", "no-blind-refund").out
    (artifact,) = (released_project.root / "store/objects/cases").iterdir()
    assert (
        released_project.run_ok("case", "artifact", artifact.name, "--json").json["case"]["id"]
        == "no-blind-refund"
    )
    events = {
        entry["event"] for entry in released_project.run_ok("journal", "--last", 99, "--json").json["entries"]
    }
    assert events >= {"import", "build", "run", "decision", "approval", "signature", "promote", "compare"}


def test_every_report_renders_and_its_tables_load(released_project):
    store, verdicts = Project.open(released_project.root).store, set()
    for path in (released_project.root / "store/objects/reports").iterdir():
        report = released_project.run_cli(
            "report", path.name, "--json", "--html", page := released_project.root.parent / "page.html"
        ).json
        assert report["candidate"][:12] in page.read_text()
        verdicts.add(report["verdict"])
        for table in report["tables"].values():
            assert "case_id" in load_table(store, table).columns
    assert verdicts >= {"BLOCK", "WARN"}


def test_the_promoted_build_keeps_its_id_approval_and_signature(released_project):
    production = released_project.run_ok("history", "--json").json["environments"]["production"]
    assert production["current"] == released_project.create_build()
    assert production["history"][-1]["approved_by"] == "Example Reviewer"
    released_project.run_ok("export", "env:production", "-o", "../agent.tar")
    released_project.run_ok("verify", "../agent.tar", *PRODUCTION, "--key", "../release.key.pub")


@pytest.mark.slow
def test_the_gate_runs_and_the_old_guard_and_decision_still_apply(released_project):
    first = released_project.run_ok("history", "--json").json["environments"]["staging"]["history"][0][
        "build"
    ]
    report = JsonReport(released_project.run_ok("run", *STAGING, "--baseline", first, "--json").json)
    assert report["counts"]["skipped"] == 0 and "refund-for-a-bell" not in report.filter_by_status(
        "unchanged"
    )

    released_project.edit_file("agent.py", "len(history) < 4", "not history")
    assert JsonReport(released_project.run_cli("run", *STAGING, "--json").json).filter_by_status(
        "regressed"
    ) == {"no-blind-refund"}

    released_project.run_ok("rollback", *STAGING)
    released_project.write_files({"cases/no-blind-refund.yaml": None})
    assert JsonReport(released_project.run_cli("run", *STAGING, "--json").json)["missing_guards"]
    released_project.run_ok("fsck")
