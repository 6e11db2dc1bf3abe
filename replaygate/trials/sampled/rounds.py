"""Run one round of trials concurrently, until it completes or is aborted."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from replaygate.model.trial import TrialAbort
from replaygate.sdk.skip_reasons import BUDGET_ENDED, PROVIDER_REFUSED, PROVIDER_UNAVAILABLE, TIMEOUT
from replaygate.trials.cancellation import POLL_SECONDS, raise_if_cancelled
from replaygate.trials.sampled.runner import SampledTrialRunner, TrialTarget
from replaygate.trials.sampled.store import LiveTrial

MAX_CONSECUTIVE_OUTAGES = 3


class TrialOrder(NamedTuple):
    target: TrialTarget
    purpose: str


class RoundExecutor:
    def __init__(self, runner: SampledTrialRunner) -> None:
        self._runner = runner
        self._concurrency = (
            runner.comparison.spec.options.concurrency or runner.project.config.live.concurrency
        )
        self._consecutive_outages = 0
        self._timed_out_cases: set[str] = set()  # Cases that timed out since the last trial that did not.
        self.abort_reason: TrialAbort | None = None
        """Why no further trial starts, or None."""

    def run_round(
        self, orders: list[TrialOrder], is_needed: Callable[[TrialOrder], bool] = bool
    ) -> Iterator[tuple[TrialOrder, LiveTrial]]:
        """Start trials in order, skipping those for which `is_needed` is false, and yield each as it
        completes.
        """
        pending = deque(orders)
        running: dict[Future[LiveTrial], TrialOrder] = {}
        with ThreadPoolExecutor(self._concurrency) as executor:
            try:
                while True:
                    raise_if_cancelled()
                    while (
                        pending and len(running) < self._concurrency and self._can_start_trial(bool(running))
                    ):
                        if is_needed(order := pending.popleft()):
                            allowance = self._runner.budget.begin_trial(self._concurrency - len(running))
                            running[
                                executor.submit(self._runner.run_trial, *order, allowance, time.time_ns())
                            ] = order
                    if not running:
                        return
                    for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                        order, live_trial = running.pop(future), future.result()
                        self._record_outcome(order.target.case.entry.id, live_trial.trial.run.stop)
                        yield order, live_trial
            except BaseException:
                self._runner.abort_trials()
                raise

    def _can_start_trial(self, others_running: bool) -> bool:
        exhaustion_reason = self._runner.budget.get_exhaustion_reason()
        # Running trials have reserved shares of the budget, and may refund some.
        if exhaustion_reason and not others_running:
            self.abort_reason = self.abort_reason or TrialAbort(BUDGET_ENDED, exhaustion_reason)
        return not (exhaustion_reason or self.abort_reason)

    def _record_outcome(self, case_id: str, abort: TrialAbort | None) -> None:
        self._consecutive_outages = (
            self._consecutive_outages + 1 if abort and abort.reason == PROVIDER_UNAVAILABLE else 0
        )
        if abort and (
            abort.reason in (BUDGET_ENDED, PROVIDER_REFUSED)
            or self._consecutive_outages >= MAX_CONSECUTIVE_OUTAGES
        ):
            self.abort_reason = self.abort_reason or abort
        self._timed_out_cases = (
            self._timed_out_cases | {case_id} if abort and abort.reason == TIMEOUT else set()
        )
        if len(self._timed_out_cases) >= MAX_CONSECUTIVE_OUTAGES:
            detail = (
                f"{len(self._timed_out_cases)} cases in a row timed out, so the provider or the agent hangs"
            )
            self.abort_reason = self.abort_reason or TrialAbort(PROVIDER_UNAVAILABLE, detail)
