"""Expose a gate's cases as pytest items, which fail exactly where the JUnit report does."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from replaygate.corpus.comparison import Comparison
from replaygate.errors import UsageError
from replaygate.inputs.project import Project
from replaygate.model.report import Finding, Report
from replaygate.model.text import to_single_line
from replaygate.trials.progress import Progress
from replaygate.workflows.api import Gate


class GateCollector(pytest.Collector):
    """Collects one item per case. The gate runs once, when the first item runs."""

    def __init__(self, *, project: Project, comparison: Comparison, **node: Any) -> None:
        super().__init__(**node)
        self.project = project
        self.comparison = comparison

    def collect(self) -> Iterator[pytest.Item]:
        for entry in self.comparison.entries:
            yield CaseItem.from_parent(self, name=f"case[{to_single_line(entry.id)}]", case_id=entry.id)
        yield CaseItem.from_parent(self, name="gate", case_id=None)

    @cached_property
    def _report(self) -> Report | UsageError:
        from replaygate.workflows.run import run_gate

        try:
            return run_gate(self.project, self.comparison, Progress())
        except UsageError as error:
            return error

    @property
    def report(self) -> Report:
        if isinstance(self._report, UsageError):
            pytest.fail(to_single_line(str(self._report)), pytrace=False)
        return self._report

    @cached_property
    def findings(self) -> dict[str | None, list[Finding]]:
        """The findings by case id. Those that concern no executed case are under None."""
        findings_by_case: dict[str | None, list[Finding]] = {
            result.case_id: [] for result in self.report.results
        }
        for finding in self.report.findings:
            findings_by_case.setdefault(
                finding.case_id if finding.case_id in findings_by_case else None, []
            ).append(finding)
        return findings_by_case

    @cached_property
    def skip_reasons(self) -> dict[str | None, str]:
        return {result.case_id: result.reason for result in self.report.having("skipped")}


class CaseItem(pytest.Item):
    parent: GateCollector

    def __init__(self, *, case_id: str | None, **node: Any) -> None:
        super().__init__(**node)
        self.case_id = case_id

    def runtest(self) -> None:
        findings = self.parent.findings.get(self.case_id, [])
        lines = [to_single_line(f"{finding.code}: {finding.message}") for finding in findings]
        if any(finding.severity in ("block", "incomplete") for finding in findings):
            pytest.fail("\n".join([*lines, f"Reproduce: {self.parent.report.reproduce}"]), pytrace=False)
        if reason := self.parent.skip_reasons.get(self.case_id):
            pytest.skip(to_single_line(reason))
        self.add_report_section("call", "findings", "\n".join(lines))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def collect_gate_items(session: pytest.Session) -> Iterator[pytest.Item]:
    get_option = session.config.getoption
    try:
        gate = Gate(get_option("replaygate_project") or session.config.rootpath)
        project = Project.open(gate.root)
        comparison = gate.plan(baseline=get_option("replaygate_baseline"), env=get_option("replaygate_env"))
    except UsageError as error:
        raise pytest.UsageError(f"replaygate: {error}") from None
    collector = GateCollector.from_parent(
        session,
        name="replaygate",
        nodeid="replaygate",
        path=gate.root,
        project=project,
        comparison=comparison,
    )
    return session.genitems(collector)
