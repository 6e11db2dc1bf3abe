"""Judge finished trials concurrently."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from replaygate.corpus.merge import CorpusEntry
from replaygate.model.run import RunOptions
from replaygate.model.trial import Trial
from replaygate.trials.grader import TrialGrader

DEFAULT_CONCURRENCY = 4


def judge_trials(trials: list[tuple[TrialGrader, CorpusEntry, Trial]], options: RunOptions) -> list[Trial]:
    """Judge `trials` and return them in order.

    Under a spending limit they run sequentially, because concurrent requests could exceed it.
    """
    concurrency = 1 if options.max_tokens or options.max_cost else options.concurrency or DEFAULT_CONCURRENCY
    executor = ThreadPoolExecutor(concurrency)
    try:
        # The context variables determine how messages redact quoted values.
        futures = [
            executor.submit(copy_context().run, partial(TrialGrader.apply_judges, *arguments))
            for arguments in trials
        ]
        return [future.result() for future in futures]
    finally:
        executor.shutdown(cancel_futures=True)
