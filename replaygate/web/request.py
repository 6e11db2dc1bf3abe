"""Authorize, parse and handle a request off the event loop. Every route is made by `create_route`."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from replaygate.errors import StoreError, UsageError
from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.reports.html.environment import CONTENT_SECURITY_POLICY, get_template_environment
from replaygate.reports.urls import build_page_path
from replaygate.web.auth import AccessPolicy

T = TypeVar("T")

MAX_BODY_BYTES = 2**20
PAGE_SIZE = 50

_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Site:
    root: Path
    access: AccessPolicy
    dagster_url: str | None
    notices: dict[str, str] = field(default_factory=dict)


@dataclass
class Page[T]:
    items: Sequence[T]
    start: int
    total: int
    previous: str | None
    next: str | None


@dataclass
class WorkspaceRequest:
    """One HTTP request, with access to its project, form fields and response helpers."""

    site: Site
    http_request: Request
    body: bytes = b""

    @cached_property
    def project(self) -> Project:
        """The project, opened per request because users edit its files while the workspace runs."""
        return Project.open(self.site.root)

    @cached_property
    def library(self) -> TraceRepository:
        return TraceRepository(self.project.store, self.project.redactor)

    @property
    def id(self) -> str:
        return str(self.http_request.path_params["id"])

    @property
    def is_api(self) -> bool:
        return self.http_request.url.path.startswith("/api/")

    @cached_property
    def form(self) -> dict[str, str]:
        fields = parse_qsl(self.body.decode(errors="replace"), keep_blank_values=True)
        return {name: value.replace("\r\n", "\n") for name, value in fields}

    def get_form_field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def get_query_param(self, name: str) -> str:
        return self.http_request.query_params.get(name, "").strip()

    def decode_json(self, record_type: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=record_type)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UsageError(f"the request's JSON is not as expected: {error}") from None

    def select_page(self, items: Sequence[T]) -> Page[T]:
        requested_start = self.get_query_param("start")
        start = min(int(requested_start[:9]) if requested_start.isdecimal() else 0, max(len(items) - 1, 0))
        end = start + PAGE_SIZE

        def build_link(offset: int) -> str:
            return "?" + urlencode({**self.http_request.query_params, "start": offset})

        previous = build_link(max(start - PAGE_SIZE, 0)) if start else None
        return Page(items[start:end], start, len(items), previous, build_link(end) if items[end:] else None)

    def render_page(self, template: str, status: int | None = None, **values: Any) -> Response:
        """Render `template`. A `problem` in `values` is displayed first, and the status defaults to 400."""
        common = {
            "token": self.site.access.token,
            "dagster_url": self.site.dagster_url,
            "section": self.http_request.url.path.split("/")[1],
            "path": build_page_path,
            "query": self.get_query_param,
            "form": self.form,
            "problem": None,
            "notice": self.site.notices.pop(self.get_query_param("notice"), None),
        }
        html = get_template_environment("replaygate.web").get_template(template).render(common | values)
        return HTMLResponse(html, status or (400 if values.get("problem") else 200))

    def redirect_with_notice(self, message: str, path: str) -> Response:
        """Redirect to `path`, which shows `message` once.

        The message is stored on the server, so that a crafted link cannot forge one.
        """
        key = secrets.token_hex(4)
        self.site.notices[key] = message
        return redirect_to(f"{path}?notice={key}")


def create_json_response(document: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, media_type="application/json")


def redirect_to(path: str) -> Response:
    return RedirectResponse(path, 303)


def create_route(method: str, path: str, handler: Callable[[WorkspaceRequest], Response]) -> Route:
    async def handle_request(request: Request) -> Response:
        workspace_request = WorkspaceRequest(request.app.state.site, request)
        try:
            workspace_request.site.access.authorize_read(request.headers)
            if method == "POST":
                workspace_request.body = await _read_body(request)
                workspace_request.site.access.authorize_write(
                    request.headers, workspace_request.get_form_field("token")
                )
        except HTTPException as error:
            # The response is JSON, because an HTML page contains the token.
            response = create_json_response({"error": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
        else:
            response = await run_in_threadpool(_call_handler, handler, workspace_request)
        response.headers.update(_HEADERS)
        return response

    return Route(path, handle_request, methods=[method])


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the request body must be at most {MAX_BODY_BYTES:,} bytes")
    return bytes(body)


def _call_handler(
    handler: Callable[[WorkspaceRequest], Response], workspace_request: WorkspaceRequest
) -> Response:
    try:
        return handler(workspace_request)
    except HTTPException as error:
        message, status = error.detail, error.status_code
    except (StoreError, OSError) as error:
        message, status = str(error), 500
    except UsageError as error:
        message, status = str(error), 400
    if workspace_request.is_api:
        return create_json_response({"error": message}, status)
    return workspace_request.render_page("layout.html", status, problem=message)


def get_or_404[T](lookup: Callable[[], T]) -> T:
    """Return the result of `lookup`, converting a `UsageError` other than `StoreError` to HTTP 404."""
    try:
        return lookup()
    except StoreError:
        raise
    except UsageError as error:
        raise HTTPException(404, str(error)) from None
