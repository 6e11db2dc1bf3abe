"""Options and output that all commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

EXIT_CODES = {"PASS": 0, "WARN": 0, "BLOCK": 1, "INCOMPLETE": 3}
EXIT_USAGE = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
project_option = click.option(
    "--project",
    "-C",
    "root",
    type=click.Path(path_type=Path),
    default=".",
    envvar="REPLAYGATE_PROJECT",
    help="The project directory. Default: $REPLAYGATE_PROJECT, else the current one.",
)
baseline_option = click.option(
    "--baseline",
    metavar="REF",
    help="A build id, env:NAME, git:REF, . or none. Default: the environment's build, else git's merge base.",
)
candidate_option = click.option("--candidate", metavar="REF", default=".", help="Default: the working tree.")
env_option = click.option("--env", metavar="NAME", help="Default: default_environment.")


def print_json(document: object) -> None:
    import msgspec

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
    sys.stdout.buffer.flush()


def add_live_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option("--live", is_flag=True, help="Call the real model where recordings no longer match."),
        click.option(
            "--max-trials", type=click.IntRange(min=0), help="Run at most this many new sampled trials."
        ),
        click.option(
            "--max-tokens", type=click.IntRange(min=1), help="Cap the tokens of agent, user and judges."
        ),
        click.option(
            "--max-cost",
            type=click.FloatRange(min=0, min_open=True),
            metavar="USD",
            help="Cap their cost. Requires their prices.",
        ),
        click.option(
            "--concurrency",
            type=click.IntRange(1, 64),
            help="Live trials at once. Default: live.concurrency.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def print_result(as_json: bool, document: object, text: str) -> None:
    """Print `document` as JSON if `as_json` is true, otherwise `text`."""
    if as_json:
        print_json(document)
    else:
        from replaygate.model.text import escape_unprintable

        click.echo(escape_unprintable(text))
