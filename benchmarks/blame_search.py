"""Accuracy and cost of blame on seeded simulated cases.

python benchmarks/blame_search.py [--scale 0.1]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

from seeded_runs import compute_mean_metrics

from replaygate.workflows.blame.search import find_culprits


@dataclass(frozen=True)
class Scenario:
    name: str
    culprits: int
    searches: int = 2000
    changes: int = 32
    rates: tuple[float, float] = (0.95, 0.1)
    breaks: Callable = all
    hermetic: bool = False

    @property
    def seed(self):
        return self.name


SCENARIOS = [
    Scenario("one culprit", 1),
    Scenario("interacting pair", 2),
    Scenario("no culprit, rate 0.5", 0, rates=(0.5, 0.5)),
    Scenario("two independent", 2, searches=500, breaks=any),
    Scenario("three together", 3, searches=200),
    Scenario("one culprit, 0.7 to 0.2", 1, searches=300, rates=(0.7, 0.2)),
    Scenario("one culprit", 1, searches=40, changes=300),
    Scenario("interacting pair", 2, searches=40, changes=300),
    Scenario("hermetic, one culprit", 1, searches=200, changes=300, rates=(1, 0), hermetic=True),
    Scenario("hermetic, interacting pair", 2, searches=200, changes=300, rates=(1, 0), hermetic=True),
]


def run_search(scenario, rng):
    changes = [f"rule-{number}" for number in range(scenario.changes)]
    true_culprits = set(rng.sample(changes, scenario.culprits))

    def run_trial(applied):
        return rng.random() < scenario.rates[scenario.breaks(change in applied for change in true_culprits)]

    blame = find_culprits(changes, run_trial, hermetic=scenario.hermetic)
    return {
        "right": set(blame.culprits) == true_culprits,
        "innocent": not true_culprits.issuperset(blame.culprits),
        "several": blame.kind == "several",
        "trials": blame.trials,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the searches to run")
    scale = parser.parse_args().scale
    print("| Scenario | Changes | Searches | Exactly right | Innocent named | Several together | Trials |")
    print("|---" * 7 + "|")
    for scenario in SCENARIOS:
        searches = max(1, round(scenario.searches * scale))
        row = compute_mean_metrics(run_search, scenario, searches)
        print(
            f"| {scenario.name} | {scenario.changes} | {searches} | {row['right']:.1%} "
            f"| {row['innocent']:.2%} | {row['several']:.1%} | {row['trials']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
