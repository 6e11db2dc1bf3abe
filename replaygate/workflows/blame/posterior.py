"""Bayesian posterior over the one or two changes that break a sampled case.

It also selects the most informative subsets of changes to test.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

ChangeSubset = frozenset[int]
Cause = tuple[Literal["one", "pair", "independent"], ChangeSubset]

# Weight, pass rate without the cause, pass rate with it.
PASS_RATE_SCENARIOS = np.array([(0.7, 0.95, 0.08), (0.1, 0.7, 0.05), (0.1, 0.95, 0.4), (0.1, 0.8, 0.25)])
PRIOR_ONE, PRIOR_PAIR, PRIOR_INDEPENDENT = 0.7, 0.22, 0.08
SHUFFLE_COUNT = 8


class Posterior:
    """A matrix of cause probabilities.

    Cell (i, j) is change i on the diagonal, both i and j below it, and either of them above it.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._either = np.triu(np.ones((size, size), dtype=bool), 1)
        prior = np.where(self._either, PRIOR_INDEPENDENT, PRIOR_PAIR) / max(1, math.comb(size, 2))
        np.fill_diagonal(prior, PRIOR_ONE / size)
        self._probabilities = prior / prior.sum()
        self._weights = PASS_RATE_SCENARIOS[:, 0, None, None] * self._probabilities
        self._log_likelihood = 0.0
        self._outcomes = [0, 0]
        self._random = np.random.default_rng(0)

    def update_probabilities(self, subset: ChangeSubset, passed: bool) -> None:
        applied = np.zeros(self._size, dtype=bool)
        applied[list(subset)] = True
        broken = (applied[:, None] & applied) | (self._either & (applied[:, None] | applied))
        likelihoods = PASS_RATE_SCENARIOS if passed else 1 - PASS_RATE_SCENARIOS
        self._weights *= np.where(broken, likelihoods[:, 2, None, None], likelihoods[:, 1, None, None])
        total = float(self._weights.sum())
        self._weights /= total
        self._probabilities = self._weights.sum(axis=0)
        self._log_likelihood += math.log(total)
        self._outcomes[passed] += 1

    def find_most_likely_cause(self) -> tuple[Cause, float, float]:
        """Return the most likely cause, its probability among causes, and the odds that any cause exists.

        The odds are against the best-fitting constant pass rate. If no change matters, then for any such rate
        the probability that they ever reach 1/alpha is at most alpha.
        """
        i, j = divmod(int(self._probabilities.argmax()), self._size)
        constant = sum(count * math.log(count / sum(self._outcomes)) for count in self._outcomes if count)
        odds = math.exp(min(self._log_likelihood - constant, 100.0))
        cause: Cause = ("one" if i == j else "pair" if i > j else "independent", frozenset((i, j)))
        return cause, float(self._probabilities[i, j]), odds

    def compute_necessity_probability(self, change: int) -> float:
        """Return the probability that the cause is `change`, alone or together with one other change."""
        return float(
            self._probabilities[change, : change + 1].sum() + self._probabilities[change + 1 :, change].sum()
        )

    def iter_bisecting_subsets(self) -> Iterator[ChangeSubset]:
        """Yield subsets whose probability of failing is close to 0.5. The later ones are fallbacks."""
        either = self._probabilities * self._either
        either += either.T
        both = self._probabilities + self._probabilities.T - either
        # By inclusion-exclusion, a subset's failure probability is a sum over its changes and their pairs.
        single = self._probabilities.diagonal() + either.sum(axis=1)
        joint = both - either
        marginal = single + both.sum(axis=1) - both.diagonal()
        for shuffle in range(SHUFFLE_COUNT):
            # Jitter breaks ties, so that equally probable changes are not always in the same subset.
            order = np.argsort(-marginal * self._random.lognormal(0, 0.1 + shuffle, self._size))
            options = []
            for ranked in (order, order[::-1]):
                preceding_joint = (joint[ranked][:, ranked] * self._either).sum(axis=0)
                distance = np.abs(np.cumsum(single[ranked] + preceding_joint) - 0.5)
                last = int(distance.argmin())
                options.append((float(distance[last]), ranked[: last + 1].tolist()))
            for _, subset in sorted(options):
                yield frozenset(subset)
