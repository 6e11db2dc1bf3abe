"""Grade a stored run against a case, and store the receipt."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from replaygate.corpus.case_ids import to_file_stem
from replaygate.errors import UsageError
from replaygate.grading.factory import create_grader
from replaygate.grading.offline import explain_not_reproduced
from replaygate.inputs.project import Project
from replaygate.model.artifact import Mode, Receipt
from replaygate.model.digest import compute_digest
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trial import NO_SCORES, Outcome, TrialAbort
from replaygate.sdk.redaction_rules import PLACEHOLDER
from replaygate.sdk.skip_reasons import NOT_REPLAYABLE
from replaygate.sdk.values import to_text
from replaygate.store.keys import LogKind
from replaygate.store.store import Log, Store
from replaygate.workflows.guards.artifacts import open_version_log, store_version
from replaygate.workflows.guards.contracts import describe_contract
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.runs import CaseRun, find_run, load_case_runs
from replaygate.workflows.guards.scores import check_baseline_scores, describe_score_checks
from replaygate.workflows.guards.trace_grader import grade_stored_trace

MODE_LIMITS: dict[Mode, str] = {
    "recorded": "This is one run, graded from its trace. It does not show that the agent always behaves so, "
    "which code ran, or that the outside world was as in the incident.",
    "hermetic": "Recordings and stubs answered every call. This shows what the code does with those replies, "
    "not what the model or the real tools would answer today.",
    "sampled": "This is one trial on a live model, with tools served from fixtures. Another may differ.",
}


class RunListing(msgspec.Struct):
    id: str
    at: datetime
    place: str
    mode: Mode
    is_source: bool
    """Whether the run is the source of any version of the case, and so cannot be graded."""
    verdict: Outcome | None
    """The outcome of its latest grading, which was against `version`."""
    version: int | None


def open_receipt_log(store: Store, case_id: str) -> Log[Receipt]:
    return Log(store, LogKind.RECEIPTS.build_name(to_file_stem(case_id)), Receipt)


def list_runs(repository: CaseRepository, case_id: str) -> list[RunListing]:
    """Return the stored runs that share a case's agent and input, latest first."""
    store, loaded = repository.project.store, repository.get_case(case_id)
    sources = _collect_source_digests(store, loaded)
    last = {
        receipt.run_id: (receipt.verdict, receipt.version)
        for receipt in open_receipt_log(store, case_id).read_all()
    }
    return [
        RunListing(
            run.id,
            run.at,
            run.location,
            run.mode,
            run.observation in sources,
            *last.get(run.id, (None, None)),
        )
        for run in load_case_runs(repository, loaded)
    ]


def grade_run(project: Project, case_id: str, run_id: str) -> Receipt:
    repository = CaseRepository(project)
    loaded = repository.attach_source(repository.get_case(case_id))
    case, run = loaded.case, find_run(repository, loaded, run_id)
    if run.observation in _collect_source_digests(project.store, loaded):
        raise UsageError(
            f"{run.id} is the source of {case_id}, or a copy of it, and can never verify it; "
            f"choose another from `replaygate case runs {case_id}`"
        )
    grade, judge_responses = grade_stored_trace(
        project, repository.build, loaded, run.trace, run.abort or _check_turn_count(loaded, run)
    )
    if case.baseline_scores and not run.abort:
        check_baseline_scores(project, repository.build, loaded, run.trace, grade)
    elif not (case.expect.has_agent_checks or case.expect.context or case.has_reference):
        grade.mark_incomplete(NO_SCORES, "the case has no `baseline_scores` to hold the run's scores to")
    if _can_mask_forbidden_phrase(loaded, run):
        grade.mark_incomplete(NOT_REPLAYABLE, "part of an answer is redacted, and may be a forbidden phrase")
    unverified_reason = (
        explain_not_reproduced(create_grader(repository.config), loaded)
        if case.kind != "win"
        else "it is a win"
    )
    version = store_version(project.store, loaded, repository.config, "file")
    receipt = Receipt(
        case_id=loaded.id,
        run_id=run.id,
        verdict=grade.outcome,
        verifies=grade.outcome == "PASS" and unverified_reason is None,
        version=version.number,
        artifact=version.artifact,
        mode=run.mode,
        checks=[*describe_contract(case.expect), *describe_score_checks(case)],
        failures=grade.failures,
        unknown=grade.detail,
        judges=judge_responses,
        limits=list(_describe_limitations(loaded, run, unverified_reason)),
        at=datetime.now(UTC),
    )
    open_receipt_log(project.store, loaded.id).append(receipt)
    return receipt


def _collect_source_digests(store: Store, loaded: LoadedCase) -> set[str | None]:
    """Return the observation digests of the case's sources.

    Digests identify a source even if it is imported again under another id.
    """
    return {
        loaded.case.source.observation if loaded.case.source else None,
        loaded.recording.trace.observation_digest if loaded.recording else None,
        *(version.observation for version in open_version_log(store, loaded.id).read_all()),
    }


def _check_turn_count(loaded: LoadedCase, run: CaseRun) -> TrialAbort | None:
    """Return a skip reason if `run` ended before the incident's turn, where it would pass untested."""
    inputs = [turn.input for turn in run.trace.turns]
    is_prefix = len(inputs) < len(loaded.turns) and compute_digest(inputs) == compute_digest(
        loaded.turns[: len(inputs)]
    )
    if is_prefix or len(inputs) < loaded.case.expect.from_turn:
        return TrialAbort(
            NOT_REPLAYABLE, f"the run has {len(inputs)} of the case's {len(loaded.turns)} turns"
        )
    return None


def _can_mask_forbidden_phrase(loaded: LoadedCase, run: CaseRun) -> bool:
    output = loaded.case.expect.output
    answers = (to_text(turn.output) for turn in run.trace.turns)
    return bool(output and output.not_contains) and any(re.search(PLACEHOLDER, answer) for answer in answers)


def _describe_limitations(loaded: LoadedCase, run: CaseRun, unverified_reason: str | None) -> Iterator[str]:
    yield MODE_LIMITS[run.mode]
    yield "Only the listed checks were made, on the stored trace, in which secrets are redacted."
    if compute_digest([turn.input for turn in run.trace.turns]) != compute_digest(loaded.turns):
        yield "The user's later turns differ from the case's, so the run may not have met the same situation."
    if unverified_reason:
        yield f"A pass shows no fix, since {unverified_reason}."
