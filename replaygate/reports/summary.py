"""Summary formatting shared by the report renderers."""

from replaygate.model.digest import shorten_id
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import CaseResult, Finding, GuardResult, Report

VERDICT_DESCRIPTIONS = {
    "PASS": "the configured checks passed",
    "WARN": "the configured checks passed, with warnings to review",
    "BLOCK": "this build must not ship",
    "INCOMPLETE": "some of what is required could not be checked",
}

CAUSE_DESCRIPTIONS = {
    "regression": "a proven regression",
    "unmet_expectation": "an unmet expectation",
    "missing_coordinate": "a missing coordinate",
    "pending_review": "a pending review",
}

_CONTAINMENT_DESCRIPTIONS = {
    "kernel": "Containment: kernel",
    "python": "Containment: python (Python-level guards only; unknown native code is not contained)",
}

_MAX_DISPLAYED_NAMES = 5


def describe_verdict(report: Report) -> str:
    """Describe the verdict and, for a BLOCK, its causes."""
    reported_causes = {finding.cause for finding in report.findings}
    causes = " and ".join(text for cause, text in CAUSE_DESCRIPTIONS.items() if cause in reported_causes)
    return (
        f"{VERDICT_DESCRIPTIONS[report.verdict]}, because of {causes}"
        if causes
        else VERDICT_DESCRIPTIONS[report.verdict]
    )


def format_counts(report: Report) -> str:
    counts = report.counts
    return (
        f"{counts.improved:,} improved, {counts.unchanged:,} unchanged, "
        f"{counts.regressed:,} regressed, {counts.skipped:,} skipped"
    )


def format_builds(report: Report) -> str:
    line = f"baseline {shorten_id(report.baseline or 'none')} → candidate {shorten_id(report.candidate)}"
    return f"{line}, for {report.environment}" if report.environment else line


def format_containment(report: Report) -> list[str]:
    """Return the line that states the containment level, or no line if no agent ran."""
    level = report.evaluation.containment
    return [_CONTAINMENT_DESCRIPTIONS[level]] if level else []


def get_changed_cases(report: Report) -> list[CaseResult]:
    return report.having("regressed") + report.having("improved")


def format_deltas(result: CaseResult) -> str:
    return ", ".join(f"{name} {delta:+.3g}" for name, delta in result.deltas.items() if delta)


def format_divergence(result: CaseResult) -> str:
    """Return the first divergence's message, or "" if it would only repeat the reason."""
    divergence = result.first_divergence
    return "" if not divergence or divergence["kind"] in ("check", "request") else str(divergence["message"])


def format_coordinates(guard: GuardResult) -> str:
    """Format the environment, coordinates and time at which the guard's context is resolved."""
    coordinates = (f"{name}={value}" for name, value in guard.coordinates.items())
    return " ".join(filter(None, (guard.environment, *coordinates, guard.at)))


def format_guard(guard: GuardResult) -> str:
    details = [
        guard.outcome or "not run",
        "draft" if guard.status == "draft" else "",
        "" if guard.carried_forward else "NOT carried forward",
        f"trace {guard.trace_id}, observation {guard.observation}" if guard.trace_id else "",
    ]
    return (
        f"{guard.case_id}: {', '.join(detail for detail in (*details, format_coordinates(guard)) if detail)}"
    )


def group_findings(report: Report) -> list[tuple[Finding, str]]:
    """Deduplicate the findings, pairing each with its formatted case ids.

    Regressions are omitted, because they are listed separately.
    """
    regressed = {result.case_id for result in report.having("regressed")}
    groups: dict[tuple[str, ...], tuple[Finding, list[str]]] = {}
    for finding in report.findings:
        if (
            finding.code in (FindingCode.CASE_REGRESSED, FindingCode.REQUIRED_CASE_FAILED)
            and finding.case_id in regressed
        ):
            continue
        _, cases = groups.setdefault((finding.code, finding.severity, finding.message), (finding, []))
        cases += [finding.case_id] if finding.case_id else []
    return [(finding, format_case_ids(cases)) for finding, cases in groups.values()]


def format_case_ids(cases: list[str]) -> str:
    more = f" and {len(cases) - _MAX_DISPLAYED_NAMES:,} more" if len(cases) > _MAX_DISPLAYED_NAMES else ""
    return ", ".join(cases[:_MAX_DISPLAYED_NAMES]) + more
