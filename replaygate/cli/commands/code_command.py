"""`replaygate code`: the source-change gate."""

from pathlib import Path

import click

from replaygate.cli.options import EXIT_CODES, json_option, print_result, project_option
from replaygate.errors import UsageError

VERDICTS = {"pass": "PASS", "fail": "BLOCK", "unverified": "INCOMPLETE"}


@click.command("code")
@click.option("--base", metavar="GITREF", help="Default: the merge base with git's default branch.")
@click.option("--advise", is_flag=True, help="For a git hook: call no judge, and always exit 0.")
@project_option
@json_option
def command(base: str | None, advise: bool, root: Path, as_json: bool) -> int:
    """Check the working tree's diff for regressions.

    Runs the tests, checks the blast radius, and names the changed lines that nothing executes.
    Exit codes: 0 pass, 1 fail, 3 unverified.
    """
    from replaygate.gate.source_change.gate import run_source_gate
    from replaygate.gate.source_change.source import find_project, load_base_and_working_tree
    from replaygate.reports.source_change import format_code_report

    try:
        report = run_source_gate(
            *load_base_and_working_tree(find_project(root), base), allow_judge_requests=not advise
        )
    except (UsageError, OSError) as error:
        if not advise:
            raise
        print_result(as_json, {"error": str(error)}, f"The change was not checked: {error}")
        return 0
    print_result(as_json, report, format_code_report(report))
    return 0 if advise else EXIT_CODES[VERDICTS[report.status]]
