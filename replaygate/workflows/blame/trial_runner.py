"""Run and store trials of partial builds, using the gate run's grading config and budget."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.corpus.grading_config import GradingConfig
from replaygate.corpus.merge import CorpusEntry
from replaygate.errors import StoreError, UsageError
from replaygate.inputs.project import Project
from replaygate.model.agent_metadata import AgentMetadata
from replaygate.model.trial import Grade, Run, Side
from replaygate.trials.budget import Budget
from replaygate.trials.context_providers import fetch_live_texts
from replaygate.trials.hermetic import HermeticTrialRunner
from replaygate.trials.progress import Progress
from replaygate.trials.runner import BuildRunner
from replaygate.trials.runtime import TrialRuntime
from replaygate.trials.sampled.rounds import MAX_CONSECUTIVE_OUTAGES, RoundExecutor, TrialOrder
from replaygate.trials.sampled.runner import SampledTrialRunner, TrialTarget
from replaygate.trials.sampled.selection import SampledCase, select_sampled_cases
from replaygate.trials.sampled.store import LiveTrial
from replaygate.verdict.trial_rows import TrialRow, build_trial_row, create_trial_without_run
from replaygate.workflows.blame.changes import BuildChanges
from replaygate.workflows.blame.safety import AgentTools, find_exposed_tool

AppliedChanges = frozenset[str]

PROBE_PURPOSE = "probe"
_COMPARISON_CACHE_SIZE = 64
_MAX_OPEN_SESSIONS = 4  # Confirmation alternates between a few subsets, and loading an agent is slow.


class SearchAbortedError(Exception):
    """No more live trials can run. The message gives the reason."""


class BlameTrialRunner(ExitStack):
    """Runs cases on the baseline with subsets of the candidate's changes applied."""

    def __init__(
        self,
        project: Project,
        comparison: Comparison,
        changes: BuildChanges,
        progress: Progress,
        budget: Budget,
        live_texts: ProviderTexts,
    ) -> None:
        super().__init__()
        spec = replace(comparison.spec, options=replace(comparison.spec.options, fresh=False))
        self.comparison = dataclasses.replace(comparison, spec=spec)
        self._project, self._budget, self._live_texts = project, budget, live_texts
        self.rejections: dict[tuple[AppliedChanges, GradingConfig], str] = {}
        """The reason why each rejected subset was not run."""
        self._changes, self._progress = changes, progress
        self._sessions: dict[AppliedChanges, _PartialBuildSession] = {}
        self._grades: dict[AppliedChanges, dict[str, Grade]] = {}
        self._sampled_cases: dict[str, SampledCase | None] = {}
        self._consumed_counts: Counter[tuple[AppliedChanges, str]] = Counter()
        self._startup_metadata: dict[Side, AgentMetadata] = {}
        self._get_partial_comparison = lru_cache(_COMPARISON_CACHE_SIZE)(self._create_partial_comparison)
        self._abort_reason: str | None = None
        self._outage_count = 0
        self.callback(self._close_oldest_sessions, 0)

    def grade_context(self, applied: AppliedChanges, entry: CorpusEntry) -> Grade | None:
        """Grade only the context checks of `entry`, which do not need the agent."""
        try:
            comparison, live_texts = self._get_partial_comparison(applied)
            context = comparison.resolve_context("candidate", entry, live_texts)
        except UsageError as error:
            return self._reject_subset(applied, entry, error)
        row = build_trial_row(entry, "candidate", 0, create_trial_without_run(), context)
        return None if context.missing_providers else row.grade

    def run_hermetic_trial(
        self, applied: AppliedChanges, entry: CorpusEntry, batch_entries: Iterable[CorpusEntry]
    ) -> Grade | None:
        """Return the hermetic grade of `entry` with the `applied` changes.

        `batch_entries` are replayed at the same time, because their searches will probably need this subset
        next.
        """
        grades = self._grades.setdefault(applied, {})
        if entry.id not in grades and (applied, entry.grading_config) not in self.rejections:
            compatible = (
                other
                for other in batch_entries
                if other.grading_config is entry.grading_config and other is not entry
            )
            entries = [entry, *(other for other in compatible if other.id not in grades)]
            try:
                rows = _replay_entries(self._open_session(applied, entry).hermetic_runner, entries)
            except UsageError as error:
                return self._reject_subset(applied, entry, error)
            grades |= {row.entry.id: row.grade for row in reversed(rows) if row.side == "candidate"}
        return grades.get(entry.id)

    def run_sampled_trial(self, applied: AppliedChanges, entry: CorpusEntry) -> Grade | None:
        """Return the grade of the subset's next sampled trial of `entry`.

        Stored trials are used before new ones are run, and no trial is returned twice.
        """
        if (applied, entry.grading_config) in self.rejections:
            return None
        if entry.id not in self._sampled_cases:
            self._sampled_cases[entry.id] = next(
                select_sampled_cases(self.comparison, _replay_entries(self._real_build_runner, [entry])), None
            )
        try:
            session = self._open_session(applied, entry)
            if (target := session.resolve_target(entry, self._sampled_cases[entry.id])) is None:
                return None
            trial_index, stored = self._consumed_counts[applied, entry.id], session.stored[entry.id]
            live_trial = (
                stored[trial_index] if trial_index < len(stored) else self._run_live_trial(session, target)
            )
            trial = session.sampled_runner.apply_judges(target, live_trial)
        except UsageError as error:
            return self._reject_subset(applied, entry, error)
        is_transient_skip = trial.run.stop and trial.run.stop.is_transient and not trial.grade.failures
        self._consumed_counts[applied, entry.id] += not is_transient_skip
        return trial.grade

    def _run_live_trial(self, session: _PartialBuildSession, target: TrialTarget) -> LiveTrial:
        if target.case.needs_live and not self.comparison.spec.options.live:
            raise SearchAbortedError("its trials call the model, so run with --live")
        if self._abort_reason is None:
            rounds = RoundExecutor(session.sampled_runner)
            self._progress.add_trials(1)
            trials = [live_trial for _, live_trial in rounds.run_round([TrialOrder(target, PROBE_PURPOSE)])]
            self._progress.advance_trials(1)
            abort = trials[0].trial.run.stop if trials else None
            self._outage_count = self._outage_count + 1 if abort and abort.is_transient else 0
            if not (
                abort_reason := rounds.abort_reason
                or (abort if self._outage_count >= MAX_CONSECUTIVE_OUTAGES else None)
            ):
                return trials[0]
            self._abort_reason = f"{abort_reason.detail}; the same command goes on from here"
        raise SearchAbortedError(self._abort_reason)

    def _reject_subset(self, applied: AppliedChanges, entry: CorpusEntry, error: UsageError) -> Grade | None:
        """Record why the subset cannot run, and return None. A partial change often fails to load."""
        if isinstance(error, StoreError):
            raise error
        self.rejections[applied, entry.grading_config] = str(error)
        return None

    def _create_partial_comparison(self, applied: AppliedChanges) -> tuple[Comparison, ProviderTexts]:
        """Return the comparison of the build with the `applied` changes, and its live provider texts."""
        comparison = self.comparison.with_candidate(self._changes.create_partial_build(applied))
        return comparison, fetch_live_texts(self._project, comparison)

    def _open_session(self, applied: AppliedChanges, entry: CorpusEntry) -> _PartialBuildSession:
        if (session := self._sessions.pop(applied, None)) is None:
            self._close_oldest_sessions(_MAX_OPEN_SESSIONS - 1)
            comparison, live_texts = self._create_partial_comparison(applied)
            session = _PartialBuildSession(
                self._project, comparison, self._progress, self._budget, live_texts
            )
        self._sessions[applied] = session
        if entry.grading_config not in session.safe_configs:
            if tool := self._find_exposed_tool(
                _prepare_runners(session.hermetic_runner, entry)["candidate"], entry
            ):
                raise UsageError(f"it might really run the tool {tool}")
            session.safe_configs.add(entry.grading_config)
        return session

    def _find_exposed_tool(self, runner: BuildRunner, entry: CorpusEntry) -> str | None:
        partial_agent = AgentTools(
            runner.build, runner.agent_metadata, runner.get_grader(entry.grading_config).rules
        )
        real_runners = _prepare_runners(self._real_build_runner, entry)
        if (
            find_exposed_tool(
                partial_agent,
                [
                    AgentTools.from_build(real_runner.build, real_runner.agent_metadata)
                    for real_runner in real_runners.values()
                ],
            )
            is None
        ):
            return None
        # A tool that is declared only at runtime does not count as missing from a partial build that has not
        # run.
        self._startup_metadata = self._startup_metadata or {
            side: self._load_agent_metadata(real_runner) for side, real_runner in real_runners.items()
        }
        metadata = {
            side: _filter_shared_tools(
                real_runner.agent_metadata, self._startup_metadata[side], runner.agent_metadata
            )
            for side, real_runner in real_runners.items()
        }
        return find_exposed_tool(
            partial_agent,
            [AgentTools.from_build(real_runners[side].build, metadata[side]) for side in real_runners],
        )

    def _load_agent_metadata(self, runner: BuildRunner) -> AgentMetadata:
        pool = self._workspace.create_pool(runner.build_launch_spec(), 1, Run)
        status = pool.get_status()
        pool.close()
        return msgspec.convert(status, AgentMetadata)

    @cached_property
    def _workspace(self) -> TrialRuntime:
        return self.enter_context(TrialRuntime(self._project))

    @cached_property
    def _real_build_runner(self) -> HermeticTrialRunner:
        """The runner of the baseline and the candidate, whose trials the gate has stored."""
        return HermeticTrialRunner(
            self.comparison, self._workspace, Progress(), self._budget, self._live_texts
        )

    def _close_oldest_sessions(self, max_open: int) -> None:
        while len(self._sessions) > max_open:
            self._sessions.pop(next(iter(self._sessions))).close()


class _PartialBuildSession(ExitStack):
    """The snapshot and workers of one partial build."""

    def __init__(
        self,
        project: Project,
        comparison: Comparison,
        progress: Progress,
        budget: Budget,
        live_texts: ProviderTexts,
    ) -> None:
        super().__init__()
        self._workspace = self.enter_context(TrialRuntime(project))
        self.hermetic_runner = HermeticTrialRunner(comparison, self._workspace, progress, budget, live_texts)
        self._budget = budget
        self.safe_configs: set[GradingConfig] = set()
        self.stored: dict[str, list[LiveTrial]] = {}
        self._targets: dict[str, TrialTarget | None] = {}

    @cached_property
    def sampled_runner(self) -> SampledTrialRunner:
        return self.enter_context(
            SampledTrialRunner(self.hermetic_runner.runners, self._workspace, self._budget)
        )

    def resolve_target(self, entry: CorpusEntry, gate_case: SampledCase | None) -> TrialTarget | None:
        """Return the trial target of `entry`, or None if it is not sampled.

        It switches to the live model where the gate did, or earlier if it diverges from the recording
        earlier.
        """
        if entry.id not in self._targets:
            partial_case = next(
                select_sampled_cases(
                    self.hermetic_runner.comparison, _replay_entries(self.hermetic_runner, [entry])
                ),
                None,
            )
            case = (
                partial_case
                if gate_case is None
                or (partial_case and not set(gate_case.replayed_steps) <= set(partial_case.replayed_steps))
                else gate_case
            )
            target = self._targets[entry.id] = case and self.sampled_runner.build_targets(case)["candidate"]
            self.stored[entry.id] = self.sampled_runner.load_stored_trials(target) if target else []
        return self._targets[entry.id]


def _replay_entries(hermetic_runner: HermeticTrialRunner, entries: list[CorpusEntry]) -> list[TrialRow]:
    for side in hermetic_runner.comparison.builds:
        hermetic_runner.replay_side(side, entries)
    return [row for by_case in hermetic_runner.rows.values() for rows in by_case.values() for row in rows]


def _prepare_runners(hermetic_runner: HermeticTrialRunner, entry: CorpusEntry) -> dict[Side, BuildRunner]:
    """Return each side's runner with its agent's tools loaded, without running a trial."""
    runners = hermetic_runner.runners
    for side in runners.comparison.builds:
        runners.get_runner(side).build_jobs([(entry, runners.resolve_context(side, entry))])
    return runners.by_side


def _filter_shared_tools(metadata: AgentMetadata, *others: AgentMetadata) -> AgentMetadata:
    return AgentMetadata(
        {name: tool for name, tool in metadata.tools.items() if any(name in o.tools for o in others)}
    )
