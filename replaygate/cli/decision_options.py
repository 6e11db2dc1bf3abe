"""Options and output shared by the commands that write a decision."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from replaygate.cli.options import baseline_option, env_option, json_option, print_result, project_option


def add_decision_options[Command: Callable[..., Any]](
    command: Command, *, needs_names: bool = True
) -> Command:
    reason = click.option("--reason", required=True, help="Why, for reviewers.")
    names = click.argument("names", metavar="CASE...", nargs=-1, required=needs_names)
    for option in (json_option, project_option, env_option, baseline_option, reason, names):
        command = option(command)
    return command


def print_written_paths(paths: list[Path], as_json: bool) -> None:
    lines = [f"wrote {path}" for path in paths]
    print_result(
        as_json, {"files": list(map(str, paths))}, "\n".join([*lines, "Commit these with the change."])
    )
