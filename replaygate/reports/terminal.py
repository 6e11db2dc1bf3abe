from click import style

from replaygate.model.report import Report
from replaygate.model.text import to_single_line
from replaygate.reports import summary
from replaygate.reports.blame import format_blame_lines
from replaygate.reports.context import build_metrics_table
from replaygate.reports.judges import build_judge_decision_rows, format_judge_lines
from replaygate.reports.sampled import build_sampled_rows, format_live_lines

_MAX_DISPLAYED_ROWS = 10
_COLOURS = {
    "red": ("BLOCK", "block", "regressed"),
    "magenta": ("INCOMPLETE", "incomplete"),
    "yellow": ("WARN", "warn"),
    "green": ("PASS", "improved"),
}


def _apply_colour(word: str, width: int = 0) -> str:
    colour = next((colour for colour, words in _COLOURS.items() if word in words), None)
    return style(word.ljust(width), fg=colour, bold=word.isupper())


def _format_first_rows(label: str, template: str, rows: list[list[str]]) -> list[str]:
    """Format only the first `rows`, so that the findings stay on screen. They are sorted by severity."""
    texts = [to_single_line(template.format(*row)) for row in rows[:_MAX_DISPLAYED_ROWS]]
    if len(rows) > _MAX_DISPLAYED_ROWS:
        texts.append(f"and {len(rows) - _MAX_DISPLAYED_ROWS:,} more, which --json lists")
    return [f"{label:10} {text}" for text in texts]


def render_terminal(report: Report) -> str:
    """Render `report` with colour codes, which `click.echo` strips if the output is not a terminal."""
    lines = [to_single_line(summary.format_builds(report)), *summary.format_containment(report), ""]
    for result in summary.get_changed_cases(report):
        deltas = summary.format_deltas(result)
        label = f"{result.case_id} [{deltas}]" if deltas else result.case_id
        lines.append(f"{_apply_colour(result.status, 10)} {to_single_line(f'{label}: {result.reason}')}")
        if divergence := summary.format_divergence(result):
            lines.append(f"{'':10} first divergence: {to_single_line(divergence)}")
    for finding, cases in summary.group_findings(report):
        label = f"{finding.code} ({cases})" if cases else finding.code
        lines.append(f"{_apply_colour(finding.severity, 10)} {to_single_line(f'{label}: {finding.message}')}")
    lines += _format_first_rows("judged", "{}, {}, {}: {} [{}] {}", build_judge_decision_rows(report))
    lines += [f"{'judges':10} {to_single_line(line)}" for line in format_judge_lines(report)]
    lines += _format_first_rows(
        "sampled", "{} ({}): baseline {}, candidate {}, history {}", build_sampled_rows(report)
    )
    lines += [f"{'live':10} {line}" for line in format_live_lines(report)]
    lines += [f"{'guard':10} {to_single_line(summary.format_guard(guard))}" for guard in report.guards]
    lines += [f"{'blame':10} {to_single_line(line)}" for line in format_blame_lines(report)]
    lines += [""] if lines[-1] else []
    if report.context and report.context.candidate.tests_passed.of:
        lines += build_metrics_table(report.context).format_lines()
    lines += [
        summary.format_counts(report),
        f"{_apply_colour(report.verdict)}: {summary.describe_verdict(report)}",
    ]
    if report.reproduce:
        lines.append(f"Reproduce: {to_single_line(report.reproduce)}")
    return "\n".join(lines)
