from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from replaygate.cli.decision_options import add_decision_options, print_written_paths


@click.command("quarantine")
@add_decision_options
@click.option("--until", type=click.DateTime(["%Y-%m-%d"]), help="Its last day. Default: two weeks from now.")
def command(
    names: tuple[str, ...],
    reason: str,
    baseline: str | None,
    env: str | None,
    root: Path,
    as_json: bool,
    until: datetime | None,
) -> None:
    """Let a case only warn, until a date."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.decisions import DecisionWriter

    last_day = (until or datetime.now(UTC) + timedelta(weeks=2)).date()
    print_written_paths(
        DecisionWriter(Project.open(root), reason, baseline, env).quarantine_cases(list(names), last_day),
        as_json,
    )
