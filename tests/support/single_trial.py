"""Run single trials of any build, such as a partial build, on the cases of a comparison."""

from contextlib import ExitStack
from typing import NamedTuple

from replaygate.corpus.comparison import Comparison
from replaygate.corpus.merge import CorpusEntry
from replaygate.inputs.builds.build import Build
from replaygate.inputs.project import Project
from replaygate.model.trial import TrialAbort
from replaygate.trials.budget import Budget
from replaygate.trials.hermetic import HermeticTrialRunner
from replaygate.trials.progress import Progress
from replaygate.trials.runtime import TrialRuntime
from replaygate.trials.sampled.rounds import RoundExecutor, TrialOrder
from replaygate.trials.sampled.runner import SampledTrialRunner
from replaygate.trials.sampled.selection import SampledCase, select_sampled_cases
from replaygate.verdict.trial_rows import TrialRow, build_trial_row, create_trial_without_run

PROBE = "probe"


class SingleTrialResult(NamedTuple):
    row: TrialRow
    """`row.grade` is the grade, with its context's checks; `row.trial.run.sampled` says if it was sampled."""
    abort_reason: TrialAbort | None
    """Set if the budget or the provider allows no more live trials."""


def run_trial(
    project: Project,
    comparison: Comparison,
    build: Build,
    entry: CorpusEntry,
    number: int = 0,
    reference_case: SampledCase | None = None,
) -> SingleTrialResult:
    """Return trial `number` of `build` on `entry`: stored, else hermetic, else live if the run allows it.

    It uses the comparison's grading configuration and limits, and is never evidence for a gate. With
    `reference_case`, it goes live where the gate did, even if the recording could
    serve the request.
    """
    build_comparison = comparison.with_candidate(build)
    budget = Budget.from_options(build_comparison.spec.options)
    with ExitStack() as stack:
        hermetic_runner, workspace, rows = _run_hermetic_trials(
            project, build_comparison, entry, budget, stack
        )
        own_case = next(select_sampled_cases(build_comparison, rows), None)
        row = next(result_row for result_row in rows if result_row.side == "candidate")
        if (
            reference_case
            and own_case
            and not set(reference_case.replayed_steps) <= set(own_case.replayed_steps)
        ):
            reference_case = None  # this build diverges from the recording earlier
        if (case := reference_case or own_case) is None:
            return SingleTrialResult(row, None)
        sampled_runner = stack.enter_context(SampledTrialRunner(hermetic_runner.runners, workspace, budget))
        target = sampled_runner.build_targets(case)["candidate"]
        target = target._replace(store_key=target.store_key._replace(side=PROBE))
        trials, rounds = (
            sampled_runner.load_stored_trials(target)[number : number + 1],
            RoundExecutor(sampled_runner),
        )
        if not trials and case.needs_live and not build_comparison.spec.options.live:
            return SingleTrialResult(row, None)
        trials = trials or [trial for _, trial in rounds.run_round([TrialOrder(target, PROBE)])]
        abort_reason = rounds.abort_reason or TrialAbort("", "")
        trial = (
            sampled_runner.apply_judges(target, trials[0])
            if trials
            else create_trial_without_run(abort_reason.reason, abort_reason.detail)
        )
        return SingleTrialResult(
            build_trial_row(case.entry, "candidate", number, trial, target.job.context), rounds.abort_reason
        )


def _run_hermetic_trials(
    project: Project, comparison: Comparison, entry: CorpusEntry, budget: Budget, stack: ExitStack
) -> tuple[HermeticTrialRunner, TrialRuntime, list[TrialRow]]:
    workspace = stack.enter_context(TrialRuntime(project))
    hermetic_runner = HermeticTrialRunner(comparison, workspace, Progress(), budget, {})
    for side in comparison.builds:
        hermetic_runner.replay_side(side, [entry])
    return (
        hermetic_runner,
        workspace,
        [row for rows in hermetic_runner.rows.values() for row in rows[entry.id]],
    )
