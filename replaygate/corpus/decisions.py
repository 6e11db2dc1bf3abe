"""Decision files, the only way for a candidate to change the obligations of its baseline."""

from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import msgspec

from replaygate.corpus.case_ids import to_file_stem
from replaygate.corpus.decision_scope import describe_setting_code
from replaygate.corpus.grading_config import compute_setting_digest, covers_setting_change
from replaygate.inputs.builds.build import DECISION_SUFFIX, DECISIONS_DIRECTORY, Build, is_decision_path
from replaygate.inputs.documents.parser import read_document
from replaygate.model.case import Decision
from replaygate.model.digest import compute_digest


class Decisions:
    """The decisions of both builds.

    One that only the candidate has is *new*: no review has accepted it yet.
    """

    def __init__(self, baseline: Build | None, candidate: Build) -> None:
        self._baseline, self._candidate = baseline or candidate, candidate
        self.committed = load_decisions(candidate)
        """All decision files of the candidate."""
        self.baseline_decisions = self.committed if baseline is None else load_decisions(baseline)
        self._accepted = {compute_digest(decision) for decision in self.baseline_decisions}
        self.new = [decision for decision in self.committed if self.is_new(decision)]
        self._by_scenario: dict[str, list[Decision]] = {}
        restored_at: dict[str | None, float] = {}
        for decision in sorted(self.baseline_decisions, key=_get_timestamp):
            if decision.new != decision.old:
                restored_at[decision.new] = _get_timestamp(decision)
        for decision in (*self.baseline_decisions, *self.new):
            # A later blessing that restores the old version undoes the decisions about that version.
            is_undone = not self.is_new(decision) and _get_timestamp(decision) < restored_at.get(
                decision.old, 0
            )
            if decision.case is not None and not is_undone:
                self._by_scenario.setdefault(decision.old, []).append(decision)

    @cached_property
    def candidate_decisions(self) -> list[Decision]:
        """The candidate's decisions, without those that were made for another version of a tool."""
        return [
            decision
            for decision in self.committed
            if not (decision.setting or "").startswith("tool:") or self._covers_tool(decision)
        ]

    def is_tool_blessed(self, name: str) -> bool:
        """Return whether a decision covers the candidate's version of the tool `name`.

        That is a new decision for exactly this change, or an accepted one whose result both builds have.
        """
        return any(decision.setting == f"tool:{name}" for decision in self.candidate_decisions)

    def _covers_tool(self, decision: Decision) -> bool:
        if self.is_new(decision):
            return covers_setting_change(decision, self._baseline, self._candidate)
        setting = decision.setting or ""
        if decision.new != compute_setting_digest(self._candidate.config, setting):
            return False
        before, after = (
            describe_setting_code(build, setting, is_candidate=False)
            for build in (self._baseline, self._candidate)
        )
        return before == after and (not decision.after or after.items() <= decision.after.items())

    def is_new(self, decision: Decision) -> bool:
        return compute_digest(decision) not in self._accepted

    def get_for_scenario(self, scenario: str) -> list[Decision]:
        """Return the decisions about `scenario`, accepted ones first."""
        return self._by_scenario.get(scenario, [])


def _get_timestamp(decision: Decision) -> float:
    return decision.at.timestamp() if decision.at else 0


def load_decisions(build: Build) -> list[Decision]:
    paths = filter(is_decision_path, build.files)
    return [read_document(path, build.read_file(path) or b"").convert_single(Decision) for path in paths]


def build_decision_file(root: Path, decision: Decision) -> tuple[Path, bytes]:
    """Return the path and content of the file for `decision`.

    Each has a separate file, so branches never conflict.
    """
    from replaygate.inputs.documents.yaml_text import format_yaml

    timestamped = msgspec.structs.replace(decision, at=datetime.now(UTC))
    subject = to_file_stem(decision.case or decision.setting or "")
    name = f"{decision.action}-{subject}-{compute_digest(timestamped)[:8]}"
    return root / f"{DECISIONS_DIRECTORY}{name}{DECISION_SUFFIX}", format_yaml(
        msgspec.to_builtins(timestamped)
    )
