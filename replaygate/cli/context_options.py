"""Options that select the environment, coordinates and time at which a build's context is resolved."""

from collections.abc import Callable
from typing import Any

import click


def _parse_pairs(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def add_context_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options --case, --env, --at, --coordinate and --provider to `command`."""
    pair_settings: dict[str, Any] = {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_pairs}
    for option in (
        click.option("--provider", "providers", help="A provider's text. Repeatable.", **pair_settings),
        click.option("--coordinate", "coordinates", help="Set a coordinate. Repeatable.", **pair_settings),
        click.option("--at", metavar="INSTANT", help="An ISO date or time. Default: the case's, else now."),
        click.option(
            "--env", "environment", metavar="NAME", help="Default: the case's, else the default one."
        ),
        click.option(
            "--case", metavar="ID", help="Use the environment, timestamp and providers of this case."
        ),
    ):
        command = option(command)
    return command
