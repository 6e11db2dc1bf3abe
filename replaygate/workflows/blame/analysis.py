"""Attribute a report's regressions to the changes that caused them."""

from collections.abc import Callable, Sequence

import polars as pl

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.inputs.project import Project
from replaygate.model.blame import CaseBlame
from replaygate.model.report import Report
from replaygate.model.text import format_count
from replaygate.trials.budget import Budget
from replaygate.trials.progress import Progress
from replaygate.verdict.statistics import compute_fisher_p_value
from replaygate.workflows.blame.changes import BuildChanges
from replaygate.workflows.blame.failure_signatures import FailureSignature, build_failure_signatures
from replaygate.workflows.blame.search import BlameResult, find_culprits
from replaygate.workflows.blame.trial_runner import AppliedChanges, BlameTrialRunner, SearchAbortedError

_REMAINING_CHANGES = ""  # No change has this name.
_TYPICAL_TRIALS = 25
_SHORTCUT_TRIALS = 40
_IMPROVEMENT_TRIALS = 8
_IMPROVEMENT_P_VALUE = 0.01

_REASON_BY_KIND = {
    "one": "This change breaks the case",
    "pair": "The case breaks only with both of these changes",
    "independent": "Each of these changes breaks the case alone",
    "several": "These changes break the case together",
}


def blame_regressions(
    project: Project,
    comparison: Comparison,
    report: Report,
    replays: pl.DataFrame,
    progress: Progress,
    budget: Budget,
    live_texts: ProviderTexts,
) -> list[CaseBlame]:
    """Return one result per regressed case. `replays` is the table from which `report` was built."""
    regressed = [result.case_id for result in report.having("regressed")]
    if not regressed:
        return []
    if comparison.baseline is None:
        return [CaseBlame(name, [], "unknown", "There is no baseline to differ from.") for name in regressed]
    changes = BuildChanges(comparison.baseline, comparison.candidate)
    if not changes.names:
        reason = "The builds differ in nothing that the agent sees."
        return [CaseBlame(name, [], "unknown", reason) for name in regressed]
    regressions, improvements = (
        build_failure_signatures(report.having(status), replays, comparison.policy)
        for status in ("regressed", "improved")
    )
    line = (
        f"Blame: {format_count(len(changes.names), 'change')}, "
        f"{format_count(len(regressions), 'regressed case')}."
    )
    if comparison.spec.options.live and (
        sampled := sum(signature.sampled for signature in regressions.values())
    ):
        line += f" Estimate: about {sampled * _TYPICAL_TRIALS:,} live trials, less those that are stored."
    progress.print_message(line)
    with BlameTrialRunner(project, comparison, changes, progress, budget, live_texts) as runner:
        return _BlameAnalysis(runner, changes.names, regressions, improvements).blame_cases()


class _BlameAnalysis:
    def __init__(
        self,
        runner: BlameTrialRunner,
        changes: list[str],
        regressions: dict[str, FailureSignature],
        improvements: dict[str, FailureSignature],
    ) -> None:
        self._runner, self._changes = runner, changes
        self._all_changes = frozenset(changes)
        self._regressions, self._improvements, self._signatures = (
            regressions,
            improvements,
            regressions | improvements,
        )
        self._entries = {entry.id: entry for entry in runner.comparison.entries}
        self._suspects: dict[tuple[str, ...], None] = {}  # the causes of earlier cases, the latest last
        self._replayed = {
            name: self._entries[name]
            for name, signature in self._signatures.items()
            if not (signature.sampled or signature.is_context_failure)
        }

    def blame_cases(self) -> list[CaseBlame]:
        # Search the hermetic cases first: they are free, and their culprits guide the billed searches.
        blamed_by_case = {
            name: self._blame_case(name)
            for name in sorted(self._regressions, key=lambda n: self._regressions[n].sampled)
        }
        improved_by_cause = {
            cause: [name for name in self._improvements if self._is_improvement_cause(cause, name)]
            for cause in self._suspects
        }
        for blamed in blamed_by_case.values():
            blamed.helps = improved_by_cause.get(tuple(blamed.culprits), [])
        return [blamed_by_case[name] for name in self._regressions]

    def _blame_case(self, name: str) -> CaseBlame:
        sampled = self._regressions[name].sampled
        observations: list[tuple[AppliedChanges, bool | None]] = []

        def run_trial(applied: AppliedChanges) -> bool | None:
            observations.append((applied, passed := self._run_case(name, applied)))
            return passed

        try:
            result = (
                self._search_sampled(run_trial)
                if sampled
                else find_culprits(self._changes, run_trial, hermetic=True)
            )
            reason = self._format_reason(name, result, observations)
        except SearchAbortedError as error:
            result, reason = BlameResult("unknown", (), 0), f"The search stopped: {error}."
        self._replayed.pop(name, None)
        if result.culprits:
            self._suspects.pop(result.culprits, None)
            self._suspects[result.culprits] = None
        return CaseBlame(
            name, list(result.culprits), result.kind, reason, sampled=sampled, trials=len(observations)
        )

    def _search_sampled(self, run_trial: Callable[[AppliedChanges], bool | None]) -> BlameResult:
        """Find the culprits of a sampled case.

        The most recent cause is first tested against all other changes as one group, which takes fewer
        trials.
        """
        suspects = next(reversed(self._suspects), ())
        if suspects and len(rest := self._all_changes.difference(suspects)) > 1:
            result = find_culprits(
                [*suspects, _REMAINING_CHANGES],
                lambda applied: run_trial(
                    applied - {_REMAINING_CHANGES} | rest if _REMAINING_CHANGES in applied else applied
                ),
                max_trials=_SHORTCUT_TRIALS,
            )
            if result.culprits and _REMAINING_CHANGES not in result.culprits:
                return result
        return find_culprits(self._changes, run_trial)

    def _run_case(self, name: str, applied: AppliedChanges) -> bool | None:
        signature, entry = self._signatures[name], self._entries[name]
        if signature.sampled:
            grade = self._runner.run_sampled_trial(applied, entry)
        elif signature.is_context_failure:
            grade = self._runner.grade_context(applied, entry)
        else:
            grade = self._runner.run_hermetic_trial(applied, entry, self._replayed.values())
        return signature.is_absent(grade) if grade else None

    def _is_improvement_cause(self, culprits: Sequence[str], name: str) -> bool:
        """Return whether the improved case `name` fails again when `culprits` are reverted."""
        signature, remaining = self._improvements[name], self._all_changes.difference(culprits)
        if not signature.sampled:
            return self._run_case(name, remaining) is False
        candidate_results = [
            passed for passed in map(signature.is_absent, signature.better) if passed is not None
        ]
        results: list[bool | None] = []
        try:
            while len(results) < _IMPROVEMENT_TRIALS and results.count(True) < _IMPROVEMENT_TRIALS // 2:
                results.append(self._run_case(name, remaining))
        except SearchAbortedError:
            pass  # the completed trials may be sufficient
        counts = (
            sum(candidate_results),
            len(candidate_results),
            results.count(True),
            len(results) - results.count(None),
        )
        return compute_fisher_p_value(*counts) <= _IMPROVEMENT_P_VALUE

    def _format_reason(
        self, name: str, result: BlameResult, observations: list[tuple[AppliedChanges, bool | None]]
    ) -> str:
        if not result.culprits:
            if result.kind == "several":
                return "No one change or pair explains it: several break the case together."
            grading_config = self._entries[name].grading_config
            rejection = next(
                filter(
                    None,
                    (self._runner.rejections.get((subset, grading_config)) for subset, _ in observations),
                ),
                None,
            )
            missing_count = sum(passed is None for _, passed in observations)
            text = f"No cause could be confirmed in {format_count(len(observations), 'trial')}"
            text += f", of which {missing_count:,} gave no result" if missing_count else ""
            return f"{text}. A mix was not run: {rejection}" if rejection else f"{text}."
        pronoun = "it" if result.kind == "one" else "them"
        remaining = self._all_changes.difference(result.culprits)
        results = [passed for applied, passed in observations if applied == remaining and passed is not None]
        if not results:
            return f"{_REASON_BY_KIND[result.kind]}; the candidate without {pronoun} gave no result."
        counts_suffix = (
            f" ({sum(results)} of {format_count(len(results), 'trial')})"
            if self._regressions[name].sampled
            else ""
        )
        return (
            f"{_REASON_BY_KIND[result.kind]}, and the candidate without {pronoun} is mended{counts_suffix}."
        )
