"""Helpers shared by the simulated benchmarks."""

import random
from collections import Counter


def compute_mean_metrics(simulate, scenario, runs):
    """Return the mean of each metric of `simulate(scenario, rng)` over runs seeded by `scenario.seed`."""
    totals = Counter()
    for number in range(runs):
        totals.update(simulate(scenario, random.Random(f"{scenario.seed} {number}")))
    return {name: total / runs for name, total in totals.items()}
