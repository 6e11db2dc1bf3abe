import math
import random
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.verdict.statistics import (
    PassCounts,
    Planner,
    SampledCase,
    StatisticsSettings,
    TrialResult,
    estimate_trials,
    recommend_rule_action,
)
from replaygate.verdict.statistics.sequential_test import CASE_BETS, SCORE_BETS, SUITE_BETS

PASS, FAIL = TrialResult(True), TrialResult(False)


def build_wins(count, history=()):
    return [SampledCase(f"case-{number}", history=history) for number in range(count)]


def create_agent(rates=None, default=(1, 1), seed=0):
    """Return a simulated agent. `rates` maps a case id to the baseline's and the candidate's pass rate."""
    rng = random.Random(seed)
    return lambda request: TrialResult(
        rng.random() < (rates or {}).get(request.case_id, default)[request.side == "candidate"]
    )


def run_planner(cases, run, *, stored=(), fresh=False, budget=20_000, policy=None):
    planner, new_trials = Planner(cases, policy or StatisticsSettings()), []
    for request, result in stored:
        planner.record_result(request, result)
    if fresh:
        planner.extend_sampling()
    while len(new_trials) < budget and (requests := planner.plan_next_round()):
        for request in requests[: budget - len(new_trials)]:
            new_trials.append((request, run(request)))
            planner.record_result(*new_trials[-1])
    assert len(new_trials) < 20_000, "the plan did not end"
    return planner.build_conclusion(), new_trials


def filter_cases_by_status(conclusion, status):
    return [name for name, case in conclusion.cases.items() if case.status == status]


@pytest.mark.parametrize("history", [(), [PASS] * 5])
@pytest.mark.parametrize(("size", "max_trials"), [(1, 15), (3, 30), (10, 50), (100, 225)])
def test_a_certain_regression_is_identified_in_few_trials(size, max_trials, history):
    conclusion, trials = run_planner(build_wins(size, history), create_agent({"case-0": (1, 0)}))
    assert filter_cases_by_status(conclusion, "regressed") == ["case-0"]
    assert not conclusion.incomplete
    assert len(trials) <= max_trials


@pytest.mark.parametrize("size", [1, 3, 10, 100])
def test_a_steady_corpus_passes(size):
    conclusion, trials = run_planner(build_wins(size), create_agent())
    assert not conclusion.regressed and not conclusion.incomplete
    assert len(trials) <= estimate_trials(build_wins(size))


def test_no_bet_gains_unless_the_candidate_is_worse():
    for bets in (CASE_BETS, SCORE_BETS, SUITE_BETS):
        assert sum(bet[0] for bet in bets) == pytest.approx(1)
        for _, decrease, increase, tie in bets:
            for b, c in ((i / 20, j / 20) for i in range(21) for j in range(i, 21)):
                decrease_probability, increase_probability = b * (1 - c), c * (1 - b)
                assert (
                    decrease_probability * decrease
                    + increase_probability * increase
                    + (1 - decrease_probability - increase_probability) * tie
                    <= 1 + 1e-12
                )


@pytest.mark.slow
def test_repeated_fresh_runs_respect_the_false_alarm_bound():
    alarms = 0
    for seed in range(100):
        run, stored = create_agent(default=(0.5, 0.5), seed=seed), []
        for _ in range(10):
            policy = StatisticsSettings(false_alarm_rate=0.2)
            conclusion, new = run_planner(build_wins(2), run, stored=stored, fresh=True, policy=policy)
            stored += new
        alarms += conclusion.regressed
    assert alarms <= 20


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    shape=st.lists(
        st.tuples(
            st.sampled_from(["win", "guard", "failure"]),
            st.lists(st.sampled_from([PASS, FAIL]), max_size=4),
            st.tuples(*[st.sampled_from([0, 0.3, 0.8, 1])] * 2),
        ),
        min_size=1,
        max_size=8,
    ),
    budget=st.integers(0, 120),
    seed=st.integers(0, 999),
)
def test_stored_trials_resume_repeat_and_never_clear_a_regression(shape, budget, seed):
    cases = [SampledCase(str(n), kind, history) for n, (kind, history, _) in enumerate(shape)]
    rng, answer = (
        random.Random(seed),
        create_agent({str(n): row[2] for n, row in enumerate(shape)}, seed=seed),
    )

    def run_trial(request):
        return None if rng.random() < 0.1 else answer(request)

    partial, first = run_planner(cases, run_trial, budget=budget)
    complete, rest = run_planner(cases, run_trial, stored=first)
    assert not rest or partial.incomplete or partial.regressed
    assert run_planner(cases, run_trial, stored=first + rest) == (complete, [])
    again, more = run_planner(cases, create_agent(), stored=first + rest, fresh=True)
    assert len(more) >= len(cases)
    assert run_planner(cases, run_trial, stored=first + rest + more)[0].regressed == again.regressed
    for earlier, later in ((partial, complete), (complete, again)):
        assert set(filter_cases_by_status(earlier, "regressed")) <= set(
            filter_cases_by_status(later, "regressed")
        )
        assert earlier.suite.status != "regressed" or later.suite.status == "regressed"


def test_the_nth_stored_trial_answers_the_nth_request():
    cases = build_wins(20, [PASS, PASS, FAIL])
    conclusion, trials = run_planner(cases, create_agent({"case-3": (1, 0)}, default=(0.7, 0.7)))
    stored = defaultdict(list)
    for request, result in trials:
        stored[request.case_id, request.side].append(result)
    assert run_planner(cases[::-1], lambda request: stored[request.case_id, request.side].pop(0)) == (
        conclusion,
        trials,
    )


def test_an_exhausted_budget_never_passes_a_regression():
    for budget in range(30):
        conclusion, _ = run_planner(build_wins(3), create_agent({"case-2": (1, 0)}), budget=budget)
        assert conclusion.cases["case-2"].status in ("open", "regressed")


@pytest.mark.parametrize(
    "invalid_result", [None, TrialResult(True, {"accuracy": math.nan}), TrialResult(True, {"x": 1.5})]
)
@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_a_case_without_results_is_open(side, invalid_result):
    conclusion, trials = run_planner(
        build_wins(3),
        lambda request: invalid_result if (request.case_id, request.side) == ("case-1", side) else PASS,
    )
    assert filter_cases_by_status(conclusion, "open") == ["case-1"]
    assert sum(result is invalid_result for _, result in trials) == 5


def test_an_outage_leaves_a_suspected_suite_regression_open():
    run = create_agent(default=(0.6, 0.45), seed=1)
    cases = build_wins(100, [PASS, PASS, PASS, FAIL, FAIL])
    conclusion, _ = run_planner(cases, lambda request: None if request.purpose == "sweep" else run(request))
    assert conclusion.suite.status == "open" and conclusion.incomplete


def test_history_is_never_evidence():
    conclusion, _ = run_planner(build_wins(30, [PASS] * 50), create_agent(default=(0, 0)))
    assert not conclusion.regressed and conclusion.blind


def test_a_total_regression_blocks_within_a_small_budget():
    conclusion, _ = run_planner(build_wins(100, [PASS] * 5), create_agent(default=(1, 0)), budget=150)
    assert (conclusion.suite.status, conclusion.suite.drop) == ("regressed", 1)


def test_an_empty_corpus_is_incomplete():
    assert run_planner([], create_agent())[0].incomplete


@pytest.mark.parametrize("history", [(), [TrialResult(True, {"accuracy": 0.95})] * 3])
@pytest.mark.parametrize(("after", "status"), [(0.9, "regressed"), (0.92, "unchanged"), (1, "unchanged")])
def test_a_score_regresses_by_the_margin(after, status, history):
    def run_trial(request):
        changed = (request.case_id, request.side) == ("case-0", "candidate")
        return TrialResult(True, {"accuracy": after if changed else 0.95})

    case = run_planner(build_wins(20, history), run_trial)[0].cases["case-0"]
    assert (case.status, case.score) == (status, "accuracy" if status == "regressed" else None)


@pytest.mark.slow
@pytest.mark.parametrize(("decrease", "status"), [(0, "unchanged"), (0.1, "regressed")])
def test_noisy_scores_over_a_corpus(decrease, status):
    for seed in range(10):
        rng = random.Random(seed)

        def run_trial(request, rng=rng):
            return TrialResult(
                True, {"accuracy": rng.uniform(0.4, 1) - decrease * (request.side == "candidate")}
            )

        conclusion, _ = run_planner(build_wins(100), run_trial)
        assert conclusion.suite.status == status
        assert decrease or not (conclusion.incomplete or conclusion.regressed)


def test_guards():
    cases = [
        SampledCase("new", "guard", never_verified=True),
        SampledCase("new-and-shaky", "guard", never_verified=True),
        SampledCase("flaky", "guard", [PASS, FAIL] * 2),
        SampledCase("broken", "guard", [FAIL] * 5),
        SampledCase("weakened", "guard"),
    ]
    rates = {"new-and-shaky": (0.4, 0.4), "flaky": (0.3, 0.3), "broken": (1, 0), "weakened": (1, 0.5)}
    conclusion, _ = run_planner(cases, create_agent(rates))
    case_conclusions = conclusion.cases
    assert case_conclusions["new"].candidate.passed >= 10 and not case_conclusions["new"].guard_unproven
    assert case_conclusions["new-and-shaky"].guard_unproven
    assert case_conclusions["flaky"].guard_flaky and case_conclusions["flaky"].baseline.trials >= 10
    assert filter_cases_by_status(conclusion, "regressed") == ["broken", "weakened"]
    short = run_planner(cases[:1], create_agent(), budget=8)[0].cases["new"]
    assert short.status == "open" and short.guard_unproven


@pytest.mark.parametrize(
    ("rates", "budget", "status", "advice"),
    [
        ({"bug": (0, 1)}, 999, "improved", "keep"),
        ({"bug": (0, 1), "case-0": (1, 0)}, 999, "improved", "drop"),
        ({"bug": (0, 0)}, 999, "unchanged", "drop"),
        ({"bug": (1, 0)}, 999, "regressed", "drop"),
        ({"bug": (1, 1)}, 999, "unchanged", "undecided"),
        ({"bug": (0, 1)}, 12, "open", "undecided"),
    ],
)
def test_failure_cases_and_advice_on_a_rule(rates, budget, status, advice):
    conclusion, _ = run_planner(
        [SampledCase("bug", "failure"), *build_wins(4)], create_agent(rates), budget=budget
    )
    assert conclusion.cases["bug"].status == status
    assert recommend_rule_action(conclusion, ["bug"]) == advice
    assert not conclusion.blind


def test_a_cleared_suspect_is_flaky():
    failures = iter([FAIL])
    conclusion, _ = run_planner(
        build_wins(1), lambda request: next(failures, PASS) if request.side == "candidate" else PASS
    )
    assert conclusion.cases["case-0"].status == "unchanged" and conclusion.cases["case-0"].flaky


def test_wilson_interval():
    assert PassCounts(8, 10).interval == pytest.approx((0.4902, 0.9433), abs=1e-4)


@pytest.mark.slow
def test_a_sample_of_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from verdict_power import MAIN, compute_mean_metrics, run_gate

    same, one_regresses, all_regress = (compute_mean_metrics(run_gate, row, 80) for row in MAIN[:3])
    assert same["exit 0"] >= 0.97
    assert same["trials"] == pytest.approx(same["estimate"], rel=0.1)
    assert one_regresses["named"] >= 0.85 and all_regress["block"] >= 0.85
