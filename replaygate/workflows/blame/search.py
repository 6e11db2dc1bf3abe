"""Search subsets of changes for those that break a case. Deterministic, with no I/O."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from replaygate.model.blame import Kind
from replaygate.verdict.statistics import compute_fisher_p_value
from replaygate.workflows.blame.posterior import Cause, ChangeSubset, Posterior

TrialFunction = Callable[[frozenset[str]], bool | None]
"""Runs the case once on the baseline with these changes applied: passed, failed, or None for no result."""

FALSE_BLAME_RATE = 0.01
MIN_CAUSE_PROBABILITY = 0.995
FUTILITY_ODDS = 1e-3
MAX_EXCESS_MISSING_RESULTS = (
    4  # A subset is avoided once its missing results outnumber its results by this many.
)
ENDPOINT_TRIAL_PAIRS = 10
RANDOM_SPLITS = 16
# A larger group of inseparable changes would consist mostly of false positives.
MAX_INSEPARABLE_CHANGES = 4


class BlameResult(Struct, frozen=True):
    kind: Kind
    culprits: tuple[str, ...]
    """Empty for `unknown`, and for `several` when noise prevents identifying them."""
    trials: int


def find_culprits(
    changes: Sequence[str], run_trial: TrialFunction, *, hermetic: bool = False, max_trials: int = 200
) -> BlameResult:
    """Attribute a regression to some of `changes`, confirmed by removing them.

    With `hermetic`, each subset runs once and its result is treated as deterministic. The result is `unknown`
    if `max_trials` are insufficient. To stop earlier, make `run_trial` raise, or return None from then on.
    """
    names = list(dict.fromkeys(changes))
    evaluator = _SubsetEvaluator(names, run_trial, max_trials)
    search = _search_hermetic if hermetic else _search_sampled
    try:
        kind, culprits = search(evaluator) if names else UNKNOWN
    except _TrialLimitError:
        kind, culprits = UNKNOWN
    return BlameResult(kind, tuple(names[index] for index in sorted(culprits)), evaluator.trials)


SearchResult = tuple[Kind, ChangeSubset]
EMPTY_SUBSET: ChangeSubset = frozenset()
UNKNOWN: SearchResult = ("unknown", EMPTY_SUBSET)


class _TrialLimitError(Exception):
    pass


class _SubsetEvaluator:
    """Runs subsets up to the trial limit, and counts the outcomes of each."""

    def __init__(self, names: list[str], run_trial: TrialFunction, limit: int) -> None:
        self._names, self._run_trial, self.limit = names, run_trial, limit
        self._outcomes: dict[ChangeSubset, Counter[bool | None]] = {}
        self.all_changes: ChangeSubset = frozenset(range(len(names)))
        self.trials = 0

    def run_subset(self, subset: ChangeSubset) -> bool | None:
        if self.trials >= self.limit:
            raise _TrialLimitError
        self.trials += 1
        passed = self._run_trial(frozenset(self._names[index] for index in subset))
        self._outcomes.setdefault(subset, Counter())[passed] += 1
        return passed

    def run_cached(self, subset: ChangeSubset) -> bool | None:
        return next(iter(self._outcomes[subset])) if subset in self._outcomes else self.run_subset(subset)

    def count_outcome(self, subset: ChangeSubset, passed: bool | None) -> int:
        return self._outcomes[subset][passed] if subset in self._outcomes else 0

    def count_results(self, subset: ChangeSubset) -> int:
        return self.count_outcome(subset, True) + self.count_outcome(subset, False)

    def is_usable(self, subset: ChangeSubset) -> bool:
        return self.count_outcome(subset, None) - self.count_results(subset) < MAX_EXCESS_MISSING_RESULTS


def _search_hermetic(evaluator: _SubsetEvaluator) -> SearchResult:
    if evaluator.run_cached(evaluator.all_changes) is not False or not evaluator.run_cached(EMPTY_SUBSET):
        return UNKNOWN
    causes: list[list[ChangeSubset]] = []
    rest = evaluator.all_changes
    # While the case still fails without the culprits found so far, there is another cause.
    while evaluator.run_cached(rest) is False:
        causes.append(_find_sufficient_parts(evaluator, rest))
        rest = rest.difference(*causes[-1])
    parts = [part for cause in causes for part in cause]
    if max(map(len, parts)) > MAX_INSEPARABLE_CHANGES:
        return UNKNOWN
    culprits = evaluator.all_changes - rest
    if len(culprits) == len(causes):
        return "one" if len(causes) == 1 else "independent", culprits
    return "pair" if len(culprits) == len(parts) == 2 else "several", culprits


def _find_sufficient_parts(evaluator: _SubsetEvaluator, failing: ChangeSubset) -> list[ChangeSubset]:
    """Return parts of `failing` that fail together. Removing each made some failing subset pass."""
    parts: list[ChangeSubset] = []
    while evaluator.run_cached(needed := EMPTY_SUBSET.union(*parts)):
        passing, failing = _bisect_subsets(evaluator, needed, failing)
        parts.append(failing - passing)
    return parts


def _bisect_subsets(
    evaluator: _SubsetEvaluator, passing: ChangeSubset, failing: ChangeSubset
) -> tuple[ChangeSubset, ChangeSubset]:
    """Shrink the difference between `passing` and its superset `failing` as far as results allow."""
    while len(failing - passing) > 1:
        subsets = (passing | part for part in _iter_splits(sorted(failing - passing)))
        subset = next((subset for subset in subsets if evaluator.run_cached(subset) is not None), None)
        if subset is None:
            break
        passing, failing = (subset, failing) if evaluator.run_cached(subset) else (passing, subset)
    return passing, failing


def _iter_splits(changes: list[int]) -> Iterator[ChangeSubset]:
    """Yield halves; then, for interdependent changes, random halves and single changes."""
    all_changes, half = frozenset(changes), len(changes) // 2
    shuffler = random.Random(0)
    parts = [changes[:half], *(shuffler.sample(changes, half) for _ in range(RANDOM_SPLITS))]
    for part in [*parts, *([change] for change in changes)]:
        yield frozenset(part)
        yield all_changes.difference(part)


def _search_sampled(evaluator: _SubsetEvaluator) -> SearchResult:
    posterior = Posterior(len(evaluator.all_changes))
    while evaluator.trials < evaluator.limit - min(2 * ENDPOINT_TRIAL_PAIRS, evaluator.limit // 4):
        cause, probability, odds = posterior.find_most_likely_cause()
        if odds < FUTILITY_ODDS:
            break
        if cause[0] == "one" and not evaluator.is_usable(cause[1]):
            # The change cannot run alone, so no trial can show whether the changes that it needs are also
            # culprits.
            probability = posterior.compute_necessity_probability(*cause[1])
        checks = _build_confirmation_checks(cause, evaluator) if probability > 0.5 else {}
        unconfirmed = [
            m
            for m, passes in checks.items()
            if evaluator.count_outcome(m, passes) <= evaluator.count_outcome(m, not passes)
        ]
        if (
            probability >= MIN_CAUSE_PROBABILITY
            and odds * probability >= 1 / FALSE_BLAME_RATE
            and not unconfirmed
        ):
            # The cause is unconfirmed unless a subset without it could be run.
            return cause if any(checks.values()) else UNKNOWN
        if len(set(checks.values())) == 2 or unconfirmed:
            subset: ChangeSubset | None = min(unconfirmed or checks, key=evaluator.count_results)
        else:
            subset = next(filter(evaluator.is_usable, posterior.iter_bisecting_subsets()), None)
        if subset is None:
            break
        if (passed := evaluator.run_subset(subset)) is not None:
            posterior.update_probabilities(subset, passed)
    return (
        ("several", EMPTY_SUBSET)
        if len(evaluator.all_changes) > 2 and _is_regression_confirmed(evaluator)
        else UNKNOWN
    )


def _build_confirmation_checks(cause: Cause, evaluator: _SubsetEvaluator) -> dict[ChangeSubset, bool]:
    """Return the subsets that confirm `cause`, mapped to whether each should pass.

    The cause must fail alone, and removing it must fix the case.
    """
    kind, culprits = cause
    singletons = [frozenset([culprit]) for culprit in sorted(culprits)]
    alone, removed = (singletons, [culprits]) if kind == "independent" else ([culprits], singletons)
    checks = dict.fromkeys(alone, False) | {evaluator.all_changes - part: True for part in removed}
    return {subset: passes for subset, passes in checks.items() if evaluator.is_usable(subset)}


def _is_regression_confirmed(evaluator: _SubsetEvaluator) -> bool:
    """Return whether new trials of the baseline and the candidate show a significant regression."""
    pairs = [
        (evaluator.run_subset(EMPTY_SUBSET), evaluator.run_subset(evaluator.all_changes))
        for _ in range(ENDPOINT_TRIAL_PAIRS)
    ]
    before, after = ([passed for passed in side if passed is not None] for side in zip(*pairs, strict=True))
    return compute_fisher_p_value(sum(before), len(before), sum(after), len(after)) <= FALSE_BLAME_RATE
