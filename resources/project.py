from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from pydantic import PrivateAttr

from replaygate.corpus.comparison_loader import load_comparison
from replaygate.errors import CorruptObjectError, StoreError, UsageError
from replaygate.inputs.project import Project
from replaygate.model.run import RunSpec
from replaygate.workflows.automation.lineage import StageRunner, StageTable


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The project that is gated."""

    root: str
    # Steps that share a process share the resource, so they read the builds and their cases once.
    _stage_runner: StageRunner | None = PrivateAttr(default=None)

    def open_project(self) -> Project:
        return Project.open(Path(self.root))

    def get_stage_runner(self, upstream: StageTable) -> StageRunner:
        """Return the runner for the stages of the comparison that `upstream` belongs to."""
        return self.load_stage_runner(upstream.lineage.spec, upstream.lineage.stored_report)

    def load_stage_runner(self, spec: RunSpec, stored_report: str | None) -> StageRunner:
        """Return the cached runner if it matches the arguments, else load one from the store."""
        cached = self._stage_runner
        if cached and (cached.comparison.spec, cached.stored_report) == (spec, stored_report):
            return cached
        project = self.open_project()
        return self.cache_stage_runner(
            StageRunner(project, load_comparison(project.store, spec), stored_report)
        )

    def cache_stage_runner(self, stage_runner: StageRunner) -> StageRunner:
        self._stage_runner = stage_runner
        return stage_runner


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert a `UsageError` to a Dagster failure with its message, which names the fix.

    A `StoreError` other than corruption may be transient, so it requests a retry.
    """
    try:
        yield
    except UsageError as error:
        if isinstance(error, StoreError) and not isinstance(error, CorruptObjectError):
            raise dg.RetryRequested(max_retries=2, seconds_to_wait=30) from error
        raise dg.Failure(str(error), allow_retries=False) from None
