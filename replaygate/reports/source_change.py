"""Format the results of `code` and `characterize` for a terminal."""

from collections.abc import Iterator
from itertools import groupby

from replaygate.gate.source_change.pins.pin import PinOutcome
from replaygate.gate.source_change.suite.results import COMMAND_TEST_ID
from replaygate.model.code_report import CodeReport, Coverage, Failure
from replaygate.model.text import format_count, to_single_line

_MAX_LISTED_LINES = 20


def format_code_report(report: CodeReport) -> str:
    suite = report.suite
    failures = [
        f"{f.cause}: {f.test} {f.explanation}"
        + "".join(f"\n      {line}" for line in _extract_failure_excerpt(f))
        for f in suite.failures
    ]
    findings = [f"{i.status}: {to_single_line(str(i))}" for i in report.blast_radius if i.status != "clear"]
    changed = format_count(len(report.changes), "changed symbol")
    clear = len(report.blast_radius) - len(findings)
    return "\n".join(
        [
            f"{report.status.upper()}: {report.verdict_reasoning}",
            "",
            f"Suite: {suite.status}" + (f" ({suite.command})" if suite.command else ""),
            *_format_list(failures),
            f"Blast radius: {changed}, {format_count(clear, 'finding')} clear",
            *_format_list(findings),
            f"Judge probe: {report.probe.summary}",
            *_format_coverage(report.coverage),
        ]
    )


def _extract_failure_excerpt(failure: Failure) -> list[str]:
    """Return the first line of a test's message, or the last lines of a command's output."""
    lines = failure.message.splitlines()
    return lines[-8:] if failure.test == COMMAND_TEST_ID else lines[:1]


def _format_coverage(coverage: Coverage) -> Iterator[str]:
    yield f"Coverage: {format_count(len(coverage.changed_untested), 'changed symbol')} untested"
    yield from _format_list(
        [f"{symbol}: lines {_format_line_ranges(lines)}" for symbol, lines in coverage.untested_lines.items()]
    )
    yield from _format_list(coverage.notes)
    reached = [
        f"{line}: {', '.join(cases[:3])}" + (f" and {len(cases) - 3} more" if cases[3:] else "")
        for line, cases in coverage.reached_by_cases.items()
    ]
    sections = {
        "Reached by replayed cases": reached,
        "Worth pinning": [
            f"replaygate characterize {symbol}" for symbol in coverage.characterization_candidates
        ],
        "Remaining risk": coverage.remaining_risk,
        "Changed, and not analysed": coverage.not_analysed,
    }
    for title, lines in sections.items():
        if lines:
            yield from (f"{title}:", *_format_list(lines))


def format_pin_outcome(outcome: PinOutcome) -> str:
    lines = [
        f"{outcome.action.capitalize()}: {outcome.target} in {outcome.test}",
        *_format_list(outcome.changes),
    ]
    if outcome.action == "pinned":
        results = ((e.given, ", ".join(map(" ".join, e.expected.items()))) for e in outcome.examples)
        lines += _format_list(
            [f"{input_text}: {to_single_line(result)[:200]}" for input_text, result in results]
        )
    if outcome.not_pinned:
        lines += ["Not pinned, because it varies or is secret:", *_format_list(outcome.not_pinned)]
    if outcome.lines_not_reached:
        lines.append(
            f"No input reaches lines {_format_line_ranges(outcome.lines_not_reached)}; add one with --input."
        )
    return "\n".join(lines)


def _format_line_ranges(lines: list[int]) -> str:
    runs = ([line for _, line in run] for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _format_list(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MAX_LISTED_LINES])
    if len(lines) > _MAX_LISTED_LINES:
        yield f"  and {len(lines) - _MAX_LISTED_LINES} more; --json lists all"
