"""Run the gate's stages as separate steps, possibly in different processes and at different times."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.errors import UsageError
from replaygate.gate import stages
from replaygate.gate.report_builder import build_report, collect_findings
from replaygate.gate.report_store import load_report, save_report
from replaygate.inputs.project import Project
from replaygate.model.digest import compute_digest, digest_bytes
from replaygate.model.report import Finding, Report
from replaygate.model.run import RunSpec
from replaygate.model.trace import Record
from replaygate.trials.budget import Budget
from replaygate.trials.context_providers import fetch_live_texts
from replaygate.trials.progress import Progress
from replaygate.verdict.tables import load_table


class Lineage(Record):
    """The provenance of a stage's table."""

    spec: RunSpec
    stored_report: str | None = None
    """The id of a finished report that is only being displayed. Each step loads its result from it."""
    inputs: dict[str, str] = {}
    """The versions of all upstream tables, by stage."""


@dataclass(frozen=True)
class StageTable:
    """The output of one stage, with its lineage and version."""

    stage: str
    lineage: Lineage
    frame: pl.DataFrame
    version: str
    """Equal across runs whose inputs and resulting rows are equal."""
    findings: list[Finding]


def _create_versioned_table(
    stage: str, lineage: Lineage, frame: pl.DataFrame, findings: list[Finding]
) -> StageTable:
    spec = lineage.spec
    version_inputs = [spec.candidate, spec.baseline, spec.environment, spec.suite, spec.options]
    rows_digest = digest_bytes(frame.hash_rows().to_numpy().tobytes())
    version = compute_digest([version_inputs, lineage.stored_report, lineage.inputs, rows_digest, findings])
    return StageTable(stage, lineage, frame, version, findings)


class StageRunner:
    """Runs the stages of one comparison, or loads their results from `stored_report`."""

    def __init__(self, project: Project, comparison: Comparison, stored_report: str | None = None) -> None:
        self.project = project
        self.comparison = comparison
        self.stored_report = stored_report
        # Shared by all attempts of `replays` in this process, so that a retry cannot spend it again.
        self._budget = Budget.from_options(comparison.spec.options)

    @cached_property
    def live_texts(self) -> ProviderTexts:
        return fetch_live_texts(self.project, self.comparison)

    def run_eval_corpus(self) -> StageTable:
        return self._materialize_table("eval_corpus", [], lambda: stages.eval_corpus(self.comparison))

    def run_replays(
        self,
        corpus: StageTable,
        budget: Budget | None = None,
        transform: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
    ) -> StageTable:
        """Run `replays` within `budget`, by default the entire run's, and apply `transform` to its table."""
        findings: list[Finding] = []

        def run_stage() -> pl.DataFrame:
            trials, stage_findings = stages.replays(
                self.project,
                self.comparison,
                corpus.frame,
                Progress(),
                budget or self._budget,
                self.live_texts,
            )
            findings.extend(stage_findings)
            return transform(trials) if transform else trials

        return self._materialize_table("replays", [corpus], run_stage, findings)

    def run_case_deltas(self, corpus: StageTable, trials: StageTable) -> StageTable:
        return self._materialize_table(
            "case_deltas",
            [corpus, trials],
            lambda: stages.case_deltas(self.comparison.policy, corpus.frame, trials.frame),
        )

    def run_incident_guards(self, deltas: StageTable) -> StageTable:
        return self._materialize_table(
            "incident_guards", [deltas], lambda: stages.incident_guards(self.comparison, deltas.frame)
        )

    def run_regression_report(self, *tables: StageTable) -> tuple[Report, StageTable]:
        """Return the report, and a one-row table with its id and verdict."""
        lineage = self._build_lineage(list(tables))
        if report_id := self.stored_report:
            report = self._report
        else:
            frames = {table.stage: table.frame for table in tables}
            findings = [finding for table in tables for finding in table.findings]
            collected = collect_findings(self.project, self.comparison, frames, findings, self.live_texts)
            report = build_report(self.comparison, frames, collected, self.project.redactor)
            report, run = save_report(self.project.store, self.comparison, report, frames)
            report_id = run.report
        summary = pl.DataFrame({"report": [report_id], "verdict": [report.verdict]})
        return report, _create_versioned_table("regression_report", lineage, summary, [])

    @cached_property
    def _report(self) -> Report:
        return load_report(self.project.store, self.stored_report or "")

    def _materialize_table(
        self,
        stage: str,
        inputs: list[StageTable],
        compute: Callable[[], pl.DataFrame],
        findings: list[Finding] | None = None,
    ) -> StageTable:
        lineage = self._build_lineage(inputs)
        store = self.project.store
        frame = load_table(store, self._report.tables[stage]) if self.stored_report else compute()
        return _create_versioned_table(stage, lineage, frame, findings or [])

    def _build_lineage(self, tables: list[StageTable]) -> Lineage:
        """Merge the lineage of `tables`, raising `UsageError` if their upstream versions differ.

        For example, new trials with the deltas of old trials would give an unsupported verdict.
        """
        versions = {table.stage: table.version for table in tables}
        for table in tables:
            for stage, version in table.lineage.inputs.items():
                if versions.setdefault(stage, version) != version:
                    raise UsageError(f"{table.stage} was made from another {stage}; materialize it again")
        return Lineage(spec=self.comparison.spec, stored_report=self.stored_report, inputs=versions)
