"""Render a report's cases as CSV, escaping cells that a spreadsheet would evaluate as formulas."""

import csv
import io
import re
from typing import TYPE_CHECKING

from replaygate.model.report import Report, TrialCounts
from replaygate.model.text import to_single_line
from replaygate.reports import summary

if TYPE_CHECKING:
    from replaygate.inputs.project import Project

# Where a spreadsheet would start a cell: some locales split at semicolons, inside quotes too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_SIDE_COLUMNS = [
    f"{side}_{part}" for side in ("baseline", "candidate") for part in ("outcome", "passed", "trials")
]


def render_file(report: Report, project: Project) -> bytes:
    scores = sorted({name for result in report.results for name in result.deltas})
    rows: list[list[object]] = [
        ["case_id", "kind", "required", "status", "reason", "first_divergence", "trace_id", *_SIDE_COLUMNS]
    ]
    rows[0] += [f"delta_{name}" for name in scores]
    for result in report.results:
        rows.append(
            [
                *(result.case_id, result.kind, result.required, result.status, result.reason),
                *(summary.format_divergence(result), result.trace_id),
                *_get_count_cells(result.baseline),
                *_get_count_cells(result.candidate),
                *map(result.deltas.get, scores),
            ]
        )
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Excel reads UTF-8 only after a byte order mark.


def _get_count_cells(counts: TrialCounts | None) -> tuple[object, ...]:
    return (counts.outcome, counts.passed, counts.trials) if counts else (None, None, None)


def _escape_formula(value: object) -> object:
    return _FORMULA.sub(r"\1'", to_single_line(value)) if isinstance(value, str) else value
