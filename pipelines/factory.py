"""The factory that creates the Definitions for the UI, the demo and the tests."""

import warnings
from pathlib import Path

import dagster as dg

# Partitioned checks are a preview feature, which is why pyproject.toml pins Dagster's minor version.
with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
    from replaygate.assets import gate, nightly, traces
    from replaygate.assets.checks import TABLE_CHECKS

from replaygate.assets.shards import create_sharded_replays
from replaygate.assets.source_change import source_change
from replaygate.errors import UsageError
from replaygate.inputs.project import Project
from replaygate.model.config import Config
from replaygate.model.operations import OperationsConfig
from replaygate.pipelines import celery_config
from replaygate.pipelines.alerts import create_alert_sensors
from replaygate.pipelines.jobs import gate_job, inbox_job, upkeep_job
from replaygate.pipelines.schedules import create_schedules
from replaygate.pipelines.sensors import create_sensors
from replaygate.resources.parquet_io import ParquetIOManager
from replaygate.resources.project import ProjectResource


def create_definitions(root: Path) -> dg.Definitions:
    project, config = ProjectResource(root=str(root.resolve())), _load_config_or_default(root)
    optional_stages = [source_change] if config.code else []
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        regression_report = gate.create_report_asset(optional_stages)
    return dg.Definitions(
        assets=[
            traces.imported_traces,
            traces.trace_clusters,
            traces.cases,
            gate.eval_corpus,
            create_sharded_replays(celery_config.get_shard_count())
            if celery_config.is_configured()
            else gate.replays,
            gate.case_deltas,
            gate.incident_guards,
            *optional_stages,
            regression_report,
            gate.approved_build,
            nightly.provider_drift,
            nightly.case_artifacts,
            nightly.trace_retention,
        ],
        asset_checks=TABLE_CHECKS,
        jobs=[gate_job, inbox_job, upkeep_job],
        schedules=create_schedules(config.operations),
        sensors=[
            *create_sensors(config.operations),
            *create_alert_sensors((config.operations or OperationsConfig()).poll_s),
        ],
        resources={"project": project, "io_manager": ParquetIOManager(project=project)},
        # The agent has its own worker processes; on one machine, a process for each step only adds seconds.
        executor=celery_config.create_celery_executor()
        if celery_config.is_configured()
        else dg.in_process_executor,
    )


def _load_config_or_default(root: Path) -> Config:
    """Return the project's configuration, or the default if it is invalid, so that the UI still loads.

    Each run and sensor reports the error.
    """
    try:
        return Project.open(root).config
    except UsageError:
        return Config()
