"""The fault campaigns in full: 200 kills, and a failure of every store write on disk and on S3.

    python benchmarks/faults.py [-k kill|disk|s3]

It takes pytest's options. The S3 part needs MinIO, which .ci/services installs.
"""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fault_scenario import (
    STEPS,
    FaultScenario,
    KillInjector,
    count_writes,
    fail_write,
    simulate_full_disk,
    simulate_rejected_put,
)
from support.project import ProjectFixture

KILLS = {"import": 25, "build": 25, "run": 90, "promote": 60}


@pytest.fixture(scope="module")
def kill_injector(tmp_path_factory, billed_requests):
    scenario = FaultScenario(ProjectFixture(tmp_path_factory.mktemp("scenario") / "project"), billed_requests)
    return KillInjector(scenario, tmp_path_factory.mktemp("temporary"))


@pytest.mark.parametrize(("step", "seed"), [(step, seed) for step in KILLS for seed in range(KILLS[step])])
def test_kill(kill_injector, step, seed):
    kill_injector.kill_at(step, seed)


def test_disk(tmp_path, billed_requests):
    fail_every_write(FaultScenario(ProjectFixture(tmp_path / "project"), billed_requests), simulate_full_disk)


def test_s3(tmp_path, billed_requests, s3):
    fail_every_write(
        FaultScenario(ProjectFixture(tmp_path / "project"), billed_requests, s3.location),
        simulate_rejected_put,
    )


def fail_every_write(scenario, fault):
    for step in STEPS:
        writes = count_writes(scenario, step, fault)
        for nth in range(1, writes + 1):
            fail_write(scenario, step, fault, nth)
        print(f"{fault.__name__}: {step} recovered from each of {writes} writes")


if __name__ == "__main__":
    options = [
        "-q",
        "-s",
        "-p",
        "support.services",
        "-p",
        "support.fault_scenario",
        "-W",
        "ignore:Module already imported",
    ]
    sys.exit(pytest.main([__file__, *options, *sys.argv[1:]]))
