"""The run configuration that users can set in Dagster's launchpad."""

from pathlib import Path

import dagster as dg
from msgspec.structs import replace
from pydantic import Field

from replaygate.gate.plan import plan_comparison
from replaygate.model.run import GATE, RunOptions
from replaygate.resources.project import ProjectResource
from replaygate.workflows.automation.gate_requests import DAGSTER_DRIVER, get_report_spec
from replaygate.workflows.automation.lineage import StageRunner


class ComparisonConfig(dg.Config):
    baseline: str | None = Field(None, description="A build id, env:NAME, git:REF or none.")
    environment: str | None = Field(None, description="Default: default_environment.")
    suite: str | None = Field(None, description="A file of more cases, relative to the project. Exploratory.")
    sample: int | None = Field(None, ge=1, description="Run only this many cases. Exploratory.")
    live: bool = Field(False, description="Call the real model where recordings no longer match.")
    max_trials: int | None = Field(None, ge=0, description="Run at most this many new sampled trials.")
    max_tokens: int | None = Field(None, ge=1, description="Cap the tokens of agent, user and judges.")
    max_cost: float | None = Field(None, gt=0, description="Cap their cost, in US dollars.")
    concurrency: int | None = Field(None, ge=1, le=64, description="Live trials at once.")
    fresh: bool = Field(False, description="Add new trials to the stored ones.")
    purpose: str = Field(GATE, description="Only a run whose purpose is `gate` counts for promotion.")
    stored_report: str | None = Field(None, description="Show this finished report, and run nothing.")

    def create_stage_runner(
        self, resource: ProjectResource, context: dg.AssetExecutionContext
    ) -> StageRunner:
        project, build = resource.open_project(), context.partition_key
        # A crashed run's usage is unknown, so a retry with a budget uses only the stored trials.
        is_capped = (self.max_trials, self.max_tokens, self.max_cost) != (None, None, None)
        may_spend = not (is_capped and "dagster/retry_number" in context.run.tags)
        if self.stored_report:
            spec = get_report_spec(project, build, self.stored_report)
            return resource.load_stage_runner(spec, self.stored_report)
        options = RunOptions(**self.model_dump(include=set(RunOptions.__struct_fields__)))
        comparison = plan_comparison(
            project,
            candidate=build,
            baseline=self.baseline,
            environment=self.environment,
            suite=Path(project.root, self.suite) if self.suite else None,
            options=replace(options, live=self.live and may_spend),
            driver=DAGSTER_DRIVER,
        )
        return resource.cache_stage_runner(StageRunner(project, comparison))
