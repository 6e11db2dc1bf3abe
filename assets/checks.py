"""The asset checks of each partition. A failed check blocks the downstream assets."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from replaygate.assets.metadata import build_markdown_table
from replaygate.assets.partitions import builds
from replaygate.model.report import PASSING_VERDICTS, Finding, Report
from replaygate.reports.summary import format_counts
from replaygate.resources.project import ProjectResource
from replaygate.verdict.check_findings import filter_coverage_gaps, filter_guard_failures
from replaygate.verdict.expectations import table_suites
from replaygate.verdict.expectations.validation import FailedExpectation
from replaygate.workflows.automation.lineage import StageTable

_BLOCKING: dict[str, Any] = {"blocking": True, "partitions_def": builds}
_WITH_CORPUS = {"corpus": dg.AssetIn("eval_corpus")}


@dg.asset_check(asset="eval_corpus", **_BLOCKING)
def corpus_is_sound(project: ProjectResource, eval_corpus: StageTable) -> dg.AssetCheckResult:
    """Great Expectations: a row for each planned case, unique ids, known kinds, and scores in range."""
    planned_count = len(project.get_stage_runner(eval_corpus).comparison.entries)
    return _build_suite_result(table_suites.check_corpus(eval_corpus.frame, planned_count))


@dg.asset_check(asset="replays", additional_ins=_WITH_CORPUS, **_BLOCKING)
def replays_are_sound(replays: StageTable, corpus: StageTable) -> dg.AssetCheckResult:
    """Great Expectations: a trial of each case, none twice, known outcomes, and scores in range."""
    return _build_suite_result(table_suites.check_replays(replays.frame, corpus.frame))


@dg.asset_check(asset="case_deltas", additional_ins=_WITH_CORPUS, **_BLOCKING)
def deltas_are_sound(case_deltas: StageTable, corpus: StageTable) -> dg.AssetCheckResult:
    """Great Expectations: exactly one delta for each case, known statuses, and a reason for each skip."""
    return _build_suite_result(table_suites.check_deltas(case_deltas.frame, corpus.frame))


TABLE_CHECKS = [corpus_is_sound, replays_are_sound, deltas_are_sound]

# These checks are on the report, not upstream of it, so that the report is materialized when one fails.
REPORT_CHECKS = [
    dg.AssetCheckSpec(name, asset="regression_report", description=description, **_BLOCKING)
    for name, description in {
        "verdict": "Passes if the verdict is PASS or WARN.",
        "guards_hold": "Passes if every incident guard is carried forward, and passes.",
        "replay_coverage": "Passes if every required case was replayed and graded.",
    }.items()
]


def evaluate_report_checks(report: Report, metadata: dict[str, Any]) -> Iterator[dg.AssetCheckResult]:
    total = len(report.results)
    yield _build_findings_result(
        "guards_hold", filter_guard_failures(report), f"Guards in the corpus: {len(report.guards):,}."
    )
    replayed = f"{total - report.skipped:,} of {total:,} cases were replayed and graded."
    yield _build_findings_result("replay_coverage", filter_coverage_gaps(report), replayed)
    yield dg.AssetCheckResult(
        check_name="verdict",
        passed=report.verdict in PASSING_VERDICTS,
        description=f"{report.verdict}: {format_counts(report)}",
        metadata={name: metadata[name] for name in ("verdict", "cases", "why", "report") if name in metadata},
    )


def _build_findings_result(name: str, findings: list[Finding], summary: str) -> dg.AssetCheckResult:
    rows = [(finding.case_id or "", finding.code, finding.message) for finding in findings]
    return dg.AssetCheckResult(
        check_name=name,
        passed=not findings,
        description=summary,
        metadata={"findings": build_markdown_table(["Case", "Finding", "Message"], rows)} if rows else {},
    )


def _build_suite_result(failed_expectations: list[FailedExpectation]) -> dg.AssetCheckResult:
    rows = [(expectation.expected, expectation.actual) for expectation in failed_expectations]
    return dg.AssetCheckResult(
        passed=not failed_expectations,
        description="; ".join(": ".join(row) for row in rows) or "All expectations are met.",
        metadata={"unmet": build_markdown_table(["Expected", "Found"], rows)} if rows else {},
    )
