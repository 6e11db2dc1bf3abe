"""The public Python API."""

import os
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import TypedDict, Unpack

import msgspec

from replaygate.corpus.comparison import Comparison
from replaygate.errors import UsageError
from replaygate.gate.plan import create_build, plan_comparison
from replaygate.inputs.project import Project
from replaygate.model.report import Report
from replaygate.model.run import RunOptions
from replaygate.trials.cancellation import cancellation
from replaygate.trials.progress import Progress


class RunArguments(TypedDict, total=False):
    """The options of `replaygate run`."""

    baseline: str | None
    candidate: str
    env: str | None
    sample: int | None
    cases: Sequence[str]
    suite: str | os.PathLike[str] | None
    replay: str | None
    live: bool
    max_trials: int | None
    max_tokens: int | None
    max_cost: float | None
    concurrency: int | None
    fresh: bool
    live_providers: bool
    blame: bool


class Gate:
    """Runs the regression gate on a project. A skipped case is reported and never raises.

    Args:
        root: The project directory.

    Raises:
        UsageError: The project or its configuration is invalid.
    """

    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        self.root = Project.open(Path(root)).root

    def build(self) -> str:
        """Snapshot the working tree and register it as a build.

        Returns:
            The build id.

        Raises:
            UsageError: A configuration, case, context or decision file is invalid.
        """
        return create_build(Project.open(self.root)).id

    def run(self, *, progress: Progress | None = None, **arguments: Unpack[RunArguments]) -> Report:
        """Compare the candidate with the baseline and store the report.

        Args:
            progress: Receives progress updates.
            **arguments: The options of `replaygate run`; see `RunArguments`.

        Returns:
            The regression report.

        Raises:
            UsageError: An option, a build reference or a project file is invalid.
        """
        project = Project.open(self.root)
        comparison = _plan_run(project, arguments)
        from replaygate.workflows.run import run_gate

        return run_gate(project, comparison, progress or Progress(), blame=arguments.get("blame", False))

    async def run_regression(self, **arguments: Unpack[RunArguments]) -> Report:
        """Call `run` without blocking the event loop. Cancellation terminates the running trials.

        Args:
            **arguments: The options of `replaygate run`; see `RunArguments`.

        Returns:
            The regression report.

        Raises:
            UsageError: An option, a build reference or a project file is invalid.
        """
        import asyncio

        cancelled = Event()

        def run_cancellable() -> Report:
            cancellation.set(cancelled)
            return self.run(**arguments)

        try:
            return await asyncio.to_thread(run_cancellable)
        finally:
            cancelled.set()

    def plan(self, **arguments: Unpack[RunArguments]) -> Comparison:
        """Resolve the builds and cases that `run` would compare, without running trials.

        Args:
            **arguments: The options of `replaygate run`; see `RunArguments`.

        Returns:
            The planned comparison.

        Raises:
            UsageError: An option, a build reference or a project file is invalid.
        """
        return _plan_run(Project.open(self.root), arguments)


def _plan_run(project: Project, arguments: RunArguments) -> Comparison:
    option_values = dict(arguments)
    for name in ("baseline", "candidate", "env", "suite", "blame"):
        option_values.pop(name, None)
    try:
        options = msgspec.convert(option_values, RunOptions)
    except msgspec.ValidationError as error:
        raise UsageError(f"bad option: {error}") from None
    suite = arguments.get("suite")
    return plan_comparison(
        project,
        baseline=arguments.get("baseline"),
        candidate=arguments.get("candidate", "."),
        environment=arguments.get("env"),
        suite=Path(suite) if suite else None,
        options=options,
    )
