"""Shard the `replays` stage. Shards only store trials; one final step reads them all and decides.

A shard runs its cases' hermetic trials and the first round of live trials, which depends on no result. All
later rounds are planned over the entire corpus, as when an interrupted run is resumed, so the false-alarm
bound equals that of a single process.
"""

from functools import partial
from typing import NamedTuple

import polars as pl

from replaygate.model.run import RunSpec
from replaygate.trials.hermetic import run_replays
from replaygate.trials.progress import Progress
from replaygate.workflows.automation.lineage import StageRunner, StageTable


class Shard(NamedTuple):
    run: str
    number: int
    shard_count: int


def run_shard(stage_runner: StageRunner, shard: Shard) -> None:
    """Run and store the trials of the cases in `shard`. A retried shard reuses its finished trials."""
    from replaygate.workflows.automation.first_round import run_first_round
    from replaygate.workflows.automation.shared_budget import reserve_shard_budget

    project, comparison = stage_runner.project, stage_runner.comparison
    entries, options = comparison.entries[shard.number :: shard.shard_count], comparison.spec.options
    # Fresh trials are indistinguishable from stored ones, so the final step must run them itself.
    if stage_runner.stored_report or options.fresh or not entries:
        return
    with reserve_shard_budget(project.store, options, *shard) as budget:
        rows = run_replays(project, comparison, entries, Progress(), budget, stage_runner.live_texts).rows
        if options.live:
            run_first_round(project, comparison, rows, budget, stage_runner.live_texts)


def collect_shards(stage_runner: StageRunner, corpus: StageTable, run: str, shard_count: int) -> StageTable:
    """Run the `replays` stage over the shards' stored trials, within the remaining budget."""
    from replaygate.workflows.automation.shared_budget import reserve_remaining_budget

    spec = stage_runner.comparison.spec
    with reserve_remaining_budget(stage_runner.project.store, spec.options, run, shard_count) as budget:
        return stage_runner.run_replays(corpus, budget, partial(_mark_shard_trials_as_new, spec))


def _mark_shard_trials_as_new(spec: RunSpec, trials: pl.DataFrame) -> pl.DataFrame:
    """Clear `reused` for the trials billed to the shards, which count as this run's usage."""
    if "reused" not in trials.columns or not spec.options.live:
        return trials
    started_before_run = pl.col("started") < int(spec.instant.timestamp() * 1e9)
    return trials.with_columns(pl.col("reused") & started_before_run)
