"""Detect drift: a change in the behavior of an environment's current build.

The build itself is unchanged, so the cause is external.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.gate.plan import plan_comparison
from replaygate.gate.report_store import load_report, open_run_log
from replaygate.inputs.builds.environments import read_current_build_id
from replaygate.inputs.builds.refs import NO_BASELINE
from replaygate.inputs.project import Project
from replaygate.model.run import GATE, RunOptions, RunSpec
from replaygate.model.text import format_count
from replaygate.store.store import Store
from replaygate.trials.budget import Budget
from replaygate.trials.context_providers import fetch_live_texts
from replaygate.trials.hermetic import run_replays
from replaygate.trials.progress import Progress
from replaygate.trials.sampled.estimate import check_prices
from replaygate.trials.sampled.rounds import RoundExecutor, TrialOrder
from replaygate.trials.sampled.rows import build_history_row, build_live_row
from replaygate.trials.sampled.runner import SampledTrialRunner, TrialTarget, open_sampled_runner
from replaygate.trials.sampled.selection import SampledCase
from replaygate.verdict.trial_rows import SAMPLED_AGENT, TrialRow
from replaygate.workflows.automation.nightly import build_nightly_options

# The reference is a case's earliest trials. With the latest, a persistent decrease would soon become the
# norm.
REFERENCE_TRIALS = 20


class DriftSample(NamedTuple):
    """The outcome of one case's new live trial, and the outcomes of its reference trials."""

    case_id: str
    passed: bool
    reference_outcomes: list[bool]


class DriftResult(NamedTuple):
    """The result of drift detection for one environment."""

    environment: str
    build: str
    status: Literal["steady", "drifted", "unknown"]
    detail: str
    pass_rate: float | None = None
    """The pass rate of this run's live trials."""


def detect_drift(project: Project) -> Iterator[DriftResult]:
    """Yield a drift result for each environment that has a current build."""
    options = msgspec.convert(
        build_nightly_options(project) | {"fresh": True, "purpose": "drift"}, RunOptions
    )
    for environment in project.config.environments:
        if build := read_current_build_id(project.store, environment):
            yield _evaluate_drift(
                project,
                plan_comparison(
                    project, baseline=NO_BASELINE, candidate=build, environment=environment, options=options
                ),
            )


def compute_drift_p_value(samples: list[DriftSample]) -> float:
    """Return the probability of at least this many new failures if each case's trials are exchangeable.

    The test is exact: given a case's failure count, each of its trials is equally likely to be the new one.
    """
    failure_count_pmf = np.ones(1)
    for sample in samples:
        failure_probability = (sample.reference_outcomes.count(False) + (not sample.passed)) / (
            len(sample.reference_outcomes) + 1
        )
        failure_count_pmf = (
            np.convolve(failure_count_pmf, [1 - failure_probability, failure_probability])
            if failure_probability
            else failure_count_pmf
        )
    return float(failure_count_pmf[sum(not sample.passed for sample in samples) :].sum())


def _evaluate_drift(project: Project, comparison: Comparison) -> DriftResult:
    spec = comparison.spec
    budget, live_texts = Budget.from_options(spec.options), fetch_live_texts(project, comparison)
    rows = run_replays(project, comparison, comparison.entries, Progress(), budget, live_texts).rows
    latest_rows = list({row.entry.id: row for row in rows}.values())
    deployment, gate_passed_ids = (
        (spec.environment, spec.candidate),
        _load_gate_passed_case_ids(project.store, spec),
    )
    replayed = [row for row in latest_rows if row.grade.outcome != "INCOMPLETE" and not row.trial.run.sampled]
    if regressed_ids := [
        row.entry.id for row in replayed if row.grade.outcome == "FAIL" and row.entry.id in gate_passed_ids
    ]:
        return DriftResult(
            *deployment, "drifted", f"passed the gate, and now fail in replay: {', '.join(regressed_ids)}"
        )
    if not spec.options.live:
        detail = (
            f"{format_count(len(replayed), 'case')} of {len(latest_rows):,} replayed; "
            "the provider was not asked"
        )
        return DriftResult(*deployment, "steady" if replayed else "unknown", detail)
    samples, abort_reason = _run_drift_trials(project, comparison, latest_rows, budget, live_texts)
    if not samples:
        return DriftResult(
            *deployment, "unknown", f"no live trial had a result: {abort_reason or 'no case could be run'}"
        )
    rate = sum(sample.passed for sample in samples) / len(samples)
    p_value = compute_drift_p_value(samples)
    detail = f"{rate:.0%} of {format_count(len(samples), 'live trial')} passed"
    if reference_rates := [
        sum(sample.reference_outcomes) / len(sample.reference_outcomes)
        for sample in samples
        if sample.reference_outcomes
    ]:
        detail += f", against {sum(reference_rates) / len(reference_rates):.0%} before (p = {p_value:.2g})"
    # One failure is no evidence of drift, and a reference without a pass is no evidence against it.
    unverified_ids = [
        sample.case_id
        for sample in samples
        if sample.case_id in gate_passed_ids and not (sample.passed or any(sample.reference_outcomes))
    ]
    if unverified_ids:
        detail += (
            f"; passed the gate, and now fail with no passing reference trial: {', '.join(unverified_ids)}"
        )
    elif not reference_rates:
        detail += "; they are the reference from now on"
    if abort_reason:
        detail += f"; then {abort_reason}"
    if p_value <= comparison.policy.false_alarm_rate:
        return DriftResult(*deployment, "drifted", detail, rate)
    return DriftResult(*deployment, "unknown" if unverified_ids else "steady", detail, rate)


def _load_gate_passed_case_ids(store: Store, spec: RunSpec) -> set[str]:
    for run in reversed(open_run_log(store, spec.candidate).read_all()):
        if run.spec.purpose == GATE and run.spec.environment == spec.environment:
            results = load_report(store, run.report).results
            return {
                result.case_id
                for result in results
                if result.candidate and result.candidate.outcome == "PASS"
            }
    return set()


def _run_drift_trials(
    project: Project, comparison: Comparison, rows: list[TrialRow], budget: Budget, live_texts: ProviderTexts
) -> tuple[list[DriftSample], str | None]:
    """Run one live trial of each required case, and return the samples and any abort reason.

    Each trial is live from its first request, because recordings would mask a change in the provider.
    """
    cases = [
        SampledCase(msgspec.structs.replace(row.entry, loaded=row.entry.committed), [], row, True, None)
        for row in rows
        if row.entry.loaded.case.required and (row.trial.key or row.grade.detail == SAMPLED_AGENT)
    ]
    check_prices(project.config.live, comparison, cases)
    with open_sampled_runner(project, comparison, budget, live_texts) as runner:
        targets = [runner.build_targets(case)["candidate"] for case in cases]
        reference_outcomes = {
            target.job.entry.id: _load_reference_outcomes(runner, target) for target in targets
        }
        rounds, samples = RoundExecutor(runner), []
        for request, trial in rounds.run_round([TrialOrder(target, "screen") for target in targets]):
            observation = build_live_row(runner, request.target, trial, reused=False).observation
            if observation.passed is not None:
                samples.append(
                    DriftSample(
                        observation.case_id, observation.passed, reference_outcomes[observation.case_id]
                    )
                )
    return samples, rounds.abort_reason.detail if rounds.abort_reason else None


def _load_reference_outcomes(runner: SampledTrialRunner, target: TrialTarget) -> list[bool]:
    """Return the outcomes of the build's earliest trials of the case.

    A comparison's key covers replaygate's own source, so after an upgrade they belong to other comparisons.
    """
    stored_trials = [*runner.store.load_other_trials(target.store_key), *runner.load_stored_trials(target)]
    stored_trials.sort(key=lambda trial: trial.started)
    results = [build_history_row(target, trial).observation.passed for trial in stored_trials]
    return [passed for passed in results if passed is not None][:REFERENCE_TRIALS]
