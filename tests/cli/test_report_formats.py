"""Every row of `REPORT_FORMATS`, through the command line."""

import subprocess
import sys

import pytest

from replaygate.cli.report_output import REPORT_FORMATS
from replaygate.gate.report_index import find_report
from replaygate.gate.report_store import load_report
from replaygate.inputs.project import Project


def test_run_and_report_write_every_format(project):
    case = {"id": "refund-case", "input": "a", "expect": {"output": {"equals": "a"}}}
    project.write_agent("def reply(message):\n    return message\n", case)
    project.run_ok("run", *(f"--{name}=../run.{name}" for name in REPORT_FORMATS))
    opened_project = Project.open(project.root)
    report = load_report(opened_project.store, find_report(opened_project.store, None))
    contents = set()
    for name, report_format in REPORT_FORMATS.items():
        project.run_ok("report", f"--{name}", f"../stored.{name}")
        expected = report_format.render(report, opened_project)
        assert expected
        assert (project.root.parent / f"stored.{name}").read_bytes() == expected
        assert (project.root.parent / f"run.{name}").read_bytes() == expected
        contents.add(expected)
    assert len(contents) == len(REPORT_FORMATS)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["blame", "compare", "promote", "report", "run"])
def test_help_lists_every_format_and_imports_no_renderer(command):
    arguments = [sys.executable, "-v", "-m", "replaygate", command, "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "import 'replaygate.cli.report_output'" in process.stderr
    for name, report_format in REPORT_FORMATS.items():
        assert f"--{name} FILE {report_format.help_text}" in " ".join(process.stdout.split())
        assert f"import '{report_format.module_name}'" not in process.stderr
