from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replaygate.cli.options import json_option, print_result, project_option

if TYPE_CHECKING:
    from replaygate.inputs.traces.repository import TraceRepository


@click.group("traces")
def command() -> None:
    """List, show, cluster and prune the stored traces."""


@command.command("list")
@click.option(
    "--where",
    "conditions",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Such as metadata.reward=1, error=true or tools=refund. Also !=, <, >, and ~ for contains.",
)
@click.option("--limit", type=click.IntRange(min=1), help="Show at most this many.")
@project_option
@json_option
def list_traces(conditions: tuple[str, ...], limit: int | None, root: Path, as_json: bool) -> None:
    """List the traces that meet every condition, in the order of their import."""
    from replaygate.inputs.traces.text import format_trace_table, summarize_trace

    summaries = [
        summarize_trace(trace)
        for trace in islice(_open_trace_repository(root).iter_matching(where=conditions), limit)
    ]
    empty_message = (
        "No trace matches." if conditions else "The store has no traces; run `replaygate import FILE`."
    )
    print_result(
        as_json, {"traces": summaries}, format_trace_table(summaries) if summaries else empty_message
    )


@command.command("show")
@click.argument("trace_id", metavar="TRACE")
@project_option
@json_option
def show_trace(trace_id: str, root: Path, as_json: bool) -> None:
    """Show one trace turn by turn. With --json, all of it, in a form that `import` reads."""
    import msgspec

    from replaygate.inputs.traces.text import format_transcript

    trace = _open_trace_repository(root).get_trace(trace_id)
    print_result(
        as_json, {"format": trace.format, **msgspec.to_builtins(trace)}, "\n".join(format_transcript(trace))
    )


@command.command("clusters")
@click.option(
    "--where",
    multiple=True,
    metavar="FIELD=VALUE",
    help="What counts as failed, such as metadata.reward=0. Default: an error or a failed check.",
)
@project_option
@json_option
def list_clusters(where: tuple[str, ...], root: Path, as_json: bool) -> None:
    """Group the failed traces by what went wrong, largest first."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.guards.clusters import find_failure_clusters
    from replaygate.workflows.guards.text import format_clusters

    clusters = find_failure_clusters(Project.open(root), where)
    print_result(as_json, {"clusters": clusters}, format_clusters(clusters))


@command.command("prune")
@click.option("--older-than", "days", type=click.IntRange(0, 36500), required=True, metavar="DAYS")
@click.option("--dry-run", is_flag=True, help="Only say what would be erased.")
@project_option
@json_option
def prune_old_traces(days: int, dry_run: bool, root: Path, as_json: bool) -> None:
    """Erase old traces, but none that a case still needs."""
    from datetime import UTC, datetime, timedelta

    from replaygate.inputs.project import Project
    from replaygate.model.text import format_count
    from replaygate.workflows.guards.retention import prune_traces

    result = prune_traces(Project.open(root), datetime.now(UTC) - timedelta(days=days), dry_run=dry_run)
    erased = f"{'Would erase' if dry_run else 'Erased'} {format_count(len(result.removed), 'trace')}"
    print_result(as_json, result, f"{erased}; kept {len(result.kept_for_cases):,} that cases need.")


def _open_trace_repository(root: Path) -> TraceRepository:
    from replaygate.inputs.project import Project
    from replaygate.inputs.traces.repository import TraceRepository

    project = Project.open(root, required=False)
    return TraceRepository(project.store, project.redactor)
