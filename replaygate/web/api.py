"""The JSON API. Each response is the record that the command of the same name prints."""

from msgspec import Struct
from starlette.responses import Response

from replaygate.web.request import WorkspaceRequest, create_json_response, create_route, get_or_404
from replaygate.workflows.guards.edit import recapture_case
from replaygate.workflows.guards.receipts import grade_run, list_runs
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.status import get_case_status, list_cases


class GradeRequest(Struct, forbid_unknown_fields=True):
    run_id: str


class RecaptureRequest(Struct, forbid_unknown_fields=True):
    trace_id: str | None = None


def _open_repository_or_404(request: WorkspaceRequest) -> CaseRepository:
    repository = CaseRepository(request.project)
    get_or_404(lambda: repository.get_case(request.id))
    return repository


def _resolve_case_id(request: WorkspaceRequest) -> str:
    return _open_repository_or_404(request).get_case(request.id).id


def get_cases(request: WorkspaceRequest) -> Response:
    return create_json_response({"cases": list_cases(request.project)})


def get_case(request: WorkspaceRequest) -> Response:
    return create_json_response(get_case_status(_open_repository_or_404(request), request.id))


def get_runs(request: WorkspaceRequest) -> Response:
    return create_json_response({"runs": list_runs(_open_repository_or_404(request), request.id)})


def post_grade(request: WorkspaceRequest) -> Response:
    return create_json_response(
        grade_run(request.project, _resolve_case_id(request), request.decode_json(GradeRequest).run_id)
    )


def post_recapture(request: WorkspaceRequest) -> Response:
    return create_json_response(
        recapture_case(
            request.project, _resolve_case_id(request), request.decode_json(RecaptureRequest).trace_id
        )
    )


ROUTES = [
    create_route("GET", "/api/cases", get_cases),
    create_route("GET", "/api/cases/{id:path}/runs", get_runs),
    create_route("GET", "/api/cases/{id:path}", get_case),
    create_route("POST", "/api/cases/{id:path}/grade", post_grade),
    create_route("POST", "/api/cases/{id:path}/recapture", post_recapture),
]
