from pathlib import Path
from typing import Any

import click

from replaygate.cli.context_options import add_context_options
from replaygate.cli.options import json_option, print_result, project_option


@click.command("explain")
@click.argument("ref", default=".")
@add_context_options
@click.option("--live-providers", is_flag=True, help="Call the real context providers.")
@click.option("--text", "only_text", is_flag=True, help="Print the text that the agent gets.")
@project_option
@json_option
def command(
    ref: str, live_providers: bool, only_text: bool, root: Path, as_json: bool, **location_options: Any
) -> None:
    """Show why each material of a build is in its context, or is not."""
    import sys

    from msgspec.structs import asdict

    from replaygate.inputs.builds.refs import resolve_ref
    from replaygate.inputs.project import Project
    from replaygate.reports.context import build_materials_table, format_explanation_header
    from replaygate.workflows.explain import ResolutionOptions, resolve_view

    project = Project.open(root)
    build, _, context, explanation = resolve_view(
        project, resolve_ref(project, ref).build, ResolutionOptions(**location_options), live=live_providers
    )
    if only_text and not as_json and not sys.stdout.isatty():
        click.echo(context.text.encode(), nl=False)
        return
    providers = "LIVE" if live_providers else "FIXTURE"
    document = {"build": build.id, **asdict(explanation), "providers": providers, "text": context.text}
    lines = [*build_materials_table(explanation).format_lines(), format_explanation_header(explanation)]
    print_result(as_json, document, context.text if only_text else "\n".join(lines))
