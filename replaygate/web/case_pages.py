"""The case list, and the case page that leads from an incident to a verified fix."""

import shlex
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response

from replaygate.corpus.artifacts import ARTIFACT_NOTICE
from replaygate.errors import UsageError
from replaygate.grading.offline import get_source_trace
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Trace
from replaygate.reports.html.runs import build_side_by_side
from replaygate.reports.judges import format_judge_response
from replaygate.reports.urls import build_page_path
from replaygate.web.request import WorkspaceRequest, create_route, get_or_404, redirect_to
from replaygate.web.served_calls import count_served_calls
from replaygate.web.tool_form import build_form_context, parse_tool_form
from replaygate.workflows.guards.edit import FileChangedError, confirm_case, edit_expectations, recapture_case
from replaygate.workflows.guards.receipts import MODE_LIMITS, grade_run, list_runs
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.runs import find_run
from replaygate.workflows.guards.status import get_case_status, list_cases

_KINDS = ("guard", "failure", "win")


def show_cases(request: WorkspaceRequest) -> Response:
    terms = request.get_query_param("words").lower().split()
    cases = [
        case
        for case in list_cases(request.project)
        if all(term in f"{case.id} {case.kind} {case.gating} {case.trace_id or ''}".lower() for term in terms)
    ]
    cases.sort(key=lambda case: _KINDS.index(case.kind))
    return request.render_page("cases.html", cases=request.select_page(cases))


def show_case(request: WorkspaceRequest, error: UsageError | None = None) -> Response:
    repository = CaseRepository(request.project)
    stored_case = get_or_404(lambda: repository.get_case(request.id))
    loaded, status = repository.attach_source(stored_case), get_case_status(repository, stored_case.id)
    source, has_conflict = get_source_trace(loaded), isinstance(error, FileChangedError)
    receipts_by_number = {str(number): receipt for number, receipt in enumerate(reversed(status.receipts), 1)}
    receipt = receipts_by_number.get(request.get_query_param("receipt") or str(len(receipts_by_number)))
    return request.render_page(
        "case_page.html",
        409 if has_conflict else None,
        problem=error and str(error),
        case=status,
        source=source,
        rules=repository.config.build_tool_rules(),
        tools=build_form_context(request.form, status.case.expect.tools, source),
        file_version=(not has_conflict and request.get_form_field("file_version")) or status.file_version,
        reproduce=shlex.join(["replaygate", "run", f"--case={stored_case.id}"]),
        served=count_served_calls(stored_case, repository.config.build_tool_rules()),
        limits=[MODE_LIMITS["hermetic"], ARTIFACT_NOTICE],
        runs=request.select_page(list_runs(repository, stored_case.id)),
        receipt=receipt,
        format_judge_response=format_judge_response,
        **_build_comparison_context(repository, loaded, source, receipt.run_id if receipt else None),
    )


def _build_comparison_context(
    repository: CaseRepository, loaded: LoadedCase, source: Trace | None, run_id: str | None
) -> dict[str, Any]:
    context: dict[str, Any] = {"compared": None, "chosen": None, "run_error": None}
    if run_id is None:
        return context
    try:
        run = find_run(repository, loaded, run_id).trace
    except UsageError as error:  # A receipt outlives its run.
        return context | {"run_error": str(error)}
    compared = source and build_side_by_side(
        source, run, repository.config.build_tool_rules(), ("Original run", "Chosen run")
    )
    return context | {"compared": compared, "chosen": run}


def _save_expectations(request: WorkspaceRequest, redirect_path: str) -> Response:
    expect = replace(
        CaseRepository(request.project).get_case(request.id).case.expect, tools=parse_tool_form(request.form)
    )
    return request.redirect_with_notice(
        edit_expectations(
            request.project, request.id, expect, request.get_form_field("file_version")
        ).message,
        redirect_path,
    )


def _grade_selected_run(request: WorkspaceRequest, redirect_path: str) -> Response:
    grade_run(request.project, request.id, request.get_form_field("run"))
    return redirect_to(f"{redirect_path}#compare")


def _confirm_case(request: WorkspaceRequest, redirect_path: str) -> Response:
    return request.redirect_with_notice(confirm_case(request.project, request.id).message, redirect_path)


def _recapture_case(request: WorkspaceRequest, redirect_path: str) -> Response:
    return request.redirect_with_notice(
        recapture_case(request.project, request.id, request.get_form_field("trace") or None).message,
        redirect_path,
    )


_ACTIONS: dict[str, Callable[[WorkspaceRequest, str], Response]] = {
    "save": _save_expectations,
    "grade": _grade_selected_run,
    "confirm": _confirm_case,
    "recapture": _recapture_case,
}


def handle_case_action(request: WorkspaceRequest) -> Response:
    """Run the form's action. On a `UsageError`, render the page again with the submitted values."""
    if not (action := _ACTIONS.get(request.get_form_field("action"))):
        raise UsageError(f"the form's action must be one of {', '.join(_ACTIONS)}")
    try:
        return action(request, build_page_path("cases", request.id))
    except UsageError as error:
        return show_case(request, error)


ROUTES = [
    create_route("GET", "/cases", show_cases),
    create_route("GET", "/cases/{id:path}", show_case),
    create_route("POST", "/cases/{id:path}", handle_case_action),
]
