"""Replay a build's cases hermetically, recording the statements and arguments that each reaches."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from replaygate.corpus.comparison_loader import create_comparison
from replaygate.corpus.loader import load_cases
from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.modules import FunctionNode, is_tool
from replaygate.gate.source_change.checkout import (
    INJECTED_DIRECTORY,
    StatementHit,
    StatementLocation,
    StatementTracker,
)
from replaygate.gate.source_change.source import ProjectVersion
from replaygate.inputs.project import Project
from replaygate.model.run import EXPLORATORY, RunOptions, RunSpec
from replaygate.model.text import format_count
from replaygate.model.trial import Side
from replaygate.store.temporary_directory import create_temporary_directory
from replaygate.trials.budget import Budget
from replaygate.trials.hermetic import HermeticTrialRunner
from replaygate.trials.progress import Progress
from replaygate.trials.runner import TrialJob
from replaygate.trials.runtime import TrialRuntime
from replaygate.trials.worker_process import LaunchSpec


@dataclass
class ReplayCoverage:
    hits_by_case: dict[str, list[StatementHit]] = field(default_factory=dict)
    """Only passing cases are included: a failed or skipped case covers no line."""
    notes: list[str] = field(default_factory=list)

    @property
    def statements(self) -> dict[str, set[StatementLocation]]:
        return {case: {statement for statement, _ in hits} for case, hits in self.hits_by_case.items()}


class _InstrumentedRuntime(TrialRuntime):
    tracker: StatementTracker

    def build_launch_spec(self, *args: Any, **options: Any) -> LaunchSpec:
        launch = super().build_launch_spec(*args, **options)
        environment = {
            **launch.environment,
            **self.tracker.environment,
            "PYTHONPATH": str(INJECTED_DIRECTORY),
        }
        return replace(launch, environment=environment)


class _SequentialTrialRunner(HermeticTrialRunner):
    """Runs one case at a time, so that each executed statement can be attributed to a case."""

    tracker: StatementTracker
    hits_by_case: dict[str, list[StatementHit]]

    def _run_jobs(self, side: Side, jobs: list[TrialJob], **options: Any) -> None:
        import_hits = self.tracker.drain_hits()
        for job in jobs:
            super()._run_jobs(side, [job], **options)
            self.hits_by_case[job.entry.id] = import_hits + self.tracker.drain_hits()


def replay_with_coverage(
    source: ProjectVersion, statements: Collection[StatementLocation], *, capture_arguments: bool = False
) -> ReplayCoverage:
    build = source.build
    if not statements or not build.config.agent.entrypoint:
        return ReplayCoverage()
    with create_temporary_directory() as temporary_directory:
        # Use a separate store: a cached trial would not run again, and these trials must not count towards a
        # verdict.
        agent = build.config.agent
        agent = msgspec.structs.replace(
            agent, writable_paths=[*agent.writable_paths, str(temporary_directory)]
        )
        project = Project(
            source.root,
            msgspec.structs.replace(build.config, agent=agent, store=f"{temporary_directory}/store"),
        )
        spec = RunSpec(
            candidate=build.id,
            baseline=None,
            environment=build.config.default_environment,
            instant=datetime.now(UTC),
            options=RunOptions(purpose=EXPLORATORY),
        )
        comparison = create_comparison(project.store, spec, None, build)
        with _InstrumentedRuntime(project) as workspace:
            runner = _SequentialTrialRunner(
                comparison, workspace, Progress(), Budget.from_options(spec.options), {}
            )
            workspace.tracker = StatementTracker(
                temporary_directory,
                source.root,
                None,
                statements,
                use_rounds=True,
                capture_arguments=capture_arguments,
            )
            runner.tracker, runner.hits_by_case = workspace.tracker, {}
            try:
                runner.replay_side("candidate", comparison.corpus.entries)
            except UsageError as error:
                return ReplayCoverage(notes=[f"no case could be replayed: {error}"])
    rows = runner.rows["candidate"]
    passed = {
        case: hits for case, hits in runner.hits_by_case.items() if rows[case][0].grade.outcome == "PASS"
    }
    excluded_count = len(runner.hits_by_case) - len(passed)
    note = (
        f"{format_count(excluded_count, 'case')} did not pass in replay and covered "
        "nothing; see `replaygate run`"
    )
    return ReplayCoverage(passed, [note] if excluded_count else [])


def collect_observed_calls(
    source: ProjectVersion, path: str, node: ast.stmt | None
) -> list[Mapping[str, str]]:
    """Return the `repr` of each argument, for each call that the cases make to the function `node`."""
    if not isinstance(node, FunctionNode):
        return []
    first = node.body[bool(ast.get_docstring(node)) and len(node.body) > 1]
    replayed = replay_with_coverage(source, [(path, first.lineno, first.col_offset)], capture_arguments=True)
    calls: list[Mapping[str, str]] = [
        v for hits in replayed.hits_by_case.values() for _, v in hits if v is not None
    ]
    # A tool served from a recording never runs in replay, but the recording contains its arguments.
    for loaded in load_cases(source.build) if is_tool(node) and source.build.config.agent.entrypoint else ():
        for call in loaded.recording.trace.tool_calls if loaded.recording else ():
            if call.name == node.name and isinstance(call.arguments, dict):
                calls.append({name: repr(value) for name, value in call.arguments.items()})
    return calls
