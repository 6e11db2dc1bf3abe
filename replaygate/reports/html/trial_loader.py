"""Load the stored trials of a report's cases."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from replaygate.corpus.comparison_loader import load_comparison
from replaygate.gate.report_store import StoredRun
from replaygate.gate.results import select_reference_trace
from replaygate.grading.effect_inference import infer_tool_rules
from replaygate.inputs.project import Project
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.report import CaseResult, Report
from replaygate.model.trace import Trace
from replaygate.reports.html.overview import has_builds
from replaygate.reports.html.runs import SideBySide, build_side_by_side
from replaygate.sdk.effects import ToolRules
from replaygate.verdict.tables import load_table

TrialRow = dict[str, Any]


@dataclass
class CaseEvidence:
    """The failures and traces that the HTML report displays for one case."""

    failures: list[dict[str, str]]
    """The checks that the candidate's trial failed."""
    runs: SideBySide | None
    single_trace: Trace | None
    """The candidate's trace, if there is no other trace to compare it with."""
    rules: ToolRules
    case: LoadedCase | None


def iter_case_evidence(
    project: Project, report: Report, run: StoredRun | None, results: list[CaseResult]
) -> Iterator[CaseEvidence]:
    """Lazily yield the evidence for each of `results`, or nothing if the report has no stored trials."""
    if not (table_id := report.tables.get("replays") or report.tables.get("pairs")):
        return
    table = load_table(project.store, table_id)
    trials: dict[tuple[str, str], list[TrialRow]] = defaultdict(list)
    for row in table.filter(pl.col("case_id").is_in([result.case_id for result in results])).iter_rows(
        named=True
    ):
        trials[row["case_id"], row["side"]].append(row)
    comparison = load_comparison(project.store, run.spec) if run and has_builds(report) else None
    entries = {entry.id: entry for entry in comparison.entries} if comparison else {}
    build_rules = (
        (comparison.grading_config or comparison.candidate).config.build_tool_rules() if comparison else None
    )
    for result in results:
        improved, entry = result.status == "improved", entries.get(result.case_id)
        baseline_trial = _select_representative_trial(trials[result.case_id, "baseline"], passed=not improved)
        candidate_trial = _select_representative_trial(trials[result.case_id, "candidate"], passed=improved)
        baseline, actual = _decode_trial_trace(baseline_trial), _decode_trial_trace(candidate_trial)
        reference = (
            baseline if entry is None or (improved and baseline) else select_reference_trace(entry, baseline)
        )
        rules = build_rules or infer_tool_rules(project.config, _collect_tool_names(baseline, actual))
        titles = ("Baseline" if reference is baseline else "Recording", "Candidate")
        runs = build_side_by_side(reference, actual, rules, titles) if reference and actual else None
        case = entry.loaded if entry else None
        yield CaseEvidence(candidate_trial.get("failures") or [], runs, None if runs else actual, rules, case)


def _collect_tool_names(*traces: Trace | None) -> set[str]:
    return {call.name for trace in traces if trace for call in trace.tool_calls}


def _select_representative_trial(trials: list[TrialRow], *, passed: bool) -> TrialRow:
    """Return the first trial whose outcome agrees with `passed`, else the first trial, else `{}`."""
    expected_outcome = "PASS" if passed else "FAIL"
    return next(
        (trial for trial in trials if trial.get("outcome") == expected_outcome), trials[0] if trials else {}
    )


def _decode_trial_trace(trial: TrialRow) -> Trace | None:
    trace: Trace | None = msgspec.json.decode(trial.get("trace") or b"null", type=Trace | None)
    return trace
