"""Report files that a run writes into the project, and a baseline that does not load."""

import subprocess
import sys

import pytest

CASE = {"id": "one", "input": "x", "expect": {"output": {"contains": ["x"]}}}


@pytest.fixture
def echo_project(project):
    return project.write_agent("def reply(message):\n    return message\n", CASE)


@pytest.mark.slow
def test_reports_inside_the_project_are_no_part_of_the_next_build_until_they_are_committed(echo_project):
    before = echo_project.create_build()
    format_options = [
        argument
        for report_format in ("junit", "markdown", "csv", "html")
        for argument in (f"--{report_format}", f"out/{report_format}")
    ]
    with (echo_project.root / "report.json").open("wb") as report:
        command = [sys.executable, "-P", "-m", "replaygate", "run", "--json", *format_options]
        subprocess.run(command, cwd=echo_project.root, stdout=report, check=True)
    assert f'"candidate":"{before}"' in (echo_project.root / "report.json").read_text()
    assert echo_project.create_build() == before
    echo_project.commit_all()
    listing = echo_project.run_ok("run", "--list", "--json").json
    assert listing["baseline"] == listing["candidate"] != before


@pytest.mark.parametrize("path", ["replaygate.yaml", "cases/all.yaml", "decisions/old.decision.yaml"])
def test_a_bad_file_that_only_the_baseline_has_is_not_blamed_on_the_working_tree(echo_project, path):
    original = (echo_project.root / path).read_bytes() if (echo_project.root / path).exists() else None
    echo_project.write_files({path: "bogus: 1\n"}).commit_all()
    assert "in the baseline" not in echo_project.run_expecting_error("run")
    error_output = echo_project.write_files({path: original}).run_expecting_error("run")
    assert f"in the baseline: {path}:1" in error_output
    assert "--baseline" in error_output
