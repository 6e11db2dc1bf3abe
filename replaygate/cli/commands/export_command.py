from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option


@click.command("export")
@click.argument("ref")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option("--env", metavar="NAME", help="Whose attestation to write. Default: that of env:NAME.")
@project_option
@json_option
def command(ref: str, output: Path, env: str | None, root: Path, as_json: bool) -> None:
    """Write a build as a tar archive, with its attestation in OUTPUT.dsse.json.

    REF is a build id or env:NAME.
    """
    from replaygate.inputs.project import Project
    from replaygate.workflows.promotion.release import export_build

    project = Project.open(root)
    ref_environment = (
        ref.removeprefix("env:") if ref.startswith("env:") else project.config.default_environment
    )
    result = export_build(project, ref, env or ref_environment, output)
    attestation_status = (
        f"wrote {result.attestation}"
        if result.attestation
        else f"it is not signed for {env or ref_environment}"
    )
    print_result(
        as_json,
        result,
        f"wrote {result.artifact}: build {result.build}, sha256 {result.sha256}\n{attestation_status}",
    )
