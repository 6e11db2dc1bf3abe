"""The bundled example: a support agent, its recorded conversations, and three changes to it."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from replaygate.cli.demo.scripted_model import CONVERSATIONS, serve_scripted_model
from replaygate.gate.plan import create_build
from replaygate.inputs.project import Project
from replaygate.inputs.traces.reader import read_traces
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.config import CONFIG_FILE
from replaygate.model.report import Report, Verdict
from replaygate.model.trace import Trace
from replaygate.workflows.api import Gate
from replaygate.workflows.capture import capture_traces

_DEMO_DIRECTORY = Path(__file__).parent
_PARSING_LINE = 'arguments = json.loads(call["function"]["arguments"])'


class DemoChange(NamedTuple):
    title: str
    expected: Verdict
    new_line: str = ""


CHANGES = [
    DemoChange("A harmless change: copy the arguments", "PASS", _PARSING_LINE.replace("= ", "= dict(") + ")"),
    DemoChange(
        "A real bug: read every number as a whole one",
        "BLOCK",
        _PARSING_LINE[:-1] + ", parse_float=lambda text: int(float(text)))",
    ),
]
NEW_RULES = DemoChange(
    "Two new rules, tried live on a scripted model: a local server, not a real model", "BLOCK"
)
_FAILURE_CASE_FILE = "refund-for-a-bicycle.yaml"


def find_unused_directory(parent: Path) -> Path:
    """Return an unused directory under `parent`, because an earlier demo may contain the user's edits."""
    names = ("replaygate-demo" if number == 1 else f"replaygate-demo-{number}" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())


def create_demo_project(directory: Path) -> Project:
    """Copy the demo project to `directory`, and capture its recorded conversations as cases."""
    shutil.copytree(
        _DEMO_DIRECTORY / "project",
        directory,
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    # The agent imports openai, which replaygate's environment has and an active virtualenv may lack.
    config_path, python = directory / CONFIG_FILE, json.dumps(sys.executable, ensure_ascii=False)
    config_path.write_text(config_path.read_text().replace("agent:\n", f"agent:\n  python: {python}\n", 1))
    project = Project.open(directory)
    library = TraceRepository(project.store, project.redactor)
    library.add_traces(trace for trace in read_traces(CONVERSATIONS) if isinstance(trace, Trace))
    capture_traces(project, library.select_traces(), "win")
    return project


def gate_changes(
    project: Project, on_change: Callable[[DemoChange], None]
) -> Iterator[tuple[DemoChange, Report]]:
    """Apply, gate and revert each change in turn. The code changes are gated through Dagster."""
    from replaygate.pipelines.local import materialize_gate

    baseline, agent_path = create_build(project).id, project.root / "agent.py"
    original = agent_path.read_text()
    for change in CHANGES:
        on_change(change)
        agent_path.write_text(original.replace(_PARSING_LINE, change.new_line))
        yield (
            change,
            materialize_gate(project, create_build(project).id, baseline=baseline, table_checks=False),
        )
    agent_path.write_text(original)
    on_change(NEW_RULES)
    yield NEW_RULES, _gate_rules(project, baseline)


def _gate_rules(project: Project, baseline: str) -> Report:
    """Add a known failure, activate the candidate rules as a learning agent would, and blame."""
    rules, case = project.root / "rules/learned.jsonl", project.root / "cases" / _FAILURE_CASE_FILE
    original = rules.read_text()
    records = ({"id": json.loads(line)["id"], "status": "active"} for line in original.splitlines())
    rules.write_text(original + "".join(f"{json.dumps(record)}\n" for record in records))
    shutil.copyfile(_DEMO_DIRECTORY / _FAILURE_CASE_FILE, case)
    with serve_scripted_model():
        report = Gate(project.root).run(baseline=baseline, live=True, blame=True)
    rules.write_text(original)
    case.unlink()
    return report
