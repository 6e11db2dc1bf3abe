from typing import TYPE_CHECKING

from replaygate.model.report import Report
from replaygate.model.text import escape_markdown, to_single_line
from replaygate.reports import summary
from replaygate.reports.blame import BLAME_HEADINGS, build_blame_rows
from replaygate.reports.context import build_context_tables
from replaygate.reports.judges import JUDGE_DECISION_HEADINGS, build_judge_decision_rows, format_judge_lines
from replaygate.reports.sampled import SAMPLED_HEADINGS, build_sampled_rows, format_live_lines

if TYPE_CHECKING:
    from replaygate.inputs.project import Project


def format_table(headings: list[str], rows: list[list[str]], limit: int | None = None) -> list[str]:
    """Return the lines of a Markdown table with escaped cells, or no lines if `rows` is empty."""
    if not rows:
        return []
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in (headings, *rows[:limit])]
    lines.insert(1, "|---" * len(headings) + "|")
    omitted_count = len(rows) - len(rows[:limit])
    return [*lines, "", f"…and {omitted_count:,} more.", ""] if omitted_count else [*lines, ""]


def render_file(report: Report, project: Project) -> bytes:
    return render_markdown(report).encode()


def render_markdown(report: Report, limit: int | None = None) -> str:
    """Render `report` as Markdown, with at most `limit` rows per table."""
    cases = [
        [
            result.case_id,
            result.status,
            summary.format_deltas(result),
            result.reason,
            summary.format_divergence(result),
        ]
        for result in summary.get_changed_cases(report)
    ]
    findings = [
        [finding.severity, finding.code, names, finding.message]
        for finding, names in summary.group_findings(report)
    ]
    guards = [
        [
            guard.case_id,
            guard.outcome or "not run",
            "yes" if guard.carried_forward else "NO",
            guard.trace_id or "",
            guard.observation or "",
            summary.format_coordinates(guard),
        ]
        for guard in report.guards
    ]
    lines = [
        f"## replaygate: {report.verdict}",
        "",
        f"**{summary.describe_verdict(report).capitalize()}.** {summary.format_counts(report)}.",
        *(f"{line}." for line in summary.format_containment(report)),
        "",
        escape_markdown(summary.format_builds(report)),
        "",
        *format_table(BLAME_HEADINGS, build_blame_rows(report), limit),
        *format_table(["Case", "Status", "Deltas", "Reason", "First divergence"], cases, limit),
        *format_table(["Severity", "Finding", "Cases", "Message"], findings, limit),
        *format_table(
            ["Guard", "Outcome", "Carried forward", "Trace", "Observation", "Coordinate"], guards, limit
        ),
        *format_table(JUDGE_DECISION_HEADINGS, build_judge_decision_rows(report), limit),
        *format_table(SAMPLED_HEADINGS, build_sampled_rows(report), limit),
        *format_table(["Live trials"], [[line] for line in format_live_lines(report)]),
        *format_table(["Judges"], [[line] for line in format_judge_lines(report)]),
    ]
    for headings, rows in build_context_tables(report):
        lines += format_table(headings, rows, limit)
    if report.reproduce:
        lines += ["Reproduce:", "", f"    {to_single_line(report.reproduce)}"]
    return "\n".join(lines) + "\n"
