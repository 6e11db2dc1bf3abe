"""Select the findings of a report for the two parts of a verdict that have their own checks."""

from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding, Report

_FAILING_SEVERITIES = ("block", "incomplete")
_NOTHING_CHECKED_CODES = (FindingCode.NO_CASES, FindingCode.NOT_CHECKED)


def filter_guard_failures(report: Report) -> list[Finding]:
    """Return the findings about guards that the candidate removed, failed or could not be checked on."""
    guard_ids = {guard.case_id for guard in report.guards}
    return [
        finding
        for finding in report.findings
        if finding.severity in _FAILING_SEVERITIES and finding.case_id in guard_ids
    ]


def filter_coverage_gaps(report: Report) -> list[Finding]:
    """Return the findings about cases that had to be replayed and were not."""
    skipped_ids = {result.case_id for result in report.having("skipped")}
    return [
        finding
        for finding in report.findings
        if finding.severity == "incomplete"
        and (finding.case_id in skipped_ids or finding.code in _NOTHING_CHECKED_CODES)
    ]
