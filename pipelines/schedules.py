from typing import Any

import dagster as dg

from replaygate.assets.partitions import builds
from replaygate.model.operations import OperationsConfig
from replaygate.pipelines.jobs import create_gate_run_request, gate_job, upkeep_job
from replaygate.resources.project import ProjectResource
from replaygate.workflows.automation.nightly import create_nightly_request


def create_schedules(operations: OperationsConfig | None) -> list[dg.ScheduleDefinition]:
    config = operations or OperationsConfig()
    schedule_arguments: dict[str, Any] = {
        "cron_schedule": config.nightly,
        "execution_timezone": config.timezone,
        "default_status": dg.DefaultScheduleStatus["RUNNING" if operations else "STOPPED"],
    }

    @dg.schedule(job=gate_job, **schedule_arguments)
    def nightly_gate(
        context: dg.ScheduleEvaluationContext, project: ProjectResource
    ) -> dg.RunRequest | dg.SkipReason:
        """Gates the latest build with the current rule set. The result never counts for promotion."""
        if (request := create_nightly_request(project.open_project())) is None:
            return dg.SkipReason("There is no build yet.")
        context.instance.add_dynamic_partitions(str(builds.name), [request.build])
        return create_gate_run_request(request)

    maintenance_schedule = dg.ScheduleDefinition(
        name="nightly_upkeep", job=upkeep_job, description=upkeep_job.description, **schedule_arguments
    )
    return [nightly_gate, maintenance_schedule]
