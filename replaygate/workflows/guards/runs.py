"""Find the stored traces and gate trials that share a case's agent and input."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from replaygate.errors import UsageError
from replaygate.gate.report_index import iter_gate_runs
from replaygate.gate.report_store import StoredRun, load_report
from replaygate.grading.offline import count_started_turns, truncate_turns
from replaygate.inputs.traces.repository import IndexEntry
from replaygate.model.artifact import Mode
from replaygate.model.digest import compute_digest, shorten_id
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Trace
from replaygate.model.trial import NO_JUDGE, NO_SCORES, TrialAbort
from replaygate.sdk.skip_reasons import NOT_REPLAYABLE
from replaygate.store.store import Store
from replaygate.workflows.guards.repository import CaseRepository

GATE_RUN_PREFIX = "gate:"
# Listing a gate run loads a report and a table. An older run can still be selected by id.
MAX_LISTED_GATE_RUNS = 20


class CaseRun(NamedTuple):
    id: str
    """A trace's id, or `gate:` and a report's id."""
    trace: Trace
    """Excludes a final user turn that the agent never started."""
    abort: TrialAbort | None
    mode: Mode
    at: datetime
    location: str
    """The environment or build in which it ran."""
    observation: str


def get_trace_timestamp(entry: IndexEntry) -> datetime:
    at = entry.at or entry.imported_at
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def find_case_traces(repository: CaseRepository, loaded: LoadedCase) -> list[IndexEntry]:
    """Return the index entries of the traces with the agent and input of `loaded`, latest first."""
    input_digest = compute_digest(loaded.case.input) if loaded.turns else None
    shared = [entry for entry in repository.traces.list_entries() if entry.input_digest == input_digest]
    return sorted((entry for entry in shared if matches_agent(loaded, entry.agent)), key=get_trace_timestamp)[
        ::-1
    ]


def matches_agent(loaded: LoadedCase, agent: str | None) -> bool:
    """Return whether `agent` is the case's agent. Many logs name none, which matches any agent."""
    source_agent = loaded.case.source and loaded.case.source.agent
    return not source_agent or not agent or source_agent == agent


def check_trace_matches_case(loaded: LoadedCase, trace: Trace) -> None:
    if not matches_agent(loaded, trace.agent):
        problem = f"is of another agent, {trace.agent}"
    elif not loaded.turns or compute_digest(trace.input) != compute_digest(loaded.case.input):
        problem = "has another input"
    else:
        return
    raise UsageError(f"trace {trace.id} {problem}; `replaygate case runs {loaded.id}` lists those that fit")


def load_case_runs(repository: CaseRepository, loaded: LoadedCase) -> list[CaseRun]:
    """Return the traces and recent gate trials that match `loaded`, latest first."""
    runs = [
        _build_trace_run(repository.traces.load_trace(entry), get_trace_timestamp(entry))
        for entry in find_case_traces(repository, loaded)
    ]
    for stored in islice(iter_gate_runs(repository.project.store), MAX_LISTED_GATE_RUNS):
        runs += _iter_gate_trial_runs(repository.project.store, stored, loaded)
    return sorted(runs, key=lambda run: run.at, reverse=True)


def find_run(repository: CaseRepository, loaded: LoadedCase, run_id: str) -> CaseRun:
    store = repository.project.store
    if run_id.startswith(GATE_RUN_PREFIX):
        for stored in iter_gate_runs(store):
            if GATE_RUN_PREFIX + shorten_id(stored.report) == run_id:
                for run in _iter_gate_trial_runs(store, stored, loaded):
                    return run
        raise UsageError(f"{run_id} is no run of {loaded.id}; see `replaygate case runs {loaded.id}`")
    trace = repository.traces.get_trace(run_id)
    check_trace_matches_case(loaded, trace)
    return _build_trace_run(
        trace,
        next(
            get_trace_timestamp(entry) for entry in repository.traces.list_entries() if entry.id == trace.id
        ),
    )


def _build_trace_run(trace: Trace, at: datetime) -> CaseRun:
    truncated, abort = truncate_turns(trace, count_started_turns(trace)), None
    if truncated.error is None and not truncated.turns[-1].answered:
        abort = TrialAbort(NOT_REPLAYABLE, "the trace ends before the agent answered")
    location = " ".join(filter(None, (trace.environment or "unknown environment", trace.agent_version)))
    return CaseRun(trace.id, truncated, abort, "recorded", at, location, trace.observation_digest)


def _iter_gate_trial_runs(store: Store, stored: StoredRun, loaded: LoadedCase) -> Iterator[CaseRun]:
    """Yield the candidate's worst trial of the case, if it had the same input."""
    import polars as pl

    from replaygate.verdict.tables import load_table

    if not (table := load_report(store, stored.report).tables.get("replays")):
        return
    trials = load_table(store, table).filter(pl.col("side") == "candidate")
    # Where the builds differ on a case, the first of these ids is the candidate's own definition.
    for name in (f"{loaded.id}@candidate", loaded.id):
        rows = trials.filter(pl.col("case_id") == name).sort("outcome")  # FAIL, INCOMPLETE, PASS
        for row in rows.head(1).iter_rows(named=True):
            trace = msgspec.json.decode(row["trace"], type=Trace | None)
            if trace and loaded.turns and compute_digest(trace.input) == compute_digest(loaded.case.input):
                abort = (
                    TrialAbort(row["skip"], row["detail"] or "")
                    if row["skip"] not in _NON_ABORT_SKIP_REASONS
                    else None
                )
                mode: Mode = "sampled" if row["sampled"] else "hermetic"
                location = f"gate, build {shorten_id(stored.spec.candidate)}"
                run_id = GATE_RUN_PREFIX + shorten_id(stored.report)
                yield CaseRun(run_id, trace, abort, mode, stored.at, location, trace.observation_digest)
                return


_NON_ABORT_SKIP_REASONS = (None, NO_JUDGE, NO_SCORES)
