from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option


@click.command("journal")
@click.option("--last", type=click.IntRange(min=1), default=20, help="How many entries. Default: 20.")
@click.option("--event", "events", multiple=True, metavar="NAME", help="Only such events. Repeatable.")
@project_option
@json_option
def command(last: int, events: tuple[str, ...], root: Path, as_json: bool) -> None:
    """Show what was done to the store, oldest first."""
    import msgspec

    from replaygate.workflows.maintenance.journal import format_journal_entry, read_latest_entries
    from replaygate.workflows.maintenance.open_store import open_store

    entries = read_latest_entries(open_store(root), last, events)
    document = [{"number": number, **msgspec.structs.asdict(entry)} for number, entry in entries]
    text = "\n".join(format_journal_entry(number, entry) for number, entry in entries)
    print_result(as_json, {"entries": document}, text or "The journal has no such entry.")
