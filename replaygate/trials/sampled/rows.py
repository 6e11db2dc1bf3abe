"""Convert sampled trials to rows of the `replays` table, with the columns specific to them."""

from itertools import groupby
from typing import NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from replaygate.corpus.comparison import Comparison
from replaygate.model.trace import decode_trace
from replaygate.model.trial import Grade, Run, Trial, TrialAbort
from replaygate.sdk.effects import IRREVERSIBLE_EFFECTS
from replaygate.trials.budget import count_tokens
from replaygate.trials.sampled.runner import SampledTrialRunner, TrialTarget
from replaygate.trials.sampled.store import LiveTrial
from replaygate.verdict.sampled_evidence import HISTORY, UNRUN, SampledTrialRow
from replaygate.verdict.tables import build_frame, build_replays_frame
from replaygate.verdict.trial_rows import TrialRow, build_trial_row

COLUMNS = pl.Schema(
    {
        "purpose": pl.String(),
        "started": pl.Int64(),
        "standing": pl.String(),
        "paired": pl.Boolean(),
        "hard": pl.Boolean(),
        "other_locks": pl.Boolean(),
        "reused": pl.Boolean(),
        "paid_tokens": pl.Int64(),
        "cost_usd": pl.Float64(),
        "pooled_reads": pl.Int64(),
    }
)
_FORBIDDEN = "tools.forbidden:"


class SampledRow(NamedTuple):
    row: TrialRow
    observation: SampledTrialRow


def build_live_row(
    runner: SampledTrialRunner, target: TrialTarget, live_trial: LiveTrial, *, reused: bool
) -> SampledRow:
    sampled = _build_comparison_row(
        runner, target, runner.apply_judges(target, live_trial), live_trial.purpose, live_trial.started
    )
    sampled.observation.reused = reused
    sampled.observation.paid_tokens, sampled.observation.cost_usd = (
        count_tokens(live_trial.spend),
        live_trial.spend.cost_usd,
    )
    return sampled


def _build_comparison_row(
    runner: SampledTrialRunner, target: TrialTarget, trial: Trial, purpose: str, started: int
) -> SampledRow:
    sampled = _build_row(target, trial, purpose, started)
    observation, rules = sampled.observation, runner.get_grader(target).rules
    forbidden = [
        failure.check.removeprefix(_FORBIDDEN)
        for failure in observation.failures
        if failure.check.startswith(_FORBIDDEN)
    ]
    observation.hard = any(rules.get_effect(name) in IRREVERSIBLE_EFFECTS for name in forbidden)
    observation.paired = runner.comparison.baseline is not None
    observation.pooled_reads = sum(call.source == "pool" for call in decode_trace(trial.run.trace).tool_calls)
    return sampled


def collect_irreversible_call_rows(runner: SampledTrialRunner, target: TrialTarget) -> list[SampledRow]:
    """Return the row of the case's first trial if it called a forbidden irreversible tool.

    The trial that showed the case to be sampled is otherwise not evidence; such a call blocks immediately.
    """
    first_trial = target.case.first_row.trial
    if not first_trial.run.sampled:
        return []
    sampled = _build_comparison_row(runner, target, first_trial, "screen", 0)
    return [sampled] if sampled.observation.hard else []


def build_history_row(target: TrialTarget, live_trial: LiveTrial) -> SampledRow:
    """Build a history row. It omits the trace, which belongs to another comparison's table."""
    trial = Trial(
        "", Run(sampled=True, us=live_trial.trial.run.us), live_trial.judged or live_trial.trial.grade, ""
    )
    return _build_row(target, trial, HISTORY, live_trial.started)


def build_unrun_row(comparison: Comparison, target: TrialTarget, abort: TrialAbort) -> SampledRow:
    """Build a placeholder row for the trials that a case still needs, with the reason they did not run."""
    grade = Grade("INCOMPLETE", abort.reason, abort.detail, abort.field)
    sampled = _build_row(
        target, Trial("", replace(target.case.first_row.trial.run, sampled=True), grade, ""), UNRUN, 0
    )
    sampled.observation.paired = comparison.baseline is not None
    return sampled


def build_sampled_frame(rows: list[SampledRow]) -> pl.DataFrame:
    """Build the table of sampled trials.

    Attempt 0, which reports display, is the most informative trial; `started` preserves the run order.
    """
    rows = sorted(
        rows,
        key=lambda sampled_row: (
            sampled_row.observation.case_id,
            sampled_row.observation.side,
            _compute_sort_key(sampled_row.observation),
            sampled_row.observation.started,
        ),
    )
    for _, group in groupby(
        rows, key=lambda sampled_row: (sampled_row.observation.case_id, sampled_row.observation.side)
    ):
        for attempt, sampled_row in enumerate(group):
            sampled_row.row.attempt = attempt
    return build_replays_frame([sampled_row.row for sampled_row in rows]).hstack(
        build_frame([sampled_row.observation for sampled_row in rows], COLUMNS)
    )


def _compute_sort_key(observation: SampledTrialRow) -> tuple[bool, ...]:
    """Return a key that sorts the candidate's failures and the baseline's passes first."""
    is_candidate = observation.side == "candidate"
    return (
        observation.purpose == HISTORY,
        not (observation.hard and is_candidate),
        observation.passed is None,
        observation.passed is is_candidate,
    )


def _build_row(target: TrialTarget, trial: Trial, purpose: str, started: int) -> SampledRow:
    row = build_trial_row(target.job.entry, target.side, 0, trial, target.job.context)
    fields = {"case_id": row.entry.id, "side": target.side, "purpose": purpose, "started": started}
    observation = msgspec.convert(
        msgspec.to_builtins(row.grade) | fields | {"standing": target.case.standing}, SampledTrialRow
    )
    return SampledRow(row, observation)
