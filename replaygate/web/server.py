"""Serve the workspace, optionally with Dagster as a subprocess."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import Response

from replaygate.errors import UsageError
from replaygate.inputs.project import Project
from replaygate.reports.urls import DEFAULT_PORT, URL_VARIABLE
from replaygate.web import api, case_pages, report_pages, trace_pages
from replaygate.web.request import Site, WorkspaceRequest, create_route, redirect_to
from replaygate.workflows.automation.dagster_home import build_dagster_environment
from replaygate.workflows.automation.webhook import UI_VARIABLE

_SHUTDOWN_TIMEOUT_S = 20


def _raise_not_found(request: WorkspaceRequest) -> Response:
    raise HTTPException(404, f"there is nothing at {request.http_request.url.path}")


def create_server(site: Site) -> uvicorn.Server:
    routes = [*report_pages.ROUTES, *trace_pages.ROUTES, *case_pages.ROUTES, *api.ROUTES]
    routes += [create_route("GET", "/", lambda _: redirect_to("/reports"))]
    routes += [create_route(method, "/{rest:path}", _raise_not_found) for method in ("GET", "POST")]
    app = Starlette(routes=routes)
    app.state.site = site
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S)
    )


def open_listener(host: str, port: int, option: str = "--workspace-port") -> tuple[socket.socket, str]:
    """Return a listening socket and its URL. `option` is the flag that the error message suggests."""
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(f"cannot listen at http://{name}:{port}: {error.strerror}; pass {option}") from None
    return listener, f"http://{name}:{listener.getsockname()[1]}"


def open_default_listener(host: str) -> tuple[socket.socket, str]:
    """Listen on the default port if it is free, because Dagster stores links to the workspace."""
    try:
        return open_listener(host, DEFAULT_PORT)
    except UsageError:
        return open_listener(host, 0)


def serve_workspace(site: Site, listener: socket.socket, url: str, dagster_port: int | None) -> None:
    """Serve until interrupted, or until Dagster exits."""
    server = create_server(site)
    # Uvicorn re-raises its signal after it stops, and the default SIGTERM action would orphan Dagster.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if dagster_port is None:
            server.run([listener])
            return
        with _run_dagster(Project.open(site.root), dagster_port, url) as dagster:
            Thread(target=_stop_server_on_exit, args=(dagster, server), daemon=True).start()
            server.run([listener])
            raise UsageError(
                f"Dagster ended with code {dagster.returncode}; --no-dagster serves the workspace alone"
            )


def _stop_server_on_exit(dagster: subprocess.Popen[bytes], server: uvicorn.Server) -> None:
    dagster.wait()
    server.should_exit = True


@contextmanager
def _run_dagster(project: Project, port: int, workspace_url: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run Dagster for the duration of the context, always on loopback because it has no authentication."""
    command = [sys.executable, "-P", "-m", "dagster", "dev", "-m", "replaygate.pipelines.definitions"]
    url_variables = {URL_VARIABLE: workspace_url, UI_VARIABLE: f"http://127.0.0.1:{port}"}
    environment = url_variables | dict(os.environ) | build_dagster_environment(project)
    # Dagster imports from its working directory and reads a .env there; the project's belong to the agent.
    process = subprocess.Popen(
        [*command, "-h", "127.0.0.1", "-p", str(port)],
        cwd=environment["DAGSTER_HOME"],
        env=environment,
        stdout=2,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
