from pathlib import Path

import click

from replaygate.cli.decision_options import add_decision_options, print_written_paths


@click.command("retire")
@add_decision_options
def command(
    names: tuple[str, ...], reason: str, baseline: str | None, env: str | None, root: Path, as_json: bool
) -> None:
    """Stop requiring a case, permanently."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.decisions import DecisionWriter

    print_written_paths(
        DecisionWriter(Project.open(root), reason, baseline, env).retire_cases(list(names)), as_json
    )
