"""The assets that the nightly schedule materializes in addition to the gate."""

from collections.abc import Iterator

import dagster as dg

from replaygate.assets.metadata import build_markdown_table
from replaygate.model.digest import shorten_id
from replaygate.resources.project import ProjectResource, translate_errors
from replaygate.workflows.automation.nightly import expire_traces


@dg.asset(
    group_name="nightly",
    check_specs=[
        dg.AssetCheckSpec(
            "no_drift",
            asset="provider_drift",
            description="Each environment's build behaves as it did.",
            blocking=True,
        )
    ],
)
def provider_drift(project: ProjectResource) -> Iterator[dg.MaterializeResult[None]]:
    """Fresh trials of the build that each environment runs, against that build's own history."""
    from replaygate.workflows.automation.drift import detect_drift

    with translate_errors():
        results = list(detect_drift(project.open_project()))
    rows = [
        (result.environment, shorten_id(result.build), result.status, result.detail) for result in results
    ]
    table = build_markdown_table(["Environment", "Build", "Status", "Detail"], rows)
    rates = {
        f"live_pass_rate_{result.environment}": result.pass_rate
        for result in results
        if result.pass_rate is not None
    }
    drift_messages = [
        f"{result.environment} {result.status}: {result.detail}"
        for result in results
        if result.status != "steady"
    ]
    check = dg.AssetCheckResult(
        passed=not drift_messages, description="; ".join(drift_messages) or "No drift."
    )
    yield dg.MaterializeResult(metadata={"environments": table, **rates}, check_results=[check])


@dg.asset(group_name="nightly")
def case_artifacts(project: ProjectResource) -> dg.MaterializeResult[None]:
    """Stores the artifact of each guard and historical case that lacks one."""
    from replaygate.workflows.guards.retention import backfill_artifacts

    with translate_errors():
        result = backfill_artifacts(project.open_project())
    return dg.MaterializeResult(
        metadata={
            "made": len(result.made),
            "present": len(result.present),
            "needs_recapture": ", ".join(result.needs_recapture) or "none",
        }
    )


@dg.asset(group_name="nightly", deps=[case_artifacts])
def trace_retention(project: ProjectResource) -> dg.MaterializeResult[None]:
    """Erases traces older than `operations.keep_traces_days`, once the artifacts that need them are made."""
    with translate_errors():
        return dg.MaterializeResult(metadata=expire_traces(project.open_project()))
