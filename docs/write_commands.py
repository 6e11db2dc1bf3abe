"""Writes commands.md from the commands' own help: python docs/write_commands.py"""

from collections.abc import Iterator
from pathlib import Path

import click

from replaygate.cli.main import cli

PAGE = Path(__file__).with_name("commands.md")
HEADER = """# Commands

This page is generated from `--help`. Every command takes `--json`, which prints one JSON document.
Most take `-C DIRECTORY` for the project.
Exit codes: 0 PASS or WARN, 1 BLOCK, 2 bad usage or set-up, 3 INCOMPLETE.
"""
COMMON = {"as_json", "root"}


def iter_sections(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command
        context = click.Context(command, parent, name, terminal_width=110, max_content_width=110)
        if isinstance(command, click.Group):
            yield from iter_sections(command, context)
            continue
        text = context.make_formatter()
        command.format_usage(context, text)
        command.format_help_text(context, text)
        records = [
            parameter.get_help_record(context) for parameter in command.params if parameter.name not in COMMON
        ]
        if options := list(filter(None, records)):
            with text.section("Options"):
                text.write_dl(options)
        yield f"## {context.command_path.removeprefix('replaygate ')}\n\n```\n{text.getvalue()}```\n"


def render_reference() -> str:
    return "\n".join([HEADER, *iter_sections(cli, click.Context(cli, info_name="replaygate"))])


if __name__ == "__main__":
    PAGE.write_text(render_reference())
