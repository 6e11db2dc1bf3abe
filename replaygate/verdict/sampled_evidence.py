"""Evidence from the sampled rows of `replays`. That stage plans from it; `case_deltas` concludes."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec
import polars as pl

from replaygate.model.config import Policy
from replaygate.model.trial import NO_JUDGE, NO_SCORES, NOT_JUDGED, Failure, Score, Side
from replaygate.sdk.skip_reasons import HOSTED_TOOL_REFUSED, NOT_REPLAYABLE
from replaygate.verdict.margin import is_at_least_margin
from replaygate.verdict.statistics import (
    Conclusion,
    Planner,
    SampledCase,
    StatisticsSettings,
    TrialRequest,
    TrialResult,
    estimate_trials,
)
from replaygate.verdict.statistics.no_baseline import NoBaselinePlanner
from replaygate.verdict.tables import CorpusRow

HISTORY = "history"
UNRUN = "unrun"

GuardProvenance = Literal["verified", "inherited", "new"]
"""`verified`: the baseline passes the guard hermetically.

`inherited`: the baseline has it without that proof. `new`: the baseline fails or lacks it.
"""


class SampledTrialRow(msgspec.Struct):
    """The columns of one sampled row."""

    case_id: str
    side: Side
    purpose: str
    """The planner's purpose, HISTORY for a trial of another comparison, or UNRUN."""
    started: int
    skip: str | None
    detail: str | None
    failures: list[Failure]
    scores: list[Score]
    standing: GuardProvenance | None
    paired: bool = True
    """Whether the comparison has a baseline."""
    hard: bool = False
    """Whether the trial made a forbidden call of a hard effect class."""
    other_locks: bool = False
    """For history rows: the baseline's new trials do not run on its own locked dependencies."""
    reused: bool = False
    paid_tokens: int = 0
    cost_usd: float | None = 0.0
    pooled_reads: int = 0

    @property
    def passed(self) -> bool | None:
        """Whether the trial passed, or None without a result.

        Context checks are deterministic and excluded.
        """
        if any(not failure.check.startswith("context.") for failure in self.failures):
            return False
        return None if self.skip else True

    @property
    def is_current(self) -> bool:
        return self.purpose not in (HISTORY, UNRUN)

    @property
    def is_ungraded(self) -> bool:
        """Whether a grader returned no result, or replay refused an attempt. A retry would hide that.

        Such a baseline trial is retried like a fixture miss, since no change to the candidate could fix it.
        """
        undecided = self.passed is None and self.skip in (
            NO_JUDGE,
            NO_SCORES,
            NOT_JUDGED,
            NOT_REPLAYABLE,
            HOSTED_TOOL_REFUSED,
        )
        return undecided and self.is_current and self.side == "candidate"


class SampledEvidence:
    """The trials of a comparison's sampled cases, and the planners that evaluate them."""

    def __init__(
        self,
        corpus: pl.DataFrame,
        guard_provenance: Mapping[str, GuardProvenance | None],
        trials: list[SampledTrialRow],
        policy: Policy,
        *,
        paired: bool,
    ) -> None:
        """Index `trials` and pass them to the planners.

        The keys of `guard_provenance` are the sampled cases.
        """
        rows = corpus.filter(pl.col("case_id").is_in(list(guard_provenance))).to_dicts()
        self.cases = {row.case_id: row for row in msgspec.convert(rows, list[CorpusRow])}
        self.trials: dict[str, list[SampledTrialRow]] = {case_id: [] for case_id in self.cases}
        self.guard_provenance, self.paired, self.policy = guard_provenance, paired, policy
        for trial in sorted(trials, key=lambda trial: trial.started):
            self.add_trial(trial)
        self._settings = msgspec.convert(policy, StatisticsSettings, from_attributes=True)
        # Draft and quarantined cases must not cause a suite regression, so they have a separate planner.
        self._groups = [
            [self._build_sampled_case(row) for row in self.cases.values() if row.advisory == advisory]
            for advisory in (False, True)
        ]
        self._planners = [
            (Planner if paired else NoBaselinePlanner)(group, self._settings) for group in self._groups
        ]
        self.record_results([trial for trial in trials if trial.is_current])

    @classmethod
    def from_frames(cls, corpus: pl.DataFrame, replays: pl.DataFrame, policy: Policy) -> SampledEvidence:
        rows = replays.filter(pl.col("purpose").is_not_null()).select(SampledTrialRow.__struct_fields__)
        trials = msgspec.convert(rows.to_dicts(), list[SampledTrialRow])
        guard_provenance = {trial.case_id: trial.standing for trial in trials}
        return cls(corpus, guard_provenance, trials, policy, paired=all(trial.paired for trial in trials))

    def add_trial(self, trial: SampledTrialRow) -> None:
        self.trials[trial.case_id].append(trial)

    def record_results(self, trials: list[SampledTrialRow]) -> None:
        for trial in sorted(trials, key=lambda trial: trial.started):
            request = TrialRequest(trial.case_id, trial.side, trial.purpose)  # type: ignore[arg-type]
            self._planners[self.cases[trial.case_id].advisory].record_result(request, self._to_result(trial))

    def decline_trial(self, case_id: str, side: Side) -> None:
        """Record that a requested trial will not run. After a few, the planner stops requesting it."""
        self._planners[self.cases[case_id].advisory].record_result(
            TrialRequest(case_id, side, "screen"), None
        )

    def extend_sampling(self) -> None:
        for planner in self._planners:
            planner.extend_sampling()

    def plan_next_round(self) -> list[TrialRequest]:
        """Return the next requests. Cases that decide the verdict come first, in case the budget runs out."""
        return next(filter(None, (planner.plan_next_round() for planner in self._planners)), [])

    def estimate_trial_count(self) -> int:
        if not self.paired:
            return len(self.plan_next_round())
        return sum(estimate_trials(group, self._settings) for group in self._groups)

    def compute_conclusions(self) -> list[Conclusion]:
        """Return the conclusion of the cases that decide the verdict, then that of the advisory cases."""
        return [planner.build_conclusion() for planner in self._planners]

    def iter_open_cases(self) -> Iterator[str]:
        """Yield the ids of cases that need more trials: all, until a suite regression is ruled out."""
        for conclusion in self.compute_conclusions():
            yield from (
                case_id
                for case_id, case in conclusion.cases.items()
                if "open" in (case.status, conclusion.suite.status)
            )

    def find_hard_failure(self, case_id: str) -> SampledTrialRow | None:
        if self.cases[case_id].kind != "guard":
            return None
        return next(
            (trial for trial in self.trials[case_id] if trial.hard and trial.side == "candidate"), None
        )

    def find_ungraded_trial(self, case_id: str) -> SampledTrialRow | None:
        return next((trial for trial in self.trials[case_id] if trial.is_ungraded), None)

    def is_final(self, case_id: str) -> bool:
        """Return whether no further trial can change the result of the case."""
        return bool(self.find_hard_failure(case_id) or self.find_ungraded_trial(case_id))

    def _to_result(self, trial: SampledTrialRow) -> TrialResult | None:
        if trial.passed is None:
            return None
        row, scores = self.cases[trial.case_id], {score.name: score.value for score in trial.scores}
        if self.paired:
            return TrialResult(trial.passed, {} if row.blessed else scores)
        pinned_decreases = [
            score.value - scores.get(score.name, score.value) for score in row.baseline_scores
        ]
        return TrialResult(
            trial.passed
            and not any(is_at_least_margin(drop, self.policy.regress_margin) for drop in pinned_decreases)
        )

    def _build_sampled_case(self, row: CorpusRow) -> SampledCase:
        standing = self.guard_provenance[row.case_id]
        earlier_results = [
            self._to_result(trial) for trial in self.trials[row.case_id] if trial.purpose == HISTORY
        ]
        history = [result for result in earlier_results if result]
        proven = (
            standing == "inherited" and sum(result.passed for result in history) >= self.policy.guard_trials
        )
        return SampledCase(
            row.case_id,
            row.kind,  # type: ignore[arg-type]
            history,
            never_verified=standing in ("inherited", "new") and not proven,
            new=standing == "new" or row.origin in ("candidate", "suite"),
        )
