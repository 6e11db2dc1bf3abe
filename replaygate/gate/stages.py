"""The stages that produce tables. Dagster runs them individually; `run_gate` runs them in sequence.

eval_corpus → replays → case_deltas → incident_guards → regression_report → approved_build

`report_builder` builds the report from these tables. `check_promotion` is the `approved_build` stage.
"""

import polars as pl

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.inputs.project import Project
from replaygate.model.config import Policy
from replaygate.model.report import Finding
from replaygate.sdk.skip_reasons import MISSING_FIXTURE, NOT_REPLAYABLE, STALE
from replaygate.trials.budget import Budget
from replaygate.trials.hermetic import run_replays
from replaygate.trials.progress import Progress
from replaygate.verdict.deltas import classify_cases
from replaygate.verdict.guards import build_guard_frame
from replaygate.verdict.tables import build_corpus_frame, build_replays_frame, has_sampled_columns
from replaygate.verdict.undeclared_tools import collect_tool_findings


def eval_corpus(comparison: Comparison) -> pl.DataFrame:
    """Return one row for each case that `comparison` selects."""
    return build_corpus_frame(comparison.entries)


def replays(
    project: Project,
    comparison: Comparison,
    corpus: pl.DataFrame,
    progress: Progress,
    budget: Budget,
    live_texts: ProviderTexts,
) -> tuple[pl.DataFrame, list[Finding]]:
    """Return one graded row per trial of the cases in `corpus`, and the findings about the agents.

    For a subset of the corpus, only hermetic trials run: sampled ones are planned over the entire corpus.
    """
    case_ids = set(corpus["case_id"].to_list())
    entries = [entry for entry in comparison.entries if entry.id in case_ids]
    rows, findings, tools = run_replays(project, comparison, entries, progress, budget, live_texts)
    trials = build_replays_frame(rows)
    may_sample = pl.col("sampled") | pl.col("skip").is_in([STALE, MISSING_FIXTURE, NOT_REPLAYABLE])
    if len(case_ids) == len(comparison.entries) and trials.select(may_sample.any()).item():
        from replaygate.trials.sampled.scheduler import add_sampled_trials

        trials = add_sampled_trials(project, comparison, rows, trials, progress, budget, live_texts)
    return trials, findings + collect_tool_findings(comparison, tools, trials)


def case_deltas(policy: Policy, corpus: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each case with its status relative to the baseline."""
    if not has_sampled_columns(trials):
        return classify_cases(corpus, trials, policy)
    from replaygate.verdict.sampled_deltas import classify_with_sampled

    return classify_with_sampled(corpus, trials, policy)


def incident_guards(comparison: Comparison, deltas: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each guard with its outcome and whether it is carried forward."""
    return build_guard_frame(comparison.corpus.entries, deltas)
