"""Decide whether a case needs more trials. These priors choose what to run and never confirm a change."""

import math
from functools import lru_cache

from replaygate.verdict.margin import TOLERANCE, is_at_least_margin
from replaygate.verdict.statistics.records import Side
from replaygate.verdict.statistics.sequential_test import DecreaseSummary

# Pass rates of tasks on tau-bench fit Beta(0.65, 0.85). A case was captured from one pass, or one failure.
WIN_PRIOR = (1.65, 0.85)
FAILURE_PRIOR = (0.65, 1.85)
# The regressions to screen for: (weight, baseline pass rate, candidate pass rate).
REGRESSION_HYPOTHESES = ((0.85, 0.95, 0.05), (0.1, 0.9, 0.2), (0.03, 0.7, 0.05), (0.02, 0.97, 0.5))
# The cost, in trials, of clearing a case at even odds of a regression. Set by benchmarks/verdict_power.py.
STAKE_WITHOUT_HISTORY = 10.0
STAKE_WITH_HISTORY = 8.0
CORPUS_STAKE = 200.0  # A small corpus can afford more trials per case.
LOOKAHEAD = 4
SCORE_NOISE = 0.15  # Prior standard deviation of a score's differences, weighted as one pair.
# A decrease under this many deviations takes too many pairs to confirm for one case.
SCORE_EFFECT = 0.8

Prior = tuple[float, float]
Counts = tuple[int, int, int, int]
"""The baseline's passes and failures, then the candidate's."""


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@lru_cache(maxsize=65536)
def compute_regression_odds(counts: Counts, prior: Prior) -> float:
    """Return the Bayes factor for a regression against one pass rate common to both builds."""
    base_passes, base_failures, passes, failures = counts
    a, b = prior[0] + base_passes + passes, prior[1] + base_failures + failures
    unchanged = _compute_log_beta(a, b) - _compute_log_beta(*prior)
    logs = (
        base_passes * math.log(high)
        + base_failures * math.log(1 - high)
        + passes * math.log(low)
        + failures * math.log(1 - low)
        for _, high, low in REGRESSION_HYPOTHESES
    )
    return sum(
        hypothesis[0] * math.exp(min(log - unchanged, 100.0))
        for hypothesis, log in zip(REGRESSION_HYPOTHESES, logs, strict=True)
    )


@lru_cache(maxsize=65536)
def choose_cheapest_step(
    counts: Counts, prior: Prior, stake: float, lookahead: int = LOOKAHEAD
) -> tuple[float, Side | None]:
    """Return the expected cost in trials and the side to run next, or None to clear the case.

    Clearing costs `stake` times the odds of a regression. A trial costs 1, plus the best step after it.
    """
    clearing_cost = stake * compute_regression_odds(counts, prior)
    if clearing_cost <= 1:
        return clearing_cost, None
    if not lookahead:
        # Approximate trials needed to refute these odds.
        return min(clearing_cost, 4 + 2 * math.log(clearing_cost)), None
    a, b, c, d = counts
    rate = (prior[0] + a + c) / (sum(prior) + sum(counts))

    def compute_cost(if_passed: Counts, if_failed: Counts) -> float:
        after_pass, _ = choose_cheapest_step(if_passed, prior, stake, lookahead - 1)
        after_failure, _ = choose_cheapest_step(if_failed, prior, stake, lookahead - 1)
        return 1 + rate * after_pass + (1 - rate) * after_failure

    steps: list[tuple[float, Side | None]] = [
        (clearing_cost, None),
        (compute_cost((a, b, c + 1, d), (a, b, c, d + 1)), "candidate"),
        (compute_cost((a + 1, b, c, d), (a, b + 1, c, d)), "baseline"),
    ]
    return min(steps, key=lambda step: step[0])


def compute_stake(corpus_size: int, *, has_history: bool) -> float:
    return max(STAKE_WITH_HISTORY if has_history else STAKE_WITHOUT_HISTORY, CORPUS_STAKE / corpus_size)


def compute_suspect_threshold(corpus_size: int) -> float:
    """Return the odds above which screening switches from single trials to pairs."""
    return min(50.0, 2.0 * corpus_size)


def is_score_decrease_plausible(summary: DecreaseSummary) -> bool:
    """Return whether the mean decrease plus its standard error reaches the margin and exceeds the noise."""
    if summary.sum_of_squares < TOLERANCE**2:
        return False
    deviation = math.sqrt(
        (SCORE_NOISE**2 + summary.sum_of_squares - summary.total * summary.mean) / summary.count
    )
    upper_estimate = summary.mean + deviation / math.sqrt(summary.count)
    return is_at_least_margin(upper_estimate, summary.margin) and upper_estimate >= SCORE_EFFECT * deviation
