"""`replaygate characterize`: pin what a symbol did on the base."""

from pathlib import Path
from typing import Any

import click

from replaygate.cli.options import json_option, print_result, project_option
from replaygate.errors import UsageError


@click.command("characterize")
@click.argument("symbol", metavar="PATH:SYMBOL")
@click.option("--base", metavar="GITREF", help="Default: the merge base with git's default branch.")
@click.option(
    "--input", "inputs", multiple=True, metavar="ARGS", help="Arguments as in a call: '100, rate=0.2'."
)
@click.option("--instance", metavar="ARGS", help="For a method, the arguments that construct its object.")
@click.option("--command", "commands", multiple=True, metavar="LINE", help="Pin its output and exit code.")
@click.option("--request", "requests", multiple=True, metavar="'GET /path [BODY]'", help="Pin an HTTP reply.")
@click.option("--app", metavar="MODULE:ATTR", help="The WSGI or ASGI app. Default: `app` in PATH.")
@click.option(
    "--expect", metavar="VALUE", help="Pin a fixed bug permanently: the correct output for one input."
)
@click.option("--bless", is_flag=True, help="Accept what the working tree does now.")
@click.option("--retire", is_flag=True, help="Delete the pin, and record why.")
@click.option("--reason", default="", help="Required by --expect, --bless and --retire.")
@project_option
@json_option
def command(
    symbol: str,
    base: str | None,
    expect: str | None,
    bless: bool,
    retire: bool,
    reason: str,
    root: Path,
    as_json: bool,
    **request_options: Any,
) -> None:
    """Write a test that pins what a symbol does on the base commit. The code really runs.

    With no input, calls observed in replays and ones proposed from the signature are used.
    """
    from replaygate.gate.source_change.checkout import create_checkout
    from replaygate.gate.source_change.checks import get_code_config
    from replaygate.gate.source_change.pins import characterize
    from replaygate.gate.source_change.pins.request import PinRequest
    from replaygate.gate.source_change.source import find_project, load_base_and_working_tree
    from replaygate.reports.source_change import format_pin_outcome

    project = find_project(root)
    path, colon, name = symbol.replace("::", ":").partition(":")
    if (file := (root / path).resolve()).exists() and file.is_relative_to(project.root):
        path = file.relative_to(project.root).as_posix()
    request = PinRequest(path + colon + name, **request_options)
    action_count = bless + retire + (expect is not None)
    if action_count > 1 or bool(action_count) != bool(reason.strip()):
        raise UsageError("give one of --bless, --retire and --expect together with --reason TEXT, or none")
    if action_count and request.input_count != (expect is not None):
        raise UsageError("--expect takes exactly one input; --bless and --retire take none")
    base_source, tree = load_base_and_working_tree(project, "HEAD" if action_count else base)
    with create_checkout(
        tree if action_count else base_source, get_code_config(tree).timeout_s
    ) as checkout_copy:
        if retire:
            outcome = characterize.retire_pin(tree, request.symbol, reason)
        elif bless:
            outcome = characterize.bless_pin(checkout_copy, request.symbol, reason)
        else:
            outcome = characterize.add_examples(tree, checkout_copy, request, expect, reason)
    print_result(as_json, outcome, format_pin_outcome(outcome))
