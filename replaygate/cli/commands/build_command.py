from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option


@click.command("build")
@click.argument("ref", default=".")
@project_option
@json_option
def command(ref: str, root: Path, as_json: bool) -> None:
    """Snapshot the project, and print the build's id.

    REF is the working tree by default, or git:REF.
    """
    from replaygate.gate.plan import create_build
    from replaygate.inputs.project import Project

    build = create_build(Project.open(root), ref)
    print_result(as_json, {"build": build.id, "files": len(build.files)}, build.id)
