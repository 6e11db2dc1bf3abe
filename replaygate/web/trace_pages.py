"""Pages that show traces and failure clusters, and create a guard from either."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from replaygate.errors import UsageError
from replaygate.model.case import Expect, OutputExpectation
from replaygate.model.trace import Trace
from replaygate.reports.urls import build_page_path
from replaygate.web.request import WorkspaceRequest, create_route, get_or_404
from replaygate.web.tool_form import build_form_context, parse_tool_form
from replaygate.workflows.guards.clusters import find_failure_clusters, promote_cluster
from replaygate.workflows.guards.contracts import suggest_contract
from replaygate.workflows.guards.create import create_guard


def _parse_conditions(request: WorkspaceRequest) -> list[str]:
    return list(filter(None, request.get_query_param("where").split(" and ")))


def list_traces(request: WorkspaceRequest) -> Response:
    library, conditions = request.library, _parse_conditions(request)
    try:
        matching = library.iter_matching(where=conditions) if conditions else library.list_entries()
        ids, problem = [entry.id for entry in matching], None
    except UsageError as error:
        ids, problem = [], str(error)
    paged = request.select_page(ids[::-1])
    traces = library.select_traces(paged.items) if ids else []
    return request.render_page("traces.html", problem=problem, paged=paged, traces=traces)


def show_trace(request: WorkspaceRequest, problem: str | None = None) -> Response:
    trace = get_or_404(lambda: request.library.get_trace(request.id))
    return request.render_page("trace.html", problem=problem, **_build_guard_form_context(request, trace))


def create_trace_guard(request: WorkspaceRequest) -> Response:
    try:
        from_turn, to_turn = (
            _parse_turn_number(request.get_form_field(name)) for name in ("from_turn", "to_turn")
        )
        saved = create_guard(
            request.project,
            request.id,
            _parse_contract(request),
            from_turn=from_turn,
            to_turn=to_turn,
            **_parse_guard_options(request),
        )
    except UsageError as error:
        return show_trace(request, str(error))
    return request.redirect_with_notice(saved.message, build_page_path("cases", saved.id))


def list_clusters(request: WorkspaceRequest) -> Response:
    try:
        clusters, problem = find_failure_clusters(request.project, _parse_conditions(request)), None
    except UsageError as error:
        clusters, problem = [], str(error)
    return request.render_page("clusters.html", problem=problem, clusters=request.select_page(clusters))


def show_cluster(request: WorkspaceRequest, problem: str | None = None) -> Response:
    clusters = find_failure_clusters(request.project, _parse_conditions(request))
    if not (cluster := next((candidate for candidate in clusters if candidate.id == request.id), None)):
        raise HTTPException(404, f"there is no cluster {request.id}; Clusters lists those of today's traces")
    paged = request.select_page(cluster.traces)
    traces = request.library.select_traces(paged.items)
    form = _build_guard_form_context(request, traces[0])
    return request.render_page(
        "cluster.html", problem=problem, cluster=cluster, paged=paged, traces=traces, **form
    )


def create_cluster_guard(request: WorkspaceRequest) -> Response:
    try:
        conditions = _parse_conditions(request)
        saved = promote_cluster(
            request.project,
            request.id,
            _parse_contract(request),
            where=conditions,
            **_parse_guard_options(request),
        )
    except UsageError as error:
        return show_cluster(request, str(error))
    return request.redirect_with_notice(saved.message, build_page_path("cases", saved.id))


def _build_guard_form_context(request: WorkspaceRequest, trace: Trace) -> dict[str, Any]:
    config = request.project.config
    suggested = suggest_contract(trace, config)
    return {
        "trace": trace,
        "rules": config.build_tool_rules(),
        "suggested": suggested is not None,
        "environments": config.environments,
        "tools": build_form_context(request.form, suggested.tools if suggested else None, trace),
    }


def _parse_contract(request: WorkspaceRequest) -> Expect:
    contains, not_contains = (
        [line for line in request.get_form_field(name).splitlines() if line.strip()]
        for name in ("contains", "not_contains")
    )
    output, tools = (
        OutputExpectation(contains=contains, not_contains=not_contains),
        parse_tool_form(request.form),
    )
    return Expect(output=output or None, tools=tools, no_error=not (output or tools))


def _parse_guard_options(request: WorkspaceRequest) -> dict[str, Any]:
    return {name: request.get_form_field(name) or None for name in ("case_id", "environment")}


def _parse_turn_number(text: str) -> int | None:
    if text and not (text.isdecimal() and len(text) < 9 and int(text)):
        raise UsageError(f"a turn is a number from 1, not {text!r}")
    return int(text) if text else None


ROUTES = [
    create_route("GET", "/traces", list_traces),
    create_route("GET", "/traces/{id:path}", show_trace),
    create_route("POST", "/traces/{id:path}", create_trace_guard),
    create_route("GET", "/clusters", list_clusters),
    create_route("GET", "/clusters/{id}", show_cluster),
    create_route("POST", "/clusters/{id}", create_cluster_guard),
]
