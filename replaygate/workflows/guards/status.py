"""Report a case's status as independent fields; no single flag means that it is protected."""

from datetime import UTC, datetime
from itertools import islice
from typing import Literal

import msgspec

from replaygate.corpus.artifacts import compute_artifact_id
from replaygate.corpus.decisions import load_decisions
from replaygate.gate.report_index import iter_gate_runs
from replaygate.gate.report_store import load_report
from replaygate.grading.factory import create_grader
from replaygate.grading.offline import explain_not_reproduced, get_source_trace, grade_offline
from replaygate.inputs.project import Project
from replaygate.model.artifact import Receipt, Version
from replaygate.model.case import Case, Decision
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.report import Verdict
from replaygate.model.trial import Failure, Outcome
from replaygate.store.store import Store
from replaygate.workflows.guards.artifacts import is_artifact_deleted, open_version_log
from replaygate.workflows.guards.contracts import describe_contract
from replaygate.workflows.guards.receipts import open_receipt_log
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.runs import MAX_LISTED_GATE_RUNS

BRANCH_PROTECTION = (
    "unknown: replaygate cannot see the repository's settings, and only they can make its check mandatory"
)

Gating = Literal["required", "tracked", "draft", "quarantined", "retired"]


class GateResult(msgspec.Struct):
    report: str
    at: datetime
    verdict: Verdict
    outcome: Outcome | None
    exploratory: bool
    current: bool
    """Whether the gate ran the current version of the case."""


class CaseStatus(msgspec.Struct, kw_only=True):
    id: str
    path: str
    case: Case
    """The case with its effective status, which may be `draft` although the file does not say so."""
    file_version: str
    """For `edit_expectations`."""
    contract: list[str]
    artifact: str
    version: int | None
    """None if the current version of the case is not stored."""
    versions: list[Version]
    deleted: list[str]
    """The versions' artifacts that were deleted."""
    needs_recapture: bool
    reproduced: bool
    """Whether the source is known to fail the contract; if not, `not_reproduced` says why."""
    not_reproduced: str | None
    source_failures: list[Failure]
    """Excludes failures that need a judge or the build's context to detect."""
    verified: Receipt | None
    verification: Literal["none", "current", "out of date"]
    gating: Gating
    """According to the working tree. A decision about a guard applies only once it is in the baseline."""
    decision: Decision | None
    last_gate: GateResult | None
    branch_protection: str = BRANCH_PROTECTION
    receipts: list[Receipt]
    """Latest first."""


class CaseListing(msgspec.Struct):
    id: str
    kind: str
    gating: Gating
    path: str
    trace_id: str | None


def list_cases(project: Project) -> list[CaseListing]:
    repository = CaseRepository(project)
    decisions = load_decisions(repository.build)
    return [
        CaseListing(
            loaded.id,
            loaded.case.kind,
            _resolve_gating(loaded, decisions)[0],
            loaded.path,
            loaded.case.source.trace_id if loaded.case.source else None,
        )
        for loaded in repository.cases
    ]


def get_case_status(repository: CaseRepository, case_id: str) -> CaseStatus:
    """Return the status of `case_id`, without writing anything or calling a judge."""
    store, loaded = repository.project.store, repository.attach_source(repository.get_case(case_id))
    grader, source = create_grader(repository.config), get_source_trace(loaded)
    artifact, history = (
        compute_artifact_id(loaded, repository.config),
        open_version_log(store, case_id).read_all(),
    )
    has_source = loaded.case.source or loaded.case.recording
    unverified_reason = explain_not_reproduced(grader, loaded) if has_source else "it has no source trace"
    graded = open_receipt_log(store, case_id).read_all()[::-1]
    verified = _find_verifying_receipt(graded, artifact)
    gating, decision = _resolve_gating(loaded, load_decisions(repository.build))
    return CaseStatus(
        id=loaded.id,
        path=loaded.path,
        case=loaded.case,
        file_version=repository.get_file_version(loaded),
        contract=describe_contract(loaded.case.expect),
        artifact=artifact,
        version=next((version.number for version in reversed(history) if version.artifact == artifact), None),
        versions=history,
        deleted=[version.artifact for version in history if is_artifact_deleted(store, version.artifact)],
        needs_recapture=repository.needs_recapture(loaded),
        reproduced=unverified_reason is None,
        not_reproduced=unverified_reason,
        source_failures=grade_offline(grader, loaded, source).failures if source else [],
        verified=verified,
        verification="none"
        if not verified
        else "current"
        if verified.artifact == artifact
        else "out of date",
        gating=gating,
        decision=decision,
        last_gate=_find_last_gate_result(store, loaded.id, artifact),
        receipts=graded,
    )


def _find_verifying_receipt(sorted_receipts: list[Receipt], artifact: str) -> Receipt | None:
    passes = [receipt for receipt in sorted_receipts if receipt.verifies]
    return next(
        (receipt for receipt in passes if receipt.artifact == artifact), passes[0] if passes else None
    )


def _resolve_gating(loaded: LoadedCase, decisions: list[Decision]) -> tuple[Gating, Decision | None]:
    applicable, today = (
        [decision for decision in decisions if decision.old == loaded.scenario],
        datetime.now(UTC).date(),
    )
    if retirement := next((decision for decision in applicable if decision.action == "retire"), None):
        return "retired", retirement
    if quarantine := next(
        (decision for decision in applicable if decision.until and decision.until >= today), None
    ):
        return "quarantined", quarantine
    return (
        "draft" if loaded.case.status == "draft" else "required" if loaded.case.required else "tracked",
        None,
    )


def _find_last_gate_result(store: Store, case_id: str, artifact: str) -> GateResult | None:
    for run in islice(iter_gate_runs(store), MAX_LISTED_GATE_RUNS):
        results = load_report(store, run.report).results
        matching = [result for result in results if result.artifact == artifact or result.case_id == case_id]
        if result := max(matching, key=lambda result: result.artifact == artifact, default=None):
            outcome = result.candidate.outcome if result.candidate else None
            current = result.artifact == artifact
            return GateResult(run.report, run.at, run.verdict, outcome, run.spec.exploratory, current)
    return None
