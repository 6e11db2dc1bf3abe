"""Failure signatures, which tell whether a partial build behaves like the better or worse build."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import msgspec
import polars as pl

from replaygate.model.config import Policy
from replaygate.model.report import CaseResult
from replaygate.model.trial import Failure, Grade
from replaygate.verdict.margin import is_at_least_margin
from replaygate.verdict.sampled_evidence import HISTORY, UNRUN
from replaygate.verdict.tables import has_sampled_columns

_RAISED = "raised"
_CONTEXT = "context."
_MIN_PASS_RATE_DECREASE = 0.5  # below this, a sampled case is also distinguished by its scores


@dataclass(frozen=True)
class FailureSignature:
    sampled: bool
    checks: frozenset[str]
    """Checks that the worse build failed; for a hermetic case, that only the worse build failed."""
    shared: frozenset[str]
    """Checks that both builds of a hermetic case failed, which are ignored."""
    scores: dict[str, tuple[float, float]]
    """Per score, the better build's value and the minimum decrease that counts as a failure."""
    better: list[Grade]

    @property
    def is_context_failure(self) -> bool:
        """Whether the failure can be detected without running the agent."""
        return not self.sampled and any(check.startswith(_CONTEXT) for check in self.checks)

    def is_absent(self, grade: Grade) -> bool | None:
        """Return whether `grade` lacks this failure, or None if the trial is inconclusive.

        A partially applied refactoring also fails, but with a different signature.
        """
        failed = _collect_failure_keys(grade.failures, self.sampled) - self.shared
        if any(key.startswith(_RAISED) for key in failed - self.checks):
            return None
        if failed & self.checks or (self.sampled and failed):
            return False
        if self.is_context_failure:
            return True
        values = {score.name: score.value for score in grade.scores}
        if failed or grade.skip or not self.scores.keys() <= values.keys():
            return None
        return not any(
            is_at_least_margin(best - values[name], decrease)
            for name, (best, decrease) in self.scores.items()
        )


def build_failure_signatures(
    results: list[CaseResult], replays: pl.DataFrame, policy: Policy
) -> dict[str, FailureSignature]:
    """Return the signature of each regressed or improved case, from the gate's trials."""
    rows = replays.filter(pl.col("case_id").is_in([result.case_id for result in results]))
    if has_sampled_columns(rows):
        rows = rows.filter(~pl.col("purpose").is_in([HISTORY, UNRUN]).fill_null(False))
    grades: dict[tuple[str, str], list[Grade]] = {}
    for row in rows.select("case_id", "side", "outcome", "skip", "failures", "scores").iter_rows(named=True):
        grades.setdefault((row["case_id"], row["side"]), []).append(msgspec.convert(row, Grade))
    signatures = {}
    for result in results:
        baseline_grades, candidate_grades = (
            grades.get((result.case_id, side), []) for side in ("baseline", "candidate")
        )
        better, worse = (
            (baseline_grades, candidate_grades)
            if result.status == "regressed"
            else (candidate_grades, baseline_grades)
        )
        signatures[result.case_id] = _build_signature(result, better, worse, policy)
    return signatures


def _build_signature(
    result: CaseResult, better: list[Grade], worse: list[Grade], policy: Policy
) -> FailureSignature:
    sampled = result.sampling is not None
    margin = policy.regress_margin if result.status == "regressed" else policy.promote_margin
    better_keys, worse_keys = (
        _collect_failure_keys((f for grade in side for f in grade.failures), sampled)
        for side in (better, worse)
    )
    best, worst = _compute_mean_scores(better), _compute_mean_scores(worse)
    decreases = {name: best[name] - worst[name] for name in best if name in worst}
    decreases = {
        name: decrease for name, decrease in decreases.items() if is_at_least_margin(decrease, margin)
    }
    if not sampled:
        return FailureSignature(
            False,
            worse_keys - better_keys,
            worse_keys & better_keys,
            {name: (best[name], margin) for name in decreases},
            better,
        )
    scores = {}
    if decreases and _compute_pass_rate(better) - _compute_pass_rate(worse) < _MIN_PASS_RATE_DECREASE:
        name = max(decreases, key=decreases.__getitem__)
        scores[name] = best[name], decreases[name] / 2
    return FailureSignature(True, worse_keys | better_keys, frozenset(), scores, better)


def _collect_failure_keys(failures: Iterable[Failure], sampled: bool) -> frozenset[str]:
    """Return check names and exception types. Context checks are excluded if `sampled`."""
    return frozenset(
        f"{_RAISED}:{failure.message.partition(':')[0]}" if failure.check == _RAISED else failure.check
        for failure in failures
        if not (sampled and failure.check.startswith(_CONTEXT))
    )


def _compute_mean_scores(grades: list[Grade]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for score in (score for grade in grades for score in grade.scores):
        values.setdefault(score.name, []).append(score.value)
    return {name: fmean(samples) for name, samples in values.items()}


def _compute_pass_rate(grades: list[Grade]) -> float:
    return sum(not grade.failures for grade in grades) / max(1, len(grades))
