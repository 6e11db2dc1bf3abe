"""Pages that list and compare builds, and show reports."""

from collections import defaultdict
from pathlib import Path

from starlette.responses import Response

from replaygate.errors import UsageError
from replaygate.gate.report_index import find_report, find_report_run, list_stored_runs
from replaygate.gate.report_store import load_report, open_run_log
from replaygate.inputs.builds.environments import read_current_build_id
from replaygate.inputs.builds.registry import list_build_ids, read_build_record
from replaygate.reports.html.page import build_report_context
from replaygate.reports.urls import build_page_path
from replaygate.store.concurrency import map_concurrently
from replaygate.web.request import WorkspaceRequest, create_route, get_or_404, redirect_to
from replaygate.workflows.api import Gate


def list_reports(request: WorkspaceRequest) -> Response:
    return request.render_page(
        "reports.html", runs=request.select_page(list_stored_runs(request.project.store))
    )


def show_report(request: WorkspaceRequest) -> Response:
    store = request.project.store
    report = load_report(store, get_or_404(lambda: find_report(store, request.id)))
    cases = tuple(request.http_request.query_params.getlist("case"))
    return request.render_page(
        "report.html", **build_report_context(report, request.project, cases, served=True)
    )


def list_builds(request: WorkspaceRequest, problem: str | None = None) -> Response:
    store, environments = request.project.store, request.project.config.environments
    records = filter(
        None, map_concurrently(lambda build_id: read_build_record(store, build_id), list_build_ids(store))
    )
    current = defaultdict(list)
    for name in environments:
        current[read_current_build_id(store, name)].append(name)
    builds = sorted(records, key=lambda record: record.at, reverse=True)
    page = request.select_page(builds)
    last_runs = map_concurrently(lambda record: open_run_log(store, record.id).read_last(), page.items)
    return request.render_page(
        "builds.html",
        problem=problem,
        choices=builds,
        builds=page,
        current=current,
        environments=environments,
        latest={run.spec.candidate: run for run in last_runs if run},
    )


def compare_builds(request: WorkspaceRequest) -> Response:
    try:
        report = Gate(request.site.root).run(
            baseline=request.get_form_field("baseline") or None,
            candidate=request.get_form_field("candidate") or ".",
            env=request.get_form_field("env") or None,
            suite=_resolve_suite_path(request.project.root, request.get_form_field("suite")),
        )
    except UsageError as error:
        return list_builds(request, str(error))
    run = find_report_run(request.project.store, report)
    return redirect_to(build_page_path("reports", run.report if run else report.candidate))


def _resolve_suite_path(root: Path, name: str) -> Path | None:
    if not name:
        return None
    if "\0" in name or not (root / name).resolve().is_relative_to(root):
        raise UsageError(f"the suite {name} is outside the project; give a path such as suites/extra.json")
    return root / name


ROUTES = [
    create_route("GET", "/reports", list_reports),
    create_route("GET", "/reports/{id}", show_report),
    create_route("GET", "/builds", list_builds),
    create_route("POST", "/builds", compare_builds),
]
