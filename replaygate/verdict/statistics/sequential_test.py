"""Sequential tests by betting on pairs of trials, one per build. Only these can confirm a change.

Under the null hypothesis, no bet has a positive expected gain. By Ville's inequality, wealth that starts at 1
then reaches 1/alpha with probability at most alpha, under any stopping rule.
"""

import math
from functools import lru_cache

from replaygate.verdict.margin import is_at_least_margin
from replaygate.verdict.statistics.records import StatisticsSettings, TrialResult

PASS_RATE = None
Measure = str | None
"""A score's name, or PASS_RATE."""

# A bet is its share of the initial wealth and its wealth multipliers for a decrease, an increase and a tie.
Bets = tuple[tuple[float, float, float, float], ...]


def _build_sign_bet(share: float, stake: float) -> tuple[float, float, float, float]:
    """Return a bet that is fair if decreases are no more likely than increases."""
    return share, 1 + stake, 1 - stake, 1.0


def _build_compound_bet(share: float, stake: float) -> tuple[float, float, float, float]:
    """Return a bet that the baseline passes, compounded with a bet that the candidate fails.

    It grows twice as fast on a total regression, but loses on ties. At a common pass rate p the mean payout
    is 1 - (stake * (2p - 1))**2, which is at most 1.
    """
    return share, (1 + stake) ** 2, (1 - stake) ** 2, 1 - stake**2


CASE_BETS: Bets = (
    _build_compound_bet(0.45, 0.95),
    _build_compound_bet(0.2, 0.65),
    _build_sign_bet(0.2, 0.95),
    _build_sign_bet(0.15, 0.6),
)
SCORE_BETS: Bets = (_build_sign_bet(0.6, 0.99), _build_sign_bet(0.25, 0.7), _build_sign_bet(0.15, 0.4))
SUITE_BETS: Bets = (
    _build_sign_bet(0.2, 0.2),
    _build_sign_bet(0.4, 0.4),
    _build_sign_bet(0.2, 0.65),
    _build_sign_bet(0.2, 0.95),
)


@lru_cache(maxsize=65536)
def compute_log_wealth(bets: Bets, decrease_count: int, increase_count: int, tie_count: int) -> float:
    logs = [
        math.log(share)
        + decrease_count * math.log(decrease_payout)
        + increase_count * math.log(increase_payout)
        + tie_count * math.log(tie_payout)
        for share, decrease_payout, increase_payout, tie_payout in bets
    ]
    max_log = max(logs)
    return max_log + math.log(sum(math.exp(value - max_log) for value in logs))


def compute_decreases(baseline: TrialResult, candidate: TrialResult) -> dict[Measure, float]:
    """Return baseline minus candidate for the pass rate and for each score that both results have."""
    decreases: dict[Measure, float] = {PASS_RATE: baseline.passed - candidate.passed}
    if baseline.scores:
        for name in sorted(baseline.scores.keys() & candidate.scores.keys()):
            decreases[name] = baseline.scores[name] - candidate.scores[name]
    return decreases


class DecreaseSummary:
    """A running summary of baseline minus candidate. A difference under the margin is a tie."""

    __slots__ = ("count", "decrease_count", "increase_count", "margin", "sum_of_squares", "total")

    def __init__(self, margin: float = 0.0) -> None:
        self.margin = margin
        self.count = self.decrease_count = self.increase_count = 0
        self.total = self.sum_of_squares = 0.0

    def add_decrease(self, decrease: float) -> None:
        self.count += 1
        if decrease:
            self.total += decrease
            self.sum_of_squares += decrease * decrease
            self.decrease_count += is_at_least_margin(decrease, self.margin)
            self.increase_count += is_at_least_margin(-decrease, self.margin)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0


class SequentialTest:
    """Tests the pass rate and every score for a decrease. A confirmed decrease is final."""

    def __init__(self, alpha: float, margin: float, pass_bets: Bets, score_bets: Bets) -> None:
        self._alpha, self._margin = alpha, margin
        self._pass_bets, self._score_bets = pass_bets, score_bets
        self.summaries: dict[Measure, DecreaseSummary] = {}
        self.confirmed: list[Measure] = []

    def add_pair(self, pair: dict[Measure, float]) -> None:
        for measure, decrease in pair.items():
            if (summary := self.summaries.get(measure)) is None:
                summary = self.summaries[measure] = DecreaseSummary(
                    0.0 if measure is PASS_RATE else self._margin
                )
            summary.add_decrease(decrease)
            if decrease > 0 and not self.confirmed and self._is_decrease_confirmed(measure, summary):
                self.confirmed.append(measure)

    def _is_decrease_confirmed(self, measure: Measure, summary: DecreaseSummary) -> bool:
        if summary.decrease_count <= summary.increase_count or not is_at_least_margin(
            summary.mean, summary.margin
        ):
            return False
        # Scores are not known in advance. The shares 1/2, 1/6, 1/12... sum to 1 however many appear.
        rank = list(self.summaries).index(measure) + 1
        bets = self._pass_bets if measure is PASS_RATE else self._score_bets
        tie_count = summary.count - summary.decrease_count - summary.increase_count
        return compute_log_wealth(
            bets, summary.decrease_count, summary.increase_count, tie_count
        ) >= math.log(rank * (rank + 1) / self._alpha)


def create_case_test(settings: StatisticsSettings, corpus_size: int, margin: float) -> SequentialTest:
    """Return the test for one case. The cases share half of the false-alarm rate equally."""
    return SequentialTest(settings.false_alarm_rate / 2 / corpus_size, margin, CASE_BETS, SCORE_BETS)


def create_suite_test(settings: StatisticsSettings) -> SequentialTest:
    """Return the test for the entire corpus, which has the other half of the false-alarm rate."""
    return SequentialTest(settings.false_alarm_rate / 2, settings.regress_margin, SUITE_BETS, SUITE_BETS)
