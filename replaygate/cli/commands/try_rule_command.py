from pathlib import Path
from typing import Any

import click

from replaygate.cli.options import (
    EXIT_CODES,
    add_live_options,
    candidate_option,
    env_option,
    json_option,
    print_result,
    project_option,
)

_VERDICTS = {"keep": "PASS", "drop": "BLOCK", "undecided": "INCOMPLETE"}


@click.command("try-rule")
@click.argument("rule")
@click.option(
    "--fixes",
    metavar="ID",
    multiple=True,
    help="A case, or glob, that it should fix. Default: every failure.",
)
@project_option
@candidate_option
@env_option
@add_live_options
@click.option("--fresh", is_flag=True, help="Add new trials to the stored ones.")
@json_option
def command(
    rule: str,
    fixes: tuple[str, ...],
    root: Path,
    candidate: str,
    env: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Try a rule on the failures it should fix and on the wins.

    It advises keep (exit code 0), drop (1) or undecided (3), and changes no file.
    """
    from replaygate.cli.progress import show_progress
    from replaygate.inputs.project import Project
    from replaygate.model.run import RunOptions
    from replaygate.model.text import to_single_line
    from replaygate.workflows.blame.rule_evaluation import evaluate_rule

    with show_progress() as progress:
        evaluation = evaluate_rule(
            Project.open(root), rule, list(fixes), candidate, env, RunOptions(**options), progress
        )
    lines = [
        f"{result.status:10} {to_single_line(f'{result.case_id}: {result.reason}')}"
        for result in evaluation.results
        if result.status in ("regressed", "improved") or result.case_id in evaluation.targets
    ]
    print_result(
        as_json,
        evaluation,
        "\n".join([*lines, to_single_line(f"{evaluation.advice} {rule}: {evaluation.reason}")]),
    )
    return EXIT_CODES[_VERDICTS[evaluation.advice]]
