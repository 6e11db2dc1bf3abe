"""The part of `case_deltas` for sampled cases, whose status comes from the statistics."""

from typing import Any

import polars as pl

from replaygate.model.config import Policy
from replaygate.model.trial import DEPENDENCIES_DIFFER, INCONCLUSIVE, NEVER_PASSED, NO_SCORES, Outcome, Side
from replaygate.sdk.skip_reasons import TRANSIENT_SKIP_REASONS
from replaygate.verdict.deltas import classify_cases
from replaygate.verdict.sampled_evidence import HISTORY, UNRUN, SampledEvidence, SampledTrialRow
from replaygate.verdict.statistics import CaseConclusion, PassCounts
from replaygate.verdict.tables import build_frame

_COLUMNS = (
    "case_id", "status", "reason", "skip", "score_fell", "deltas", "sampled", "broken", "effects_changed",
    "baseline_outcome", "baseline_passed", "baseline_trials",
    "candidate_outcome", "candidate_passed", "candidate_trials",
)  # fmt: skip


def classify_with_sampled(corpus: pl.DataFrame, replays: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Extend `classify_cases` to sampled cases. Display-only columns, such as failures, use attempt 0."""
    purpose, evidence = pl.col("purpose"), SampledEvidence.from_frames(corpus, replays, policy)
    first_attempts = replays.filter(purpose.is_null() | ((pl.col("attempt") == 0) & (purpose != HISTORY)))
    deltas = classify_cases(corpus, first_attempts, policy).with_columns(
        by_statistics=pl.col("case_id").is_in(list(evidence.cases))
    )
    cases = {
        name: case for conclusion in evidence.compute_conclusions() for name, case in conclusion.cases.items()
    }
    display_rows = deltas.filter(pl.col("case_id").is_in(list(cases))).to_dicts()
    rows = [
        SampledDelta(evidence, row["case_id"], cases[row["case_id"]]).build_row(row) for row in display_rows
    ]
    return deltas.update(build_frame(rows, deltas.select(_COLUMNS).schema), on="case_id", include_nulls=True)


class SampledDelta:
    """The delta of one sampled case, derived from its statistical conclusion."""

    def __init__(self, evidence: SampledEvidence, case_id: str, case: CaseConclusion) -> None:
        self._evidence, self._case_id, self._case = evidence, case_id, case
        self._row, self._trials = evidence.cases[case_id], evidence.trials[case_id]
        self.hard_failure = evidence.find_hard_failure(case_id)
        # A forbidden hard call needs no statistical confirmation if the baseline is known to pass the guard.
        baseline_passes = evidence.guard_provenance[case_id] == "verified" or not case.unverified
        hard_regression = (
            self.hard_failure
            and baseline_passes
            and evidence.paired
            and not any(trial.hard for trial in self._filter_trials("baseline"))
        )
        self.regressed = case.status == "regressed" or bool(hard_regression)

    @property
    def guard_unproven(self) -> bool:
        """Whether the guard is unproven. An inherited guard is verified by the baseline's own passes."""
        case = self._case
        if self._evidence.guard_provenance[self._case_id] != "inherited":
            return case.guard_unproven
        return case.guard_unproven and case.unverified and case.candidate.passed < case.candidate.trials

    def build_row(self, display_row: dict[str, Any]) -> dict[str, Any]:
        case, skip = self._case, self._find_skip_reason()
        status = (
            "regressed" if self.regressed else "skipped" if skip else case.status.replace("open", "unchanged")
        )
        failing = [failure.check for trial in self._filter_trials("candidate") for failure in trial.failures]
        row = {
            "case_id": self._case_id,
            "status": status,
            "reason": ": ".join(skip) if skip else self._format_reason(display_row["failures"]),
            "skip": skip and skip[0],
            "score_fell": self.regressed and case.score is not None,
            "deltas": [{"name": name, "value": round(value, 9)} for name, value in case.deltas.items()],
            "sampled": True,
            "broken": sorted(set(failing)) if self.regressed else [],
            "effects_changed": display_row["effects_changed"] and status in ("regressed", "improved"),
        }
        failed = self.regressed or self.hard_failure or (self.guard_unproven and not skip)
        outcomes: dict[Side, Outcome | None] = {
            "baseline": _derive_outcome(case.baseline if case.baseline.trials else case.history),
            "candidate": "FAIL" if failed else "INCOMPLETE" if skip else _derive_outcome(case.candidate),
        }
        for side, outcome in outcomes.items():
            counted = [
                trial
                for trial in self._filter_trials(side)
                if trial.passed is not None or trial.skip not in TRANSIENT_SKIP_REASONS
            ]
            row[f"{side}_outcome"] = outcome if side == "candidate" or self._evidence.paired else None
            row[f"{side}_passed"], row[f"{side}_trials"] = (
                sum(bool(trial.passed) for trial in counted),
                len(counted),
            )
        return row

    def _filter_trials(self, side: Side) -> list[SampledTrialRow]:
        return [trial for trial in self._trials if trial.side == side and trial.is_current]

    def _find_skip_reason(self) -> tuple[str, str] | None:
        case, row = self._case, self._row
        if self.regressed or self.hard_failure:
            return None
        if cause := self._evidence.find_ungraded_trial(self._case_id) or (
            case.status == "open" and self._find_blocking_trial()
        ):
            side = "on the baseline, " if cause.side == "baseline" else ""
            return str(cause.skip), f"{side}{cause.detail}"
        never_passed = not case.candidate.passed and case.candidate.trials
        is_new = row.origin in ("candidate", "suite") or not self._evidence.paired
        if never_passed and is_new and row.kind == "win" and not case.baseline.passed:
            return (
                NEVER_PASSED,
                f"no build has passed it: {self._format_counts()}; {self._get_last_failure()}",
            )
        if case.status == "open":
            return INCONCLUSIVE, f"{self._format_counts()}; --fresh allows more trials"
        if never_passed and case.history.passed and any(trial.other_locks for trial in self._trials):
            return (
                DEPENDENCIES_DIFFER,
                "it passed on the baseline's own locked dependencies, and does not now",
            )
        return self._find_missing_scores()

    def _find_blocking_trial(self) -> SampledTrialRow | None:
        """Return the trial that explains why an open case got no more: the run ended, or results were
        missing.
        """
        unrun = next((trial for trial in self._trials if trial.purpose == UNRUN), None)
        sides = self._filter_trials("candidate"), self._filter_trials("baseline")
        without_result = [[trial for trial in side_trials if trial.passed is None] for side_trials in sides]
        return unrun or next(
            (
                missing[-1]
                for missing, side_trials in zip(without_result, sides, strict=True)
                if 2 * len(missing) > len(side_trials)
            ),
            None,
        )

    def _find_missing_scores(self) -> tuple[str, str] | None:
        def collect_score_names(side: Side) -> set[str]:
            return {
                score.name for trial in self._filter_trials(side) if trial.passed for score in trial.scores
            }

        row, candidate_names = self._row, collect_score_names("candidate")
        if not self._case.candidate.passed or row.blessed:
            return None
        if (
            missing_names := (collect_score_names("baseline") | {score.name for score in row.baseline_scores})
            - candidate_names
        ):
            return NO_SCORES, f"no scorer gives {', '.join(sorted(missing_names))}"
        if row.scores_only and not (self._case.deltas or row.baseline_scores or self._case.unverified):
            return NO_SCORES, "neither a baseline trial nor `baseline_scores` has them"
        return None

    def _format_counts(self) -> str:
        case = self._case
        text = f"passed {case.candidate.passed} of {case.candidate.trials} sampled trials"
        if case.baseline.trials:
            return f"{text}, the baseline {case.baseline.passed} of {case.baseline.trials}"
        return (
            f"{text}, the baseline earlier {case.history.passed} of {case.history.trials}"
            if case.history.trials
            else text
        )

    def _get_last_failure(self) -> str:
        failures = [
            failure.message for trial in self._filter_trials("candidate") for failure in trial.failures
        ]
        return failures[-1] if failures else "its scores are below `baseline_scores`"

    def _format_reason(self, failures: list[dict[str, str]]) -> str:
        case = self._case
        parts = (
            [f"{case.score} {case.deltas[case.score]:+.3g} on average"] if case.score in case.deltas else []
        )
        parts += [
            f"flaky: {self._format_counts()}"
            if case.flaky and not self.hard_failure
            else self._format_counts()
        ]
        return "; ".join(parts + [failure["message"] for failure in failures[:3]])


def _derive_outcome(counts: PassCounts) -> Outcome:
    return "PASS" if counts.passed else "FAIL" if counts.trials else "INCOMPLETE"
