from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result
from replaygate.cli.review_options import add_build_options, by_option


@click.command("approve")
@add_build_options
@by_option
@click.option("--reason", default="", help="A note for the journal.")
@click.option("--baseline", metavar="REF", help="The reviewed run's. Default: the environment's build.")
@json_option
def command(
    build: str, env: str | None, root: Path, by: str, reason: str, baseline: str | None, as_json: bool
) -> None:
    """Approve the stored verdict of BUILD, and its new decisions."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.promotion.promote import plan_promotion
    from replaygate.workflows.promotion.review_commands import approve_build

    project = Project.open(root)
    comparison = plan_promotion(project, build, env, baseline)
    approval = approve_build(project, comparison, by, reason)
    print_result(
        as_json, approval, f"{approval.by} approved {comparison.spec.candidate} for {approval.environment}"
    )
