"""Sensors for failed and orphaned runs. Both read Dagster's own records, so they need no cursor."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import psutil

from replaygate.model.digest import shorten_id
from replaygate.workflows.automation import webhook

_NOTIFIED_TAG = "replaygate/notified"
_NOTIFICATION_WINDOW = timedelta(days=1)


def create_alert_sensors(poll_s: int) -> list[dg.SensorDefinition]:
    return [
        dg.sensor(minimum_interval_seconds=poll_s, default_status=dg.DefaultSensorStatus.RUNNING)(
            sensor_function
        )
        for sensor_function in (notify_failures, lost_runs)
    ]


def notify_failures(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Posts each BLOCK, INCOMPLETE and failed run to $REPLAYGATE_WEBHOOK_URL, until it is accepted."""
    if not webhook.is_webhook_configured():
        return dg.SkipReason(f"{webhook.WEBHOOK_VARIABLE} is not set.")
    instance, since = context.instance, datetime.now(UTC) - _NOTIFICATION_WINDOW
    failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since))
    # A re-executed run inherits its tags, so the tag's value is the run id.
    unnotified = [run for run in reversed(failed) if run.tags.get(_NOTIFIED_TAG) != run.run_id]
    for run in unnotified:
        if run.tags.get("dagster/will_retry") != "true":
            webhook.send_notification(*_build_notification(instance, run))
            instance.add_run_tags(run.run_id, {_NOTIFIED_TAG: run.run_id})
    return dg.SkipReason("Every failed run has been posted.")


def lost_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails runs whose process was lost with its machine or container, so that they are retried."""
    instance = context.instance
    if not isinstance(instance.run_launcher, dg.DefaultRunLauncher):
        return dg.SkipReason("Dagster's run monitoring watches this launcher's runs.")
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        # Only the runs that the daemon launched are sure to be on the sensors' machine.
        unattended = run.tags.keys() & {"dagster/sensor_name", "dagster/schedule_name"}
        # Read again, since it may have ended after the listing.
        orphaned_run = (
            instance.get_run_by_id(run.run_id) if unattended and _is_process_dead(instance, run) else None
        )
        if orphaned_run and not orphaned_run.is_finished:
            instance.report_run_failed(orphaned_run, "The run's process no longer exists.")
    return dg.SkipReason("Every started run has a process.")


def _is_process_dead(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    events = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.RUN_START, limit=1).records
    start = events[0].event_log_entry if events else None
    if not (start and start.dagster_event and start.dagster_event.pid):
        return False
    try:
        process = psutil.Process(start.dagster_event.pid)
        # After a restart the pid may have been reused. Start times are accurate to about two seconds.
        return process.status() == psutil.STATUS_ZOMBIE or process.create_time() > start.timestamp + 2
    except psutil.NoSuchProcess:
        return True


def _build_notification(instance: dg.DagsterInstance, run: dg.DagsterRun) -> tuple[list[str], str]:
    """Return the notification's lines and the UI path to link to.

    A verdict links to the asset, because the run's page shows it only as a stack trace.
    """
    build = run.tags.get("dagster/partition")
    subject = f"build {shorten_id(build)}" if build else run.job_name
    event_types = dg.DagsterEventType
    relevant_types = {event_types.ASSET_CHECK_EVALUATION, event_types.STEP_FAILURE, event_types.RUN_FAILURE}
    events = [
        log_entry.dagster_event
        for log_entry in instance.all_logs(run.run_id, relevant_types)
        if log_entry.dagster_event
    ]
    checks = (
        event.asset_check_evaluation_data
        for event in events
        if event.event_type == event_types.ASSET_CHECK_EVALUATION
    )
    failed = {check.check_name: check for check in checks if not check.passed}
    if verdict := failed.get("verdict"):
        verdict_lines = [
            str(verdict.metadata[name].value)
            for name in ("verdict", "cases", "why")
            if name in verdict.metadata
        ]
        return [
            f"replaygate: {verdict_lines[0]} for {subject}",
            *verdict_lines[1:],
        ], f"/assets/regression_report?view=partitions&partition={build}"
    errors = (
        event.step_failure_data.error for event in events if event.event_type == event_types.STEP_FAILURE
    )
    reasons = (
        [f"{name}: {check.description}" for name, check in failed.items()]
        or [(error.cause or error).message for error in errors if error]
        or [event.message or "" for event in events[-1:]]
    )
    return [f"replaygate: the run for {subject} failed", *reasons], f"/runs/{run.run_id}"
