from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result
from replaygate.cli.review_options import add_build_options, by_option


@click.command("override")
@add_build_options
@by_option
@click.option("--reason", required=True, help="Why it must be promoted despite its findings.")
@json_option
def command(build: str, env: str | None, root: Path, by: str, reason: str, as_json: bool) -> None:
    """Let BUILD be promoted despite the findings of its stored verdict."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.promotion.promote import plan_promotion
    from replaygate.workflows.promotion.review_commands import override_verdict

    project = Project.open(root)
    comparison = plan_promotion(project, build, env)
    decision = override_verdict(project, comparison, by, reason)
    lines = [f"{decision.by} waived these for {comparison.spec.candidate} in {decision.environment}:"]
    lines += [f"  {code} ({case})" if case else f"  {code}" for code, case in decision.waives]
    print_result(as_json, decision, "\n".join(lines))
