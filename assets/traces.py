"""The assets upstream of the corpus: production traces, and the cases created from them."""

import dagster as dg

from replaygate.assets.metadata import build_markdown_table
from replaygate.model.digest import compute_digest
from replaygate.resources.project import ProjectResource, translate_errors
from replaygate.workflows.automation.inbox import compute_library_version, import_inbox


@dg.asset(group_name="traces")
def imported_traces(
    context: dg.AssetExecutionContext, project: ProjectResource
) -> dg.MaterializeResult[None]:
    """The trace library, including the new files in `operations.inbox`."""
    with translate_errors():
        import_result = import_inbox(project.open_project())
        count, version = compute_library_version(project.open_project())
    problems = [receipt.problem for receipt in import_result.receipts if receipt.problem]
    for problem in problems:
        context.log.warning(problem)
    files = [(receipt.name, receipt.problem or "imported") for receipt in import_result.receipts]
    return dg.MaterializeResult(
        metadata={
            "new_traces": import_result.new_traces,
            "bad_files": len(problems),
            "files": build_markdown_table(["File", "Result"], files),
            "dagster/row_count": count,
        },
        data_version=dg.DataVersion(version),
    )


@dg.asset(group_name="traces", deps=[imported_traces])
def trace_clusters(project: ProjectResource) -> dg.MaterializeResult[None]:
    """The failed traces, clustered by failure signature, largest cluster first."""
    from replaygate.workflows.guards.clusters import find_failure_clusters

    with translate_errors():
        clusters = find_failure_clusters(project.open_project())
    rows = [
        (
            cluster.id,
            len(cluster.traces),
            ", ".join(cluster.checks),
            cluster.error,
            ", ".join(cluster.guards),
            cluster.traces[0],
        )
        for cluster in clusters
    ]
    return dg.MaterializeResult(
        metadata={
            "failed_traces": sum(len(cluster.traces) for cluster in clusters),
            "unguarded_clusters": sum(not cluster.guards for cluster in clusters),
            "preview": build_markdown_table(
                ["Cluster", "Traces", "Checks", "Error", "Guards", "Shortest"], rows
            ),
            "dagster/row_count": len(clusters),
        },
        data_version=dg.DataVersion(compute_digest(clusters)),
    )


# A new trace changes no build's corpus until someone commits a case, so it must not make one look stale.
cases = dg.AssetSpec(
    "cases",
    group_name="traces",
    deps=[trace_clusters],
    description="The files under cases/, written by `replaygate capture` and `guard`. Part of each build.",
)
