"""A trial with its case, side and attempt in one comparison."""

import msgspec

from replaygate.corpus.merge import CorpusEntry
from replaygate.grading.context import check_context
from replaygate.inputs.context.resolver import Resolution
from replaygate.model.trial import Grade, Run, Side, Trial
from replaygate.sdk.skip_reasons import MISSING_FIXTURE

PROVIDER_MISSING = "the case's `providers` has no text for"
SAMPLED_AGENT = "the agent is declared `sampled`, which needs --live"


class TrialRow(msgspec.Struct, gc=False):
    entry: CorpusEntry
    side: Side
    attempt: int
    trial: Trial
    grade: Grade
    """The trial's own grade, with the checks of its context."""


def build_trial_row(
    entry: CorpusEntry, side: Side, attempt: int, trial: Trial, context: Resolution
) -> TrialRow:
    """Return the row of `trial`, with the context checks added to its grade.

    Context is checked in every run: it depends on the clock, and on more than the agent's input.
    """
    grade = trial.grade
    if failures := list(check_context(entry.loaded.case, context)):
        grade = msgspec.structs.replace(grade, outcome="FAIL", failures=failures + grade.failures)
    return TrialRow(entry, side, attempt, trial, grade)


def create_trial_without_run(reason: str | None = None, detail: str = "") -> Trial:
    """Return the trial of a context-only case or, given `reason`, of a case that cannot be run."""
    grade = Grade("PASS")
    if reason:
        grade.mark_incomplete(reason, detail)
    return Trial("", Run(), grade, "")


def create_missing_provider_trial(context: Resolution) -> Trial:
    names = ", ".join(str(layer.provider) for layer in context.missing_providers)
    return create_trial_without_run(MISSING_FIXTURE, f"{PROVIDER_MISSING} {names}")
