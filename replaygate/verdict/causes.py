"""Classify why a finding blocks: regression, failed expectation, missing coordinate or review."""

from collections.abc import Mapping, Sequence

from replaygate.grading.context import NO_COORDINATE, CoordinateFailure
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import CaseResult, Cause, Finding

_REGRESSION_CODES = (FindingCode.CASE_REGRESSED, FindingCode.SUITE_REGRESSED)


def set_finding_causes(
    findings: list[Finding],
    results: list[CaseResult],
    coordinate_failures: Mapping[str, Sequence[CoordinateFailure]],
) -> None:
    """Set the cause of each blocking finding that has none. `coordinate_failures` is keyed by case id."""
    blocking = [finding for finding in findings if finding.severity == "block" and finding.cause is None]
    regressed = {result.case_id for result in results if result.status == "regressed"} if blocking else set()
    for finding in blocking:
        failures = coordinate_failures.get(finding.case_id or "", ())
        finding.cause = _infer_cause(finding, finding.case_id in regressed, failures)


def _infer_cause(finding: Finding, regressed: bool, failures: Sequence[CoordinateFailure]) -> Cause:
    # A case can have several findings; a failure explains only those that quote it.
    quoted_checks = [failure.check for failure in failures if failure.message in finding.message]
    if NO_COORDINATE in quoted_checks:
        return "missing_coordinate"
    if finding.code in _REGRESSION_CODES:
        return "regression"
    if quoted_checks:
        return "missing_coordinate"
    return "regression" if regressed else "unmet_expectation"
