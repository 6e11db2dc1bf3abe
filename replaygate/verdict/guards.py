"""The `incident_guards` stage: each guard's outcome, and whether the candidate carries it forward."""

from collections.abc import Iterator

import msgspec
import polars as pl

from replaygate.corpus.merge import CorpusEntry
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding, GuardResult
from replaygate.verdict.tables import build_frame

GUARDS_SCHEMA = pl.Schema(
    {
        "case_id": pl.String,
        "scenario": pl.String,
        "carried_forward": pl.Boolean,
        "outcome": pl.String,
        "trace_id": pl.String,
        "observation": pl.String,
        "environment": pl.String,
        "at": pl.String,
        "coordinates": pl.String,
        "required": pl.Boolean,
        "pending": pl.String,
        "status": pl.String,
        "demoted": pl.String,
    }
)


def build_guard_frame(entries: list[CorpusEntry], deltas: pl.DataFrame) -> pl.DataFrame:
    """Return one row per guard.

    `entries` is the entire corpus: a guard must be carried forward even if this run did not select it.
    """
    guards = deltas.filter(pl.col("kind") == "guard").select(
        "case_id", "candidate_outcome", "required", "waived"
    )
    results_by_id = {case_id: rest for case_id, *rest in guards.iter_rows()}
    rows = []
    for entry in entries:
        case = entry.loaded.case
        if case.kind != "guard":
            continue
        outcome, required, waived = results_by_id.get(entry.id, (None, False, False))
        released = waived and entry.pending is not None and entry.pending.action != "quarantine"
        rows.append(
            {
                "case_id": entry.id,
                "scenario": entry.loaded.scenario,
                "carried_forward": released or not entry.missing_guard,
                "outcome": outcome,
                "trace_id": case.source and case.source.trace_id,
                "observation": case.source and case.source.observation,
                "environment": case.environment,
                "at": case.at,
                "coordinates": msgspec.json.encode(entry.loaded.coordinates).decode(),
                "required": required,
                "pending": entry.pending.action if entry.pending and not waived else None,
                "status": case.status,
                "demoted": entry.loaded.demoted,
            }
        )
    return build_frame(rows, GUARDS_SCHEMA)


def build_guard_results(guards: pl.DataFrame) -> list[GuardResult]:
    rows = guards.iter_rows(named=True)
    return [
        msgspec.convert(row | {"coordinates": msgspec.json.decode(row["coordinates"])}, GuardResult)
        for row in rows
    ]


def collect_guard_findings(guards: pl.DataFrame) -> Iterator[Finding]:
    rows = guards.select("case_id", "carried_forward", "pending", "demoted").iter_rows()
    for case_id, carried_forward, pending, demoted in rows:
        if demoted:
            message = f"it is a draft, since {demoted}; see `replaygate case show CASE`"
            yield Finding(FindingCode.GUARD_NOT_REPRODUCED, "warn", message, case_id)
        if not carried_forward:
            message = "the candidate lacks this guard as it was, so the next comparison would lose it"
            message += "; `replaygate case restore` brings it back"
            yield Finding(FindingCode.REQUIRED_INCIDENT_GUARD_NOT_CARRIED_FORWARD, "block", message, case_id)
        if pending:
            message = f"the decision to {pending} this guard counts only once it is in the baseline"
            yield Finding(FindingCode.DECISION_PENDING, "warn", message, case_id)
