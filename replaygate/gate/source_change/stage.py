"""The source-change gate as a stage. A project without a `code` section never loads it."""

from replaygate.corpus.comparison import Comparison
from replaygate.inputs.project import Project
from replaygate.model.code_report import CodeReport
from replaygate.model.report import Finding


def run_source_change_stage(
    project: Project, comparison: Comparison
) -> tuple[CodeReport | None, list[Finding]]:
    spec = comparison.spec
    if spec.exploratory or all(build.config.code is None for build in comparison.builds.values()):
        return None, []
    from replaygate.gate.source_change.gate import collect_code_findings, run_source_gate_for_builds

    report = run_source_gate_for_builds(project, comparison.baseline, comparison.candidate, spec)
    return report, collect_code_findings(report) if report else []
