"""Build each case's result for the report, including its first divergence."""

from typing import Any

import msgspec
import polars as pl

from replaygate.corpus.artifacts import encode_entry_artifact
from replaygate.corpus.merge import CorpusEntry
from replaygate.grading.diff.alignment import find_first_divergence
from replaygate.model.digest import digest_bytes
from replaygate.model.report import CaseResult, TrialCounts
from replaygate.model.trace import Trace
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.skip_reasons import STALE

_COLUMNS = (
    "case_id", "kind", "status", "reason", "trace_id", "effects_changed", "required", "skip",
    "baseline_outcome", "baseline_passed", "baseline_trials",
    "candidate_outcome", "candidate_passed", "candidate_trials",
)  # fmt: skip

_decode_trace = msgspec.json.Decoder(Trace | None).decode


def build_case_results(
    entries: list[CorpusEntry], replays: pl.DataFrame, deltas: pl.DataFrame, rules: ToolRules
) -> list[CaseResult]:
    scored = deltas.filter(pl.col("deltas").list.len() > 0).select("case_id", "deltas")
    score_deltas = {
        case_id: {score["name"]: score["value"] for score in values} for case_id, values in scored.iter_rows()
    }
    divergences = _find_divergences(entries, replays, deltas, rules)
    artifacts = {entry.id: digest_bytes(encode_entry_artifact(entry)) for entry in entries}
    rows = deltas.select(_COLUMNS).iter_rows()
    return [
        CaseResult(
            case_id, kind, status, reason, score_deltas.get(case_id, {}),
            TrialCounts(*counts[:3]) if counts[0] else None,
            TrialCounts(*counts[3:]) if counts[3] else None,
            trace_id, effects_changed, divergences.get(case_id), required, skip,
            artifact=artifacts.get(case_id),
        )
        for case_id, kind, status, reason, trace_id, effects_changed, required, skip, *counts in rows
    ]  # fmt: skip


def select_reference_trace(entry: CorpusEntry, baseline: Trace | None) -> Trace | None:
    """Return the trace to compare a run with: a win's recording, else `baseline`, else the recording."""
    recording = entry.loaded.recording.trace if entry.loaded.recording else None
    return recording if entry.loaded.case.has_reference else baseline or recording


def _find_divergences(
    entries: list[CorpusEntry], replays: pl.DataFrame, deltas: pl.DataFrame, rules: ToolRules
) -> dict[str, dict[str, Any]]:
    changed = deltas.filter((pl.col("status") != "unchanged") | (pl.col("candidate_outcome") == "FAIL"))
    if changed.is_empty():
        return {}
    first_attempts = replays.filter(pl.col("attempt") == 0).join(changed, on="case_id", how="semi")
    traces = {
        (case_id, side): trace
        for case_id, side, trace in first_attempts.select("case_id", "side", "trace").iter_rows()
    }
    by_id = {entry.id: entry for entry in entries}
    divergences = {}
    for delta in changed.iter_rows(named=True):
        case_id = delta["case_id"]
        baseline, actual = (
            _decode_trace(traces.get((case_id, side), b"null")) for side in ("baseline", "candidate")
        )
        reference = (
            baseline if delta["status"] == "improved" else select_reference_trace(by_id[case_id], baseline)
        )
        if divergence := _find_divergence(delta, reference, actual, rules):
            divergences[case_id] = divergence
    return divergences


def _find_divergence(
    delta: dict[str, Any], reference: Trace | None, actual: Trace | None, rules: ToolRules
) -> dict[str, Any] | None:
    if actual and delta["skip"] == STALE and delta["field"]:
        location = {"turn": len(actual.turns) - 1, "actual_step": len(actual.steps) - 1}
        return {
            "kind": "request",
            "field": delta["field"],
            "message": delta["reason"].partition(": ")[2],
            **location,
        }
    if delta["status"] == "skipped":
        return None
    if reference and actual and (divergence := find_first_divergence(reference, actual, rules)):
        described: dict[str, Any] = msgspec.to_builtins(divergence)
        return described
    return {"kind": "check", "message": delta["reason"]} if delta["status"] == "regressed" else None
