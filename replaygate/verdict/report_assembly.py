"""Assemble the fields that the reports of `run` and `compare` share."""

from collections import Counter

from replaygate.model.report import (
    CaseResult,
    Counts,
    Evaluation,
    Finding,
    Report,
    compute_verdict,
    sort_by_severity,
)
from replaygate.model.run import RunSpec


def assemble_report(
    spec: RunSpec, findings: list[Finding], results: list[CaseResult], evaluation: Evaluation
) -> Report:
    """Return a report with the verdict of `findings` and the counts of `results`, and no optional section."""
    counts = Counts(**Counter(str(result.status) for result in results))
    return Report(
        verdict=compute_verdict(findings),
        clean=counts.regressed == 0,
        baseline=spec.baseline,
        candidate=spec.candidate,
        counts=counts,
        findings=sort_by_severity(findings),
        results=results,
        evaluation=evaluation,
        reproduce=spec.reproduce,
    )
