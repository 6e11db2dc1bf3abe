from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option
from replaygate.cli.review_options import target_option


@click.command("rollback")
@target_option
@click.option("--to", metavar="BUILD", help="A build that was promoted here. Default: the one before.")
@click.option("--reason", default="", help="A note for the history.")
@project_option
@json_option
def command(env: str | None, to: str | None, reason: str, root: Path, as_json: bool) -> None:
    """Return an environment to an earlier build."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.promotion.promote import resolve_environment_name, rollback_environment

    project = Project.open(root)
    environment = resolve_environment_name(env, project.config)
    entry = rollback_environment(project, environment, to, reason)
    print_result(
        as_json, {"environment": environment, "build": entry.build}, f"{environment} now runs {entry.build}"
    )
