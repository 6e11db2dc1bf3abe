"""Plan the trials of a live comparison round by round, and draw the conclusion."""

import math
from collections.abc import Collection, Sequence
from typing import Literal

from replaygate.verdict.statistics.case_evidence import CaseEvidence
from replaygate.verdict.statistics.records import (
    Conclusion,
    Purpose,
    SampledCase,
    StatisticsSettings,
    TrialRequest,
    TrialResult,
)
from replaygate.verdict.statistics.suite import URGENT_Z, SuiteEvidence, compute_max_sweeps, is_blind

DEFAULTS = StatisticsSettings()
# A case undecided after this many stays open. `extend_sampling` allows as many more.
MAX_PAIRS = 60
# The gate blocks anyway, so only severe case regressions are identified.
MAX_PAIRS_IN_SUITE_REGRESSION = 16
# Further sweeps cover this many cases, or a fifth of them, per round, to stop early.
SWEEP_STEP = 20


class Planner:
    """A deterministic plan for the sampled cases of one comparison.

        planner = Planner(cases, settings)
        for request, result in stored:      # every stored trial of these builds, in recorded order
            planner.record_result(request, result)
        if fresh:
            planner.extend_sampling()
        while requests := planner.plan_next_round():
            for request in requests:        # or concurrently; stop when the budget is exhausted
                planner.record_result(request, run(request))
        conclusion = planner.build_conclusion()

    A finished comparison that is given its stored trials requests no more. Answering the nth request for a
    case and side with the nth stored trial does the same, but would miss what `extend_sampling` added.
    Trials that the baseline ran against another candidate are `SampledCase.history`: never record them.
    """

    def __init__(self, cases: Sequence[SampledCase], settings: StatisticsSettings = DEFAULTS) -> None:
        self._settings = settings
        self._cases = [
            CaseEvidence(case, settings, len(cases)) for case in sorted(cases, key=lambda case: case.id)
        ]
        self._by_id = {evidence.case.id: evidence for evidence in self._cases}
        if len(self._by_id) < len(cases):
            raise ValueError("Two sampled cases have the same id.")
        self._max_sweeps = compute_max_sweeps(len(cases))
        self._suite_regressed = False
        # Whether the suite has new data. Evaluating it every round would be slow.
        self._suite_changed = True

    def record_result(self, request: TrialRequest, result: TrialResult | None) -> None:
        """Record a trial. `result` is None after an outage or a miss; that trial is retried a few times.

        Record equal requests in the order in which they started: failures may finish sooner than passes.
        """
        evidence = self._by_id[request.case_id]
        is_first_screen = not evidence.history_decreases
        evidence.add_result(request, result)
        self._suite_changed |= request.purpose == "sweep" or (
            is_first_screen and bool(evidence.history_decreases)
        )

    def extend_sampling(self) -> None:
        """Add a pair for every case and renew the pair limit of open cases. Record stored trials first."""
        self._max_sweeps += SuiteEvidence(self._cases, self._settings).depth
        for evidence in self._cases:
            evidence.reopen_case()

    def plan_next_round(self) -> list[TrialRequest]:
        """Return the trials that can run concurrently, or an empty list when the plan is complete.

        If they are started in order, the two trials of a pair run together.
        """
        if not self._suite_changed and (requests := self._collect_case_requests()):
            return requests
        suite = SuiteEvidence(self._cases, self._settings)
        self._suite_regressed = suite.regressed
        requests = self._collect_case_requests()
        screened = not any(
            case.needs_pair or not (case.pairs or case.history_decreases) for case in suite.runnable
        )
        needs_sweep = (
            (screened and suite.is_regression_suspected(URGENT_Z)) if requests else suite.is_undecided()
        )
        if not needs_sweep or suite.depth >= self._max_sweeps:
            self._suite_changed = False
            return requests
        lagging_cases = [case for case in suite.runnable if len(case.sweeps) == suite.depth]
        step = max(SWEEP_STEP, len(self._cases) // 5)
        return [request for case in lagging_cases[:step] for request in case.build_pair_requests("sweep", 1)]

    def build_conclusion(self) -> Conclusion:
        """Return the conclusion from the recorded trials. Valid at any time: unfinished cases are open."""
        return Conclusion(
            cases={case_id: evidence.build_conclusion() for case_id, evidence in self._by_id.items()},
            suite=SuiteEvidence(self._cases, self._settings).build_conclusion(),
            blind=is_blind(self._cases),
        )

    def _collect_case_requests(self) -> list[TrialRequest]:
        # The sweeps that confirmed a suite regression are not extended, so that it stays confirmed.
        sweep: Purpose = "confirm" if self._suite_regressed else "sweep"
        max_pairs = MAX_PAIRS_IN_SUITE_REGRESSION if self._suite_regressed else MAX_PAIRS
        return [request for case in self._cases for request in case.build_requests(sweep, max_pairs)]


def estimate_trials(cases: Sequence[SampledCase], settings: StatisticsSettings = DEFAULTS) -> int:
    """Estimate the trial count of a comparison with no change, for cases as noisy as tau-bench's."""
    screening = sum(1.6 if case.history else 3.3 for case in cases)
    guards = sum(settings.guard_trials for case in cases if case.never_verified)
    # A small corpus is swept several times, and each of its cases gets more screening trials.
    small_corpus_extra = max(0, min(8 + 4 * len(cases), 60, 100 - len(cases))) if cases else 0
    return math.ceil(screening + guards + small_corpus_extra)


def recommend_rule_action(
    conclusion: Conclusion, targets: Collection[str]
) -> Literal["keep", "drop", "undecided"]:
    """Evaluate a build that adds one rule. `targets` are the ids of the failure cases it should fix."""
    if conclusion.regressed:
        return "drop"
    target_cases = [conclusion.cases[case_id] for case_id in targets]
    if conclusion.incomplete or not target_cases:
        return "undecided"
    if any(case.status == "improved" for case in target_cases):
        return "keep"
    return "undecided" if any(case.candidate.passed for case in target_cases) else "drop"
