from pathlib import Path
from typing import BinaryIO

import click

from replaygate.cli.options import json_option, print_result
from replaygate.cli.review_options import add_build_options


@click.command("sign")
@add_build_options
@click.option("--key", type=click.File("rb"), required=True, help="The private key, or - for standard input.")
@json_option
def command(build: str, env: str | None, root: Path, key: BinaryIO, as_json: bool) -> None:
    """Sign the stored verdict of BUILD against an environment's build."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.promotion.promote import plan_promotion
    from replaygate.workflows.promotion.review_commands import sign_verdict

    project = Project.open(root)
    comparison = plan_promotion(project, build, env)
    signature = sign_verdict(project.store, comparison, key.read())
    print_result(as_json, signature, f"signed {comparison.spec.candidate} for {signature.environment}")
