"""Track one case's trials and determine which trials it needs next."""

from functools import cached_property
from statistics import fmean
from typing import Literal

from replaygate.verdict.margin import is_at_least_margin
from replaygate.verdict.statistics import screen
from replaygate.verdict.statistics.no_baseline import MAX_WIN_ATTEMPTS
from replaygate.verdict.statistics.records import (
    CaseConclusion,
    PassCounts,
    Purpose,
    SampledCase,
    Side,
    StatisticsSettings,
    Status,
    TrialRequest,
    TrialResult,
)
from replaygate.verdict.statistics.sequential_test import (
    PASS_RATE,
    Measure,
    SequentialTest,
    compute_decreases,
    create_case_test,
)

PAIRS_PER_ROUND = 2
MAX_SCREENS = 12
MAX_EXCESS_MISSING = 5  # Abandon a side once trials without a result exceed the others by this many.
HISTORY_LENGTH = 10
# With this many baseline trials of its own, a comparison ignores the history.
HISTORY_CUTOFF_TRIALS = 3
# Keep sampling a guard that fails this often while its baseline never does.
GUARD_FAILURE_RATE = 0.15

Need = Literal["sweep", "confirm", "baseline", "candidate"] | None
"""A pair, a single screening trial of one side, or nothing."""


class CaseEvidence:
    def __init__(self, case: SampledCase, settings: StatisticsSettings, corpus_size: int) -> None:
        self.case, self._settings, self._corpus_size = case, settings, corpus_size
        self._history = case.history[-HISTORY_LENGTH:]
        self._history_passes = sum([result.passed for result in self._history])
        self._results: dict[Side, list[TrialResult]] = {"baseline": [], "candidate": []}
        self._passes: dict[Side, int] = {"baseline": 0, "candidate": 0}
        self._missing_counts: dict[Side, int] = {"baseline": 0, "candidate": 0}
        self._unpaired: dict[tuple[Purpose, Side], list[TrialResult]] = {}
        self._decrease_test = create_case_test(settings, corpus_size, settings.regress_margin)
        self._stake = screen.compute_stake(corpus_size, has_history=bool(self._history))
        self._earlier_pairs = 0
        self.needs_pair = False
        self._confirming = False
        self.pairs = 0
        self.sweeps: list[dict[Measure, float]] = []
        self.history_decreases: dict[Measure, float] = {}
        """The history's means minus the candidate's first screening trial."""
        self.need: Need = self._find_need()

    @cached_property
    def _increase_test(self) -> SequentialTest:
        return create_case_test(self._settings, self._corpus_size, self._settings.promote_margin)

    @property
    def regressed(self) -> bool:
        return bool(self._decrease_test.confirmed)

    @property
    def improved(self) -> bool:
        return self.pairs > 1 and bool(self._increase_test.confirmed)

    @property
    def abandoned(self) -> bool:
        missing_counts, results = self._missing_counts, self._results
        return (
            missing_counts["baseline"] - len(results["baseline"]) >= MAX_EXCESS_MISSING
            or missing_counts["candidate"] - len(results["candidate"]) >= MAX_EXCESS_MISSING
        )

    @property
    def baseline_trials(self) -> int:
        return len(self._results["baseline"]) or len(self._history)

    @property
    def baseline_rate(self) -> float:
        passes = self._passes["baseline"] if self._results["baseline"] else self._history_passes
        return passes / self.baseline_trials

    def add_result(self, request: TrialRequest, result: TrialResult | None) -> None:
        side = request.side
        if result is None or (result.scores and not all(0 <= score <= 1 for score in result.scores.values())):
            self._missing_counts[side] += 1
            return
        self._results[side].append(result)
        self._passes[side] += result.passed
        if request.purpose != "screen":
            self._pair_result(request.purpose, side, result)
        elif side == "candidate" and self._history and not self.history_decreases:
            self.history_decreases = {PASS_RATE: self._history_passes / len(self._history) - result.passed}
            self.history_decreases.update(_compute_score_decreases(list(self._history), [result]).items())
        self.need = self._find_need()

    def reopen_case(self) -> None:
        self._missing_counts = {"baseline": 0, "candidate": 0}
        self._earlier_pairs = self.pairs
        self.needs_pair = True

    def build_requests(self, sweep: Purpose, max_pairs: int) -> list[TrialRequest]:
        if not (self.need or self.needs_pair) or self.abandoned:
            return []
        if self.need is None or self.need == "sweep" or self.needs_pair:
            return self.build_pair_requests(sweep, 1)
        if self.need == "confirm":
            allowed = self._earlier_pairs + max_pairs - self.pairs
            return self.build_pair_requests("confirm", min(PAIRS_PER_ROUND, allowed))
        remaining = self._count_remaining_guard_trials() if self.need == "candidate" else 0
        return [TrialRequest(self.case.id, self.need, "screen")] * max(1, remaining)

    def build_pair_requests(self, purpose: Purpose, count: int) -> list[TrialRequest]:
        """Return the requests that complete `count` more pairs. The side that runs first alternates."""
        requests = []
        for number in range(count):
            swap = (self.pairs + number + len(self.case.id)) % 2
            sides: tuple[Side, Side] = ("candidate", "baseline") if swap else ("baseline", "candidate")
            for side in sides:
                if len(self._unpaired.get((purpose, side), ())) <= number:
                    requests.append(TrialRequest(self.case.id, side, purpose))
        return requests

    def build_conclusion(self) -> CaseConclusion:
        status: Status = "open" if self.need else "unchanged"
        score = None
        if self.regressed:
            status, score = "regressed", self._decrease_test.confirmed[0]
        elif self.improved and not self.need:
            status, score = "improved", self._increase_test.confirmed[0]
        baseline = PassCounts(self._passes["baseline"], len(self._results["baseline"]))
        candidate = PassCounts(self._passes["candidate"], len(self._results["candidate"]))
        history = PassCounts(sum([result.passed for result in self.case.history]), len(self.case.history))
        failed = candidate.passed < candidate.trials
        cleared_failure = status == "unchanged" and failed
        decreases = _compute_score_decreases(self._results["baseline"], self._results["candidate"])
        return CaseConclusion(
            status=status,
            score=score,
            flaky=cleared_failure and baseline.passed + candidate.passed + history.passed > 0,
            guard_flaky=cleared_failure
            and self.case.kind == "guard"
            and self._count_failures("baseline") > 0,
            guard_unproven=self.case.never_verified and (failed or self._count_remaining_guard_trials() > 0),
            unverified=not baseline.passed and not history.passed,
            baseline=baseline,
            candidate=candidate,
            history=history,
            deltas={name: 0.0 - decrease for name, decrease in decreases.items()},
        )

    def _pair_result(self, purpose: Purpose, side: Side, result: TrialResult) -> None:
        waiting = self._unpaired.get((purpose, "candidate" if side == "baseline" else "baseline"))
        if not waiting:
            self._unpaired.setdefault((purpose, side), []).append(result)
            return
        other = waiting.pop(0)
        decreases = (
            compute_decreases(result, other) if side == "baseline" else compute_decreases(other, result)
        )
        self.pairs += 1
        self.needs_pair = False
        self._decrease_test.add_pair(decreases)
        self._increase_test.add_pair({measure: -decrease for measure, decrease in decreases.items()})
        if purpose == "sweep":
            self.sweeps.append(decreases)
        else:
            self._confirming = True

    def _count_failures(self, side: Side) -> int:
        return len(self._results[side]) - self._passes[side]

    def _count_remaining_guard_trials(self) -> int:
        if not self.case.never_verified or self._count_failures("candidate"):
            return 0
        return max(0, self._settings.guard_trials - len(self._results["candidate"]))

    def _needs_first_pass(self) -> bool:
        """Return whether this is a new win that no build has passed and that has attempts left.

        Such a case is incomplete, which a single failing pair must not decide.
        """
        never_passed = self.case.new and self.case.kind == "win" and not any(self._passes.values())
        return never_passed and len(self._results["candidate"]) < MAX_WIN_ATTEMPTS

    def _find_need(self) -> Need:
        if not self._history and not self.pairs:
            return "sweep"
        if self._decrease_test.confirmed:
            return None
        if not self._results["candidate"] or self._count_remaining_guard_trials() or self._needs_first_pass():
            return "candidate"
        if self._is_guard_suspect() or self._is_score_suspect():
            return "confirm"
        passes, failures = self._passes["baseline"], self._count_failures("baseline")
        if passes + failures < HISTORY_CUTOFF_TRIALS:
            passes += self._history_passes
            failures += len(self._history) - self._history_passes
        candidate_passes, candidate_failures = self._passes["candidate"], self._count_failures("candidate")
        prior = screen.FAILURE_PRIOR if self.case.kind == "failure" else screen.WIN_PRIOR
        need = self._choose_screening_step((passes, failures, candidate_passes, candidate_failures), prior)
        if not need and self._should_test_increase():
            # An increase in passes is a decrease in failures.
            return self._choose_screening_step(
                (failures, passes, candidate_failures, candidate_passes), prior[::-1]
            )
        return need

    def _choose_screening_step(self, counts: screen.Counts, prior: screen.Prior) -> Need:
        if screen.compute_regression_odds(counts, prior) > screen.compute_suspect_threshold(
            self._corpus_size
        ):
            return "confirm"
        _, side = screen.choose_cheapest_step(counts, prior, self._stake)
        screens = len(self._results["baseline"]) + len(self._results["candidate"]) - 2 * self.pairs
        return "confirm" if side and (self._confirming or screens >= MAX_SCREENS) else side

    def _should_test_increase(self) -> bool:
        return self.case.kind == "failure" and not self.improved

    def _is_guard_suspect(self) -> bool:
        if self.case.kind != "guard" or not (failures := self._count_failures("candidate")):
            return False
        excess = failures / len(self._results["candidate"])
        if self._results["baseline"]:
            excess -= 2 * self._count_failures("baseline") / len(self._results["baseline"])
        return self.pairs < max(1, self._settings.guard_trials) or excess >= GUARD_FAILURE_RATE

    def _is_score_suspect(self) -> bool:
        if not self.pairs:
            margin, history_decreases = self._settings.regress_margin, self.history_decreases
            scores = self._results["candidate"][0].scores
            magnitude = abs if self._should_test_increase() else float
            return any(
                name not in history_decreases
                or is_at_least_margin(magnitude(history_decreases[name]), margin)
                for name in scores
            )
        if len(self._decrease_test.summaries) == 1:
            return False
        return any(
            measure is not PASS_RATE and screen.is_score_decrease_plausible(summary)
            for test in (
                [self._decrease_test, self._increase_test]
                if self._should_test_increase()
                else [self._decrease_test]
            )
            for measure, summary in test.summaries.items()
        )


def _compute_score_decreases(baseline: list[TrialResult], candidate: list[TrialResult]) -> dict[str, float]:
    def collect_values(results: list[TrialResult], name: str) -> list[float]:
        return [result.scores[name] for result in results if name in result.scores]

    names = sorted({name for result in candidate for name in result.scores})
    return {
        name: fmean(baseline_values) - fmean(collect_values(candidate, name))
        for name in names
        if (baseline_values := collect_values(baseline, name))
    }
