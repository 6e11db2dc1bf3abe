"""Materialize the gate in this process, into the instance that `replaygate ui` shows."""

import dagster as dg

from replaygate.errors import UsageError
from replaygate.gate.report_store import load_report
from replaygate.inputs.project import Project
from replaygate.model.report import Report
from replaygate.pipelines.factory import create_definitions
from replaygate.pipelines.jobs import gate_job
from replaygate.workflows.automation.dagster_home import ensure_dagster_home


def materialize_gate(project: Project, build: str, *, table_checks: bool = True, **config: object) -> Report:
    """Run the gate job for `build`, and return its report.

    `config` is the run config of `eval_corpus`. `table_checks=False` avoids importing Great Expectations.
    """
    job = create_definitions(project.root).resolve_job_def(gate_job.name)
    if not table_checks:
        layer = job.asset_layer
        report_check_keys = {
            key for key in layer.asset_graph.asset_check_keys if key.asset_key.path == ["regression_report"]
        }
        job = job.get_subset(
            asset_selection=set(layer.executable_asset_keys), asset_check_selection=report_check_keys
        )
    run_config = {
        "ops": {"eval_corpus": {"config": config}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    with dg.DagsterInstance.from_config(str(ensure_dagster_home(project))) as instance:
        instance.add_dynamic_partitions("builds", [build])
        result = job.execute_in_process(
            run_config, instance=instance, partition_key=build, raise_on_error=False
        )
    for materialization in result.asset_materializations_for_node("regression_report"):
        return load_report(project.store, str(materialization.metadata["report_id"].value))
    error = result.get_step_failure_events()[0].step_failure_data.error
    raise UsageError(f"the Dagster run failed: {error and (error.cause or error).message}")
