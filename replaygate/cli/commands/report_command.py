from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replaygate.cli.options import print_result, project_option
from replaygate.cli.report_output import add_report_options, pop_output_options, show_report

if TYPE_CHECKING:
    from replaygate.gate.report_store import StoredRun


@click.command("report")
@click.argument("identifier", metavar="[ID]", required=False)
@click.option("--list", "only_list", is_flag=True, help="List the stored reports, the latest first.")
@click.option(
    "--case", "cases", metavar="ID", multiple=True, help="Put this case, or glob, first in the HTML."
)
@project_option
@add_report_options
def command(
    identifier: str | None, only_list: bool, cases: tuple[str, ...], root: Path, **arguments: Any
) -> None:
    """Export a stored report: the latest, or the one that a report's or candidate build's ID names.

    It gates nothing, so it exits with 0 whatever the verdict.
    """
    from replaygate.gate.report_index import find_report, list_stored_runs
    from replaygate.gate.report_store import load_report
    from replaygate.inputs.project import Project

    outputs = pop_output_options(arguments)
    if only_list and (identifier or any(isinstance(value, Path) for value in outputs.values())):
        raise click.UsageError("--list takes no ID and writes no file")
    if cases and not outputs["html"]:
        raise click.UsageError("--case chooses what the HTML report opens with; add --html FILE")
    store = Project.open(root, required=False).store
    if only_list:
        _print_report_list(list_stored_runs(store), outputs["as_json"])
    else:
        show_report(load_report(store, find_report(store, identifier)), **outputs, cases=cases)


def _print_report_list(runs: list[StoredRun], as_json: bool) -> None:
    from replaygate.model.digest import shorten_id

    reports = [
        {
            "id": run.report,
            "at": run.at,
            "verdict": run.verdict,
            "counts": run.counts,
            "baseline": run.spec.baseline,
            "candidate": run.spec.candidate,
            "environment": run.spec.environment,
            "purpose": run.spec.purpose,
        }
        for run in runs
    ]
    lines = [
        f"{shorten_id(run.report)}  {run.at:%Y-%m-%d %H:%M}  {run.verdict:10}  "
        f"{shorten_id(run.spec.baseline or 'none'):12} → {shorten_id(run.spec.candidate)}  "
        f"{run.counts.regressed:,} regressed  {run.spec.environment}, {run.spec.purpose}"
        for run in runs
    ]
    print_result(as_json, {"reports": reports}, "\n".join(lines) or "No reports yet; run `replaygate run`.")
