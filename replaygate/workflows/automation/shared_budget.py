"""Enforce one run's budget limits across steps that share only the store.

A step first records its entire allocation as spent, and replaces that with its actual usage when it ends. The
usage of a crashed worker is unknown, so its allocation remains spent and a retry gets none.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from replaygate.model.run import RunOptions
from replaygate.store.keys import build_budget_usage_key
from replaygate.store.store import Store
from replaygate.trials.budget import Amount, Budget

BudgetLimits = dict[str, float]
"""Limits for any of `trials`, `tokens` and `usd`. An absent key means no limit."""


class _StepBudget(Budget):
    def __init__(self, limits: BudgetLimits) -> None:
        trials = int(limits["trials"]) if "trials" in limits else None
        super().__init__(Amount(limits.get("tokens"), limits.get("usd")), trials)

    def get_remaining(self, name: str) -> float:
        return (self._remaining_trials or 0) if name == "trials" else self._remaining[name]


def reserve_shard_budget(
    store: Store, options: RunOptions, run: str, number: int, shard_count: int
) -> AbstractContextManager[Budget]:
    """Return a context manager that yields one shard's equal share of the budget."""
    shard_limits = {
        name: limit / shard_count if name == "usd" else limit // shard_count
        for name, limit in _get_limits(options).items()
    }
    return _reserve_budget(store, build_budget_usage_key(run, number), shard_limits)


def reserve_remaining_budget(
    store: Store, options: RunOptions, run: str, shard_count: int
) -> AbstractContextManager[Budget]:
    """Return a context manager that yields the budget that the shards did not use."""
    limits = _get_limits(options)
    for number in range(shard_count if limits else 0):
        for name, spent in (
            store.read_record(build_budget_usage_key(run, number), BudgetLimits) or {}
        ).items():
            limits[name] = max(0, limits[name] - spent)
    return _reserve_budget(store, build_budget_usage_key(run, shard_count), limits)


@contextmanager
def _reserve_budget(store: Store, key: str, limits: BudgetLimits) -> Iterator[Budget]:
    is_first_attempt = bool(limits) and store.create_record(key, limits)
    step_budget = _StepBudget(limits if is_first_attempt else dict.fromkeys(limits, 0))
    yield step_budget
    if is_first_attempt:
        store.replace_record(
            key, {name: limit - step_budget.get_remaining(name) for name, limit in limits.items()}
        )


def _get_limits(options: RunOptions) -> BudgetLimits:
    limits = {"trials": options.max_trials, "tokens": options.max_tokens, "usd": options.max_cost}
    return {name: limit for name, limit in limits.items() if limit is not None}
