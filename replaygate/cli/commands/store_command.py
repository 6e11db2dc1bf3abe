from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result


@click.group("store")
def command() -> None:
    """Move a store between a directory and a bucket."""


@command.command("copy")
@click.argument("source")
@click.argument("target")
@click.option("--replace-records", is_flag=True, help="Where a record differs, take the source's.")
@json_option
def copy_store_command(source: str, target: str, replace_records: bool, as_json: bool) -> None:
    """Copy the store SOURCE into TARGET. Each is a directory or s3://BUCKET/PREFIX.

    Every copy is read back and compared. If it is interrupted, run it again.
    """
    from replaygate.store.copy import copy_store
    from replaygate.store.store import open_store

    origin, destination = (open_store(location, Path.cwd()) for location in (source, target))
    counts_by_area = copy_store(
        origin, destination, replace_records=replace_records, progress=lambda line: click.echo(line, err=True)
    )
    lines = [
        f"{area}: {counts.copied} copied, {counts.present} already there"
        for area, counts in counts_by_area.items()
    ]
    print_result(
        as_json,
        {"source": origin.location, "target": destination.location, **counts_by_area},
        "\n".join(lines),
    )
