"""Sensors that start runs. Run keys deduplicate them, and pending work is read from the store."""

import time

import dagster as dg
import msgspec

from replaygate.assets.partitions import builds
from replaygate.model.digest import compute_digest
from replaygate.model.operations import OperationsConfig
from replaygate.pipelines.jobs import create_gate_run_request, gate_job, inbox_job
from replaygate.resources.project import ProjectResource
from replaygate.workflows.automation import webhook
from replaygate.workflows.automation.gate_requests import poll_journal
from replaygate.workflows.automation.inbox import list_pending_files
from replaygate.workflows.automation.rules import RulePollState, poll_rules

_ACTIVE_STATUSES = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


def create_sensors(operations: OperationsConfig | None) -> list[dg.SensorDefinition]:
    """Create the sensors.

    Without an `operations` section the project is a working copy, so the sensors that read its files are
    stopped by default.
    """
    config = operations or OperationsConfig()
    running = dg.DefaultSensorStatus.RUNNING
    deployment_status = running if operations else dg.DefaultSensorStatus.STOPPED

    @dg.sensor(job=gate_job, minimum_interval_seconds=config.poll_s, default_status=running)
    def new_builds(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SensorResult:
        """Gates each newly registered build, and shows each result that the command line stored."""
        poll_result = poll_journal(
            project.open_project(), int(context.cursor) if context.cursor else None, config.settle_s
        )
        for problem in poll_result.problems:
            context.log.error(problem)
        keys = list(dict.fromkeys(request.build for request in poll_result.requests))
        return dg.SensorResult(
            run_requests=list(map(create_gate_run_request, poll_result.requests)),
            dynamic_partitions_requests=[builds.build_add_request(keys)] if keys else [],
            cursor=str(poll_result.cursor),
        )

    @dg.sensor(minimum_interval_seconds=config.poll_s, default_status=deployment_status)
    def changed_rules(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SkipReason:
        """Creates a build from a changed rule set once its files stop changing. `new_builds` gates it."""
        previous_state = msgspec.json.decode(context.cursor or "{}", type=RulePollState)
        poll_state = poll_rules(project.open_project(), previous_state, time.time(), config.settle_s)
        if poll_state.problem not in ("", previous_state.problem) and webhook.is_webhook_configured():
            webhook.send_notification(
                ["replaygate: the changed rules make no build", poll_state.problem], "/automation"
            )
        context.update_cursor(msgspec.json.encode(poll_state).decode())
        state = "are unchanged" if poll_state.seen == poll_state.built else "are settling"
        return dg.SkipReason(poll_state.problem or f"The rule files {state}.")

    @dg.sensor(job=inbox_job, minimum_interval_seconds=config.poll_s, default_status=deployment_status)
    def new_traces(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SensorResult:
        """Imports and clusters the trace files in `operations.inbox` that have stopped changing."""
        if context.instance.get_runs_count(dg.RunsFilter(job_name=inbox_job.name, statuses=_ACTIVE_STATUSES)):
            return dg.SensorResult(skip_reason="An import is running.")
        pending_keys = [inbox_file.key for inbox_file in list_pending_files(project.open_project())]
        # Files left pending by a failed run are retried hourly.
        key = compute_digest([pending_keys, time.time() // 3600])
        return dg.SensorResult([dg.RunRequest(run_key=key)] if pending_keys else [])

    return [new_builds, changed_rules, new_traces]
