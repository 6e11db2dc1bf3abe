from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result


@click.command("keygen")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def command(file: Path, as_json: bool) -> None:
    """Write an Ed25519 signing key to FILE, and its public half to FILE.pub."""
    from replaygate.workflows.promotion.release import write_key_pair

    public, line = write_key_pair(file)
    text = (
        f"wrote {file} (keep it out of git) and {public}\n"
        f"To trust it, add this to an environment's policy:\n  trusted_keys: [{line}]"
    )
    print_result(as_json, {"private": str(file), "public": str(public), "trusted_key": line}, text)
