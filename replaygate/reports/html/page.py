"""Render a report as a self-contained HTML page."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from replaygate.errors import StoreError
from replaygate.gate.report_index import find_report_run
from replaygate.inputs.project import Project
from replaygate.model.report import Report
from replaygate.reports import summary
from replaygate.reports.context import build_materials_table, build_metrics_table
from replaygate.reports.html import overview
from replaygate.reports.html.case_list import MAX_DETAILED_CASES, is_failing, pack_cases, sort_results
from replaygate.reports.html.environment import get_template_environment
from replaygate.reports.html.plots import build_layer_bars, build_score_plots
from replaygate.reports.html.trial_loader import CaseEvidence, iter_case_evidence
from replaygate.reports.judges import JUDGE_DECISION_HEADINGS, build_judge_decision_rows, format_judge_lines
from replaygate.reports.sampled import SAMPLED_HEADINGS, build_sampled_rows, format_live_lines


def render_file(report: Report, project: Project, cases: tuple[str, ...] = ()) -> bytes:
    return render_html(report, project, cases).encode()


def render_html(report: Report, project: Project, cases: tuple[str, ...] = ()) -> str:
    """Render `report` as HTML. `cases` are ids or globs to list first, so their runs are always included."""
    return (
        get_template_environment()
        .get_template("report.html")
        .render(build_report_context(report, project, cases))
    )


def build_report_context(
    report: Report, project: Project, cases: tuple[str, ...] = (), *, served: bool = False
) -> dict[str, Any]:
    """Return the template context of `report`. If `served`, it links to the workspace's other pages."""
    results, problems = sort_results(report, cases), list[str]()
    run = find_report_run(project.store, report)
    first_result = results[0] if results else None
    case_list = pack_cases(
        results,
        _suppress_store_errors(
            iter_case_evidence(project, report, run, results[:MAX_DETAILED_CASES]), problems
        ),
        open_first=bool(
            cases or (first_result and (first_result.status != "unchanged" or is_failing(first_result)))
        ),
        report=report,
        served=served,
        summary=summary,
    )
    detected, unverified = overview.partition_findings(report)
    return {
        "report": report,
        "run": run,
        "served": served,
        "summary": summary,
        "has_builds": overview.has_builds(report),
        "blame_groups": overview.group_blame_results(report),
        "detected": detected,
        "unverified": unverified,
        "limitations": list(overview.iter_limitations(report)),
        "next_steps": list(overview.iter_next_steps(report)),
        "plots": build_score_plots(report),
        "layer_bars": build_layer_bars(report),
        "build_metrics_table": build_metrics_table,
        "build_materials_table": build_materials_table,
        "judge_rows": build_judge_decision_rows(report),
        "judge_headings": JUDGE_DECISION_HEADINGS,
        "judge_lines": format_judge_lines(report),
        "live_lines": format_live_lines(report),
        "sampled_rows": build_sampled_rows(report),
        "sampled_headings": SAMPLED_HEADINGS,
        "case_list": case_list,
        "problems": problems,
        "count_by_kind": Counter(result.kind for result in results),
        "failing_count": sum(map(is_failing, results)),
    }


def _suppress_store_errors(evidence: Iterator[CaseEvidence], problems: list[str]) -> Iterator[CaseEvidence]:
    """Yield `evidence`, appending any `StoreError` to `problems`, so that the verdict is still displayed."""
    try:
        yield from evidence
    except StoreError as error:
        problems.append(str(error))
