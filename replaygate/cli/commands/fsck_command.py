import sys
from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option


@click.command("fsck")
@project_option
@json_option
def command(root: Path, as_json: bool) -> None:
    """Check the store, and list every corrupt or missing key.

    Exits with 0 if the store is intact, and with 1 if not. It changes nothing.
    """
    from replaygate.model.text import format_count
    from replaygate.workflows.maintenance.fsck import StoreScan
    from replaygate.workflows.maintenance.open_store import open_store

    store = open_store(root)
    keys = store.list_keys()
    problems = StoreScan(store, keys).find_problems(verify_all=True)
    problem_summary = format_count(len(problems), "problem") if problems else "no problem"
    lines = [*map(str, problems), f"Checked {format_count(len(keys), 'key')}, and found {problem_summary}."]
    print_result(
        as_json, {"clean": not problems, "checked": len(keys), "problems": problems}, "\n".join(lines)
    )
    sys.exit(1 if problems else 0)
