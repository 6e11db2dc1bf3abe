import sys
from contextlib import nullcontext
from pathlib import Path

import click

from replaygate.cli.options import json_option, print_result, project_option
from replaygate.reports.urls import DEFAULT_PORT


@click.command("ui")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="Dagster's port."
)
@click.option(
    "--workspace-port",
    type=click.IntRange(0, 65535),
    help=f"Default: {DEFAULT_PORT}, or a free one if that is taken.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The workspace's address. Beyond loopback it needs $REPLAYGATE_WORKSPACE_PASSWORD.",
)
@click.option("--no-dagster", is_flag=True, help="Serve the workspace alone.")
@project_option
@json_option
def command(
    port: int, workspace_port: int | None, host: str, no_dagster: bool, root: Path, as_json: bool
) -> None:
    """Serve the workspace of reports, traces and cases, and Dagster beside it, on loopback."""
    from replaygate.inputs.project import Project
    from replaygate.web.auth import AccessPolicy
    from replaygate.web.request import Site
    from replaygate.web.server import open_default_listener, open_listener, serve_workspace

    dagster_url = None if no_dagster else f"http://127.0.0.1:{port}"
    site = Site(Project.open(root).root, AccessPolicy.from_host(host), dagster_url)
    # Dagster's port is bound meanwhile, which proves that it is free and stops the workspace from taking it.
    with open_listener("127.0.0.1", port, "--port")[0] if dagster_url else nullcontext():
        listener, url = (
            open_default_listener(host) if workspace_port is None else open_listener(host, workspace_port)
        )
    lines = [f"The workspace is at {url}", f"The token for its API is {site.access.token}"]
    lines += [f"Dagster is starting at {dagster_url}"] if dagster_url else []
    print_result(
        as_json, {"workspace": url, "token": site.access.token, "dagster": dagster_url}, "\n".join(lines)
    )
    sys.stdout.flush()
    serve_workspace(site, listener, url, port if dagster_url else None)
