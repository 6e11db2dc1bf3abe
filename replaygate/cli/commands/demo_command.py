import shlex
from pathlib import Path

import click

from replaygate.cli.options import json_option, print_json
from replaygate.errors import UsageError


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Run the bundled example, with no key or network.

    It creates ./replaygate-demo, and gates a harmless change, a real bug, and a rule that
    fixes one case and breaks another. Its model is a scripted local server.
    """
    from replaygate.cli import demo
    from replaygate.reports.terminal import render_terminal

    directory = demo.find_unused_directory(Path())
    click.echo(f"A support agent and its recorded conversations are in {directory}/.", err=as_json)

    def print_change_title(change: demo.DemoChange) -> None:
        click.echo(f"\n{click.style(change.title, bold=True)}", err=as_json)

    runs = []
    for change, report in demo.gate_changes(demo.create_demo_project(directory), print_change_title):
        click.echo(render_terminal(report), err=as_json)
        runs.append({"change": change.title, "report": report})
        if report.verdict != change.expected:
            raise UsageError(f"the demo expected {change.expected}; this installation does not work")
    click.echo(f"\nOpen these runs with: replaygate ui -C {shlex.quote(str(directory))}", err=as_json)
    if as_json:
        print_json({"folder": str(directory), "runs": runs})
