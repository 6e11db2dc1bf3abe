from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replaygate.cli.options import (
    add_live_options,
    baseline_option,
    candidate_option,
    env_option,
    print_result,
    project_option,
)
from replaygate.cli.report_output import add_report_options, pop_output_options, show_report

if TYPE_CHECKING:
    from replaygate.corpus.comparison import Comparison


@click.command("run")
@project_option
@baseline_option
@candidate_option
@env_option
@click.option("--sample", type=click.IntRange(min=1), help="Run only this many cases, guards and wins first.")
@click.option("--case", "cases", metavar="ID", multiple=True, help="Run only this case, or glob. Repeatable.")
@click.option("--suite", type=click.Path(path_type=Path), help="Add the cases of this file.")
@click.option("--replay", metavar="MODULE:ATTR", help="Use another entry point.")
@add_live_options
@click.option("--fresh", is_flag=True, help="Add new trials to the stored ones.")
@click.option("--live-providers", is_flag=True, help="Call the real context providers. Exploratory.")
@click.option("--blame", is_flag=True, help="Also find which changes caused the regressions.")
@click.option("--list", "only_list", is_flag=True, help="List the cases and run nothing.")
@add_report_options
def command(root: Path, only_list: bool, **arguments: Any) -> int:
    """Compare two builds, and gate."""
    from replaygate.cli.progress import show_progress
    from replaygate.workflows.api import Gate

    outputs = pop_output_options(arguments)
    if only_list:
        return _print_case_list(Gate(root).plan(**arguments), outputs["as_json"])
    with show_progress() as progress:
        report = Gate(root).run(progress=progress, **arguments)
    return show_report(report, **outputs)


def _print_case_list(comparison: Comparison, as_json: bool) -> int:
    from replaygate.cli.options import EXIT_CODES
    from replaygate.model.text import format_count, to_single_line

    cases = [
        {
            "case_id": entry.id,
            "kind": entry.loaded.case.kind,
            "status": "quarantined" if entry.quarantine else entry.loaded.case.status,
            "origin": entry.origin,
            "path": entry.loaded.path,
            "scenario": entry.loaded.scenario,
        }
        for entry in comparison.entries
    ]
    lines = [
        f"{case['kind']:8} {case['status']:12} {case['origin']:10} {to_single_line(case['case_id'])}"
        for case in cases
    ]
    document = {"baseline": comparison.spec.baseline, "candidate": comparison.spec.candidate, "cases": cases}
    print_result(as_json, document, "\n".join([*lines, format_count(len(cases), "case")]))
    return 0 if cases else EXIT_CODES["INCOMPLETE"]
