"""Options shared by the commands that promote or review a build."""

from collections.abc import Callable
from typing import Any

import click

from replaygate.cli.options import project_option

target_option = click.option("--env", metavar="NAME", help="Needed where there are several environments.")
by_option = click.option("--by", metavar="NAME", required=True, help="Who decides this.")


def add_build_options[Command: Callable[..., Any]](command: Command) -> Command:
    return click.argument("build")(target_option(project_option(command)))
