from pathlib import Path
from typing import Any

import click

from replaygate.cli.report_output import add_report_options, show_report
from replaygate.cli.review_options import add_build_options


@click.command("promote")
@add_build_options
@add_report_options
def command(build: str, env: str | None, root: Path, **outputs: Any) -> int:
    """Gate BUILD against an environment's build, and make it current if it passes."""
    from replaygate.cli.progress import show_progress
    from replaygate.inputs.project import Project
    from replaygate.model.text import escape_unprintable
    from replaygate.workflows.promotion.promote import promote_build

    with show_progress() as progress:
        report, message = promote_build(Project.open(root), build, env, progress)
    try:
        code = show_report(report, **outputs)
    finally:
        click.echo(escape_unprintable(message), err=True)
    return 0 if report.promoted else code
