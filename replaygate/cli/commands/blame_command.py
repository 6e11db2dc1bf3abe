from pathlib import Path
from typing import Any

import click

from replaygate.cli.options import (
    add_live_options,
    baseline_option,
    candidate_option,
    env_option,
    project_option,
)
from replaygate.cli.report_output import add_report_options, pop_output_options, show_report


@click.command("blame")
@project_option
@baseline_option
@candidate_option
@env_option
@click.option("--case", "cases", metavar="ID", multiple=True, help="Run only this case, or glob. Repeatable.")
@add_live_options
@add_report_options
def command(root: Path, **arguments: Any) -> int:
    """Find which changes caused the regressions.

    It compares the builds first, reusing stored trials, and exits by that verdict.
    """
    from replaygate.cli.progress import show_progress
    from replaygate.workflows.api import Gate

    outputs = pop_output_options(arguments)
    with show_progress() as progress:
        report = Gate(root).run(progress=progress, blame=True, **arguments)
    return show_report(report, **outputs)
