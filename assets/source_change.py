"""The source-change gate, for a project that configures `code`."""

import dagster as dg

from replaygate.assets.partitions import PER_BUILD
from replaygate.gate.source_change import stage as stage
from replaygate.resources.project import ProjectResource
from replaygate.workflows.automation.lineage import StageTable


@dg.asset(**PER_BUILD, kinds={"python"})
def source_change(project: ProjectResource, eval_corpus: StageTable) -> dg.MaterializeResult[None]:
    """The test suite, blast radius and coverage of the diff. The report reads its journalled result."""
    from replaygate.reports.source_change import format_code_report

    stage_runner = project.get_stage_runner(eval_corpus)
    report, _ = stage.run_source_change_stage(stage_runner.project, stage_runner.comparison)
    if report is None:
        return dg.MaterializeResult(metadata={"status": "does not apply to this run"})
    indented = "\n".join(f"    {line}" for line in format_code_report(report).splitlines())
    return dg.MaterializeResult(
        metadata={
            "status": report.status,
            "source_digest": report.source_digest,
            "report": dg.MetadataValue.md(indented),
        }
    )
