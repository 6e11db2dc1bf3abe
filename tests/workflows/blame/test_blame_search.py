import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.workflows.blame.search import find_culprits

both_modes = pytest.mark.parametrize("hermetic", [True, False])


def build_rule_ids(count):
    return [f"r{number}" for number in range(count)]


@pytest.mark.slow
@both_modes
@settings(max_examples=30, derandomize=True, deadline=None)
@given(data=st.data(), size=st.integers(1, 40), breaks=st.sampled_from([all, any]))
def test_one_or_two_culprits_are_named_exactly(hermetic, data, size, breaks):
    expected_culprits = data.draw(st.sets(st.sampled_from(build_rule_ids(size)), min_size=1, max_size=2))
    blame = find_culprits(
        build_rule_ids(size),
        lambda subset: not breaks(culprit in subset for culprit in expected_culprits),
        hermetic=hermetic,
    )
    assert set(blame.culprits) == expected_culprits
    assert blame.kind == (
        "one" if len(expected_culprits) == 1 else "pair" if breaks is all else "independent"
    )


@pytest.mark.parametrize(("hermetic", "max_trials"), [(True, 13), (False, 30)])
def test_hundreds_of_changes_take_few_trials_and_end_with_a_removal(hermetic, max_trials):
    subsets = []
    blame = find_culprits(
        build_rule_ids(300), lambda subset: subsets.append(subset) or "r123" not in subset, hermetic=hermetic
    )
    assert blame.culprits == ("r123",)
    assert blame.trials == len(subsets) <= max_trials
    assert set(build_rule_ids(300)) - {"r123"} in subsets


@pytest.mark.parametrize(("hermetic", "expected_culprits"), [(True, ("r1", "r5", "r9")), (False, ())])
def test_three_together(hermetic, expected_culprits):
    blame = find_culprits(
        build_rule_ids(12), lambda subset: not subset >= {"r1", "r5", "r9"}, hermetic=hermetic
    )
    assert (blame.kind, blame.culprits) == ("several", expected_culprits)


@both_modes
@pytest.mark.parametrize(("importer", "imported"), [("r0", "r19"), ("r7", "r15"), ("r7", "r2")])
def test_subsets_that_do_not_import(hermetic, importer, imported):
    def run_trial(subset):
        return None if importer in subset and imported not in subset else "r7" not in subset

    assert find_culprits(build_rule_ids(20), run_trial, hermetic=hermetic).culprits == ("r7",)


def test_changes_that_only_run_together_are_named_together():
    def run_trial(subset):
        return None if len(subset & {"r2", "r9"}) == 1 else "r9" not in subset

    blame = find_culprits(build_rule_ids(12), run_trial, hermetic=True)
    assert (blame.kind, blame.culprits) == ("several", ("r2", "r9"))


@both_modes
@pytest.mark.parametrize("answer", [True, False, None])
def test_a_constant_answer_blames_nothing(hermetic, answer):
    blame = find_culprits(build_rule_ids(8), lambda _: answer, hermetic=hermetic)
    assert (blame.kind, blame.culprits) == ("unknown", ())


@both_modes
def test_no_proper_subset_runs(hermetic):
    assert not find_culprits(
        build_rule_ids(8), lambda subset: {0: True, 8: False}.get(len(subset)), hermetic=hermetic
    ).culprits


@both_modes
def test_the_trial_limit_is_enforced(hermetic):
    blame = find_culprits(
        build_rule_ids(32), lambda subset: "r7" not in subset, hermetic=hermetic, max_trials=5
    )
    assert (blame.kind, blame.trials) == ("unknown", 5)
    assert find_culprits([], lambda _: False, hermetic=hermetic).kind == "unknown"


def test_outages_only_cost_trials():
    rng = random.Random(0)
    for _ in range(20):
        blame = find_culprits(
            build_rule_ids(32), lambda subset: None if rng.random() < 0.2 else "r7" not in subset
        )
        assert blame.culprits == ("r7",)


@pytest.mark.slow
def test_a_sample_of_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from blame_search import SCENARIOS, compute_mean_metrics, run_search

    one, pair, none = (compute_mean_metrics(run_search, row, 50) for row in SCENARIOS[:3])
    assert one["right"] >= 0.98 and one["trials"] <= 26
    assert pair["right"] >= 0.95 and pair["trials"] <= 50
    assert none["innocent"] == 0
