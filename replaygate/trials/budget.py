"""One run's usage limits, shared by the agent, the simulated user and the judges."""

import threading
from typing import NamedTuple

from replaygate.model.judges import ModelUsage
from replaygate.model.run import RunOptions


class Amount(NamedTuple):
    """A number of tokens and a cost. As a limit or an allowance, None means unlimited."""

    tokens: float | None = None
    usd: float | None = None


def count_tokens(usage: ModelUsage) -> int:
    return usage.usage.input_tokens + usage.usage.output_tokens


class Budget:
    """Tracks remaining usage. Each running trial reserves a share, so concurrent trials cannot overspend."""

    def __init__(self, limits: Amount, max_trials: int | None = None) -> None:
        self._remaining = {name: limit for name, limit in limits._asdict().items() if limit is not None}
        self._max_trial_amount = dict.fromkeys(self._remaining, 0.0)
        self._remaining_trials = max_trials
        self._lock = threading.Lock()

    @classmethod
    def from_options(cls, options: RunOptions) -> Budget:
        return cls(Amount(options.max_tokens, options.max_cost), options.max_trials)

    def can_spend(self, estimate: ModelUsage) -> bool:
        """Return whether `estimate` is within the limits.

        A request of unknown price exceeds any cost limit.
        """
        needed = Amount(count_tokens(estimate), estimate.cost_usd)._asdict()
        return all(
            needed[name] is not None and needed[name] <= remaining
            for name, remaining in self._remaining.items()
        )

    def record_usage(self, usage: ModelUsage) -> None:
        self._subtract_amount(Amount(count_tokens(usage), usage.cost_usd))

    def get_exhaustion_reason(self) -> str | None:
        """Return why no trial may start now, or None.

        A trial that would probably run out of budget is not started.
        """
        if self._remaining_trials == 0:
            return "--max-trials was reached"
        for name, remaining in self._remaining.items():
            if remaining <= 0 or remaining < self._max_trial_amount[name]:
                return f"--max-{'cost' if name == 'usd' else name} was reached"
        return None

    def begin_trial(self, free_slots: int) -> Amount:
        if self._remaining_trials is not None:
            self._remaining_trials -= 1
        shares = {
            name: min(remaining, max(remaining / free_slots, 2 * self._max_trial_amount[name]))
            for name, remaining in self._remaining.items()
        }
        self._subtract_amount(allowance := Amount(**shares))
        return allowance

    def end_trial(self, allowance: Amount, spent: Amount) -> None:
        with self._lock:
            for name in self._remaining:
                amount = getattr(spent, name) or 0
                self._remaining[name] += getattr(allowance, name) - amount
                self._max_trial_amount[name] = max(self._max_trial_amount[name], amount)

    def _subtract_amount(self, amount: Amount) -> None:
        with self._lock:
            for name in self._remaining:
                self._remaining[name] -= getattr(amount, name) or 0
