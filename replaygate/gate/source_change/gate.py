"""Entry points of the source-change gate, and its report log."""

from replaygate.gate.source_change.checkout import is_under_test
from replaygate.gate.source_change.checks import check_source_change
from replaygate.gate.source_change.source import ProjectVersion
from replaygate.inputs.builds.build import Build
from replaygate.inputs.builds.snapshot import snapshot_tree
from replaygate.inputs.project import Project
from replaygate.model.code_report import CodeReport
from replaygate.model.digest import compute_digest, shorten_id
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.model.run import RunSpec
from replaygate.model.text import format_count
from replaygate.store.keys import LogKind
from replaygate.store.store import Log, Store


def run_source_gate(
    base: ProjectVersion, candidate: ProjectVersion, *, allow_judge_requests: bool = True
) -> CodeReport:
    """Run the source-change gate, and store and journal its report."""
    report = check_source_change(base, candidate, allow_judge_requests=allow_judge_requests)
    store = candidate.project.store
    _open_report_log(store, base.build, candidate.build).append(report)
    store.append_journal_entry(
        "code", status=report.status, source_digest=report.source_digest, base_digest=report.base_digest
    )
    return report


def run_source_gate_for_builds(
    project: Project, baseline: Build | None, candidate: Build, run: RunSpec
) -> CodeReport | None:
    """Return the source-change report for a regression run, reusing a stored one if possible.

    Only a live run may send billed judge requests. Return None inside the gate's own test run.
    """
    # A test that runs the regression gate would otherwise restart the suite recursively.
    if is_under_test(project.root):
        return None
    builds, options = (baseline or Build({}), candidate), run.options
    if report := load_latest_code_report(project.store, baseline, candidate):
        lacks_judge = options.live and not report.probe.ran and any(build.config.judges for build in builds)
        is_reusable = report.status != "unverified" and not lacks_judge and not options.fresh
        if is_reusable or report.at >= run.instant:
            return report
    tree = snapshot_tree(project)
    sources = (ProjectVersion(project, build, tree, f"build {shorten_id(build.id)}") for build in builds)
    return run_source_gate(*sources, allow_judge_requests=options.live)


def load_latest_code_report(store: Store, baseline: Build | None, candidate: Build) -> CodeReport | None:
    """Return the latest stored report for this source, baseline and `code` configuration."""
    return _open_report_log(store, baseline or Build({}), candidate).read_last()


def _open_report_log(store: Store, baseline: Build, candidate: Build) -> Log[CodeReport]:
    # The baseline is part of the key, because any source passes the analysis against itself.
    inputs_digest = compute_digest([baseline.source_digest, baseline.config.code, candidate.config.code])
    return Log(store, LogKind.CODE_REPORTS.build_name(candidate.source_digest, inputs_digest), CodeReport)


def collect_code_findings(report: CodeReport) -> list[Finding]:
    violated = [impact for impact in report.blast_radius if impact.status == "violated"]
    # A broken pin has a separate finding code, because no override may waive it.
    findings = [
        Finding(FindingCode.CHARACTERIZATION_PIN_BROKEN, "block", str(impact))
        for impact in violated
        if impact.kind.startswith("pin")
    ]
    if report.status == "fail":
        findings.append(Finding(FindingCode.CODE_FAILED, "block", report.verdict_reasoning))
    elif report.status == "unverified":
        findings.append(Finding(FindingCode.CODE_UNVERIFIED, "incomplete", report.verdict_reasoning))
    if risks := [str(impact) for impact in report.blast_radius if impact.status == "at-risk"]:
        findings.append(Finding(FindingCode.CODE_AT_RISK, "warn", _summarize_items(risks, "finding")))
    if untested := report.coverage.changed_untested:
        findings.append(
            Finding(FindingCode.CODE_UNTESTED, "warn", _summarize_items(untested, "untested symbol"))
        )
    return findings


def _summarize_items(items: list[str], noun: str) -> str:
    return f"{format_count(len(items), noun)}: {'; '.join(items[:5])}" + ("; ..." if items[5:] else "")
