"""The overview at the top of the HTML report: findings, unverified items and next steps."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from replaygate.model.blame import CaseBlame
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding, Report
from replaygate.model.text import format_count
from replaygate.reports.summary import format_containment
from replaygate.sdk.skip_reasons import STALE

# Warning codes that indicate missing evidence rather than a defect.
_UNVERIFIED_CODES = {
    FindingCode.ANSWER_NOT_JUDGED,
    FindingCode.BASELINE_INCOMPLETE,
    FindingCode.BLIND_COMPARISON,
    FindingCode.CODE_UNTESTED,
    FindingCode.EXPLORATORY,
    FindingCode.JUDGE_UNAVAILABLE,
    FindingCode.NO_AGENT,
    FindingCode.NO_BASELINE,
    FindingCode.NO_CASES,
    FindingCode.PROVIDER_FIXTURE_MISSING,
    FindingCode.QUARANTINED,
    FindingCode.SERVED_TOOL_CHANGED,
    FindingCode.SUITE_UNSETTLED,
}


@dataclass
class FindingGroup:
    """The findings of one code and severity."""

    code: str
    severity: str
    messages: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The case ids of each message."""

    @property
    def title(self) -> str:
        return self.code.replace("_", " ").capitalize()

    @property
    def case_count(self) -> int:
        return len({case for cases in self.messages.values() for case in cases})


def partition_findings(report: Report) -> tuple[list[FindingGroup], list[FindingGroup]]:
    """Return the grouped findings as (detected problems, unverified items)."""
    skipped = {result.case_id: result.reason for result in report.having("skipped")}
    blocked = {
        f.case_id for f in report.findings if (f.code, f.severity) == (FindingCode.CASE_REGRESSED, "block")
    }
    detected: list[Finding] = []
    unverified: list[Finding] = []
    for finding in report.findings:
        case = finding.case_id or ""
        if finding.code == FindingCode.REQUIRED_CASE_FAILED and case in blocked:
            continue  # It would repeat the regression's message.
        unknown = finding.code in _UNVERIFIED_CODES or finding.message == skipped.get(case)
        is_unverified = finding.severity == "incomplete" or (unknown and finding.severity != "block")
        (unverified if is_unverified else detected).append(finding)
    return _group_findings(detected), _group_findings(unverified)


def _group_findings(findings: list[Finding]) -> list[FindingGroup]:
    groups: dict[tuple[str, str], FindingGroup] = {}
    for finding in findings:
        key = finding.code, finding.severity
        if key not in groups:
            groups[key] = FindingGroup(*key)
        groups[key].messages[finding.message] += [finding.case_id] if finding.case_id else []
    return list(groups.values())


def group_blame_results(report: Report) -> list[tuple[CaseBlame, list[str]]]:
    """Return each distinct blame result with its case ids, by descending case count."""
    groups: dict[tuple[str, ...], tuple[CaseBlame, list[str]]] = {}
    for blame_result in report.blame or ():
        groups.setdefault((blame_result.reason, *blame_result.culprits), (blame_result, []))[1].append(
            blame_result.case_id
        )
    return sorted(groups.values(), key=lambda group: -len(group[1]))


def has_builds(report: Report) -> bool:
    """Return whether `report` compares builds rather than files of recorded runs."""
    return report.environment is not None


def iter_limitations(report: Report) -> Iterator[str]:
    """Yield the limitations of this kind of run, regardless of its findings."""
    if not has_builds(report):
        yield "These are recorded runs. Nothing was replayed, and no build was checked."
        return
    if report.evaluation.determinism == "SAMPLED":
        yield "Live trials are a sample: a small drop in a pass rate can go unseen."
    else:
        yield "Replies and tool results came from recordings and stubs. No live model was tested."
    yield from (f"{line}." for line in format_containment(report))
    if report.code is None:
        yield "The source-change gate did not run, so no test suite did."
    yield f"Nothing is known of inputs beyond the {format_count(len(report.results), 'case')} here."


def iter_next_steps(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each suggested next step as (description, command)."""
    if not report.reproduce:
        return
    yield "Reproduce it", report.reproduce
    if not has_builds(report):
        return
    if any(result.skip == STALE for result in report.results) and "--live" not in report.reproduce:
        yield "Run the stale cases on the real model", f"{report.reproduce} --live"
    if report.regressed and report.baseline and report.blame is None:
        builds = ["--baseline", report.baseline, "--candidate", report.candidate]
        yield "Find the change that did it", shlex.join(["replaygate", "blame", *builds])
    if win := next((result for result in report.having("regressed") if result.kind == "win"), None):
        yield (
            "If it is intended, edit the case and bless it",
            shlex.join(["replaygate", "bless", "--reason", "WHY", "--", win.case_id]),
        )
