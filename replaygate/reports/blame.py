"""Blame formatting shared by the report renderers."""

from replaygate.model.blame import CaseBlame
from replaygate.model.report import Report
from replaygate.reports.summary import format_case_ids

BLAME_HEADINGS = ["Blamed change", "Breaks", "Helps", "Evidence"]


def format_culprits(blamed: CaseBlame) -> str:
    separator = ", " if blamed.kind == "independent" else " + "
    return separator.join(blamed.culprits) or ("several together" if blamed.kind == "several" else "unknown")


def build_blame_rows(report: Report) -> list[list[str]]:
    """Return one row per cause, with all the cases that it breaks."""
    groups: dict[tuple[str, str], list[CaseBlame]] = {}
    for blamed in report.blame or ():
        groups.setdefault((format_culprits(blamed), "" if blamed.culprits else blamed.reason), []).append(
            blamed
        )
    return [
        [
            cause,
            format_case_ids([blamed.case_id for blamed in group]),
            format_case_ids(group[0].helps),
            group[0].reason,
        ]
        for (cause, _), group in groups.items()
    ]


def format_blame_lines(report: Report) -> list[str]:
    if report.blame == []:
        return ["no single case is known to have regressed, so no change is blamed"]
    return [
        f"{cause} breaks {cases}{f', and helps {helps}' if helps else ''}. {reason}"
        if cause not in ("unknown", "several together")
        else f"{cases}: {cause}. {reason}"
        for cause, cases, helps, reason in build_blame_rows(report)
    ]
