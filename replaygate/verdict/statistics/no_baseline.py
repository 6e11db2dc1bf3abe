"""Plan trials without a baseline. No regression can be shown; a case can only be observed to pass."""

from collections.abc import Sequence

from replaygate.verdict.statistics.records import (
    CaseConclusion,
    Conclusion,
    PassCounts,
    SampledCase,
    StatisticsSettings,
    SuiteConclusion,
    TrialRequest,
    TrialResult,
)

MAX_WIN_ATTEMPTS = 5  # A win with no pass in this many stays open. `extend_sampling` allows as many more.


class NoBaselinePlanner:
    """A planner for comparisons without a baseline. It has the same methods as `Planner`."""

    def __init__(self, cases: Sequence[SampledCase], settings: StatisticsSettings) -> None:
        self._cases, self._settings = cases, settings
        self._results: dict[str, list[TrialResult | None]] = {case.id: [] for case in cases}
        self._earlier_counts: dict[str, int] = {}

    def record_result(self, request: TrialRequest, result: TrialResult | None) -> None:
        self._results[request.case_id].append(result)

    def extend_sampling(self) -> None:
        self._earlier_counts = {case_id: len(results) for case_id, results in self._results.items()}

    def plan_next_round(self) -> list[TrialRequest]:
        return [
            TrialRequest(case.id, "candidate", "screen") for case in self._cases if self._needs_trial(case)
        ]

    def build_conclusion(self) -> Conclusion:
        return Conclusion(
            cases={case.id: self._build_case_conclusion(case) for case in self._cases},
            suite=SuiteConclusion(status="unchanged", score=None, drop=0.0, detectable_drop=1.0),
            blind=False,
        )

    def _needs_trial(self, case: SampledCase) -> bool:
        recent = self._results[case.id][self._earlier_counts.get(case.id, 0) :]
        unsuccessful_count = sum(not (result and result.passed) for result in recent)
        return not recent or (self._is_open(case) and unsuccessful_count < MAX_WIN_ATTEMPTS)

    def _count_passes(self, case: SampledCase) -> PassCounts:
        results = [result for result in self._results[case.id] if result]
        return PassCounts(sum(result.passed for result in results), len(results))

    def _is_open(self, case: SampledCase) -> bool:
        counts = self._count_passes(case)
        if case.kind == "guard":
            return counts.passed == counts.trials < self._settings.guard_trials
        return not (counts.passed if case.kind == "win" else counts.trials)

    def _build_case_conclusion(self, case: SampledCase) -> CaseConclusion:
        counts, is_open = self._count_passes(case), self._is_open(case)
        return CaseConclusion(
            status="open" if is_open else "unchanged",
            score=None,
            flaky=0 < counts.passed < counts.trials,
            guard_flaky=False,
            guard_unproven=case.kind == "guard" and (is_open or counts.passed < counts.trials),
            unverified=False,
            baseline=PassCounts(0, 0),
            candidate=counts,
            history=PassCounts(0, 0),
            deltas={},
        )
