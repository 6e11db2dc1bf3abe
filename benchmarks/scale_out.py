"""One Celery worker against two, on an agent that waits on its model. The target is 1.8 times.

Complete runs of the `gate` job with --live, from launch to verdict, on real Redis, PostgreSQL and MinIO.
The model is a scripted server that sleeps, so the two clusters can run concurrently; it takes 11 minutes.
pytest only provides the tests' servers: run .ci/services first.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

CASES = int(os.environ.get("CASES", "100"))
MODEL_SECONDS = float(os.environ.get("MODEL_SECONDS", "3"))
TESTS = Path(__file__).parents[1] / "tests"


def reply_slowly(settings, messages):
    time.sleep(MODEL_SECONDS)
    return "yes"


def test_one_worker_against_two(s3, redis_url, postgres_url, tmp_path, monkeypatch):
    from support.celery_cluster import CeleryCluster
    from support.dagster_deployment import create_live_project
    from support.project import ProjectFixture

    from replaygate.sdk.wire.server import ScriptedServer

    def measure_gate(cluster, project, build):
        started = time.perf_counter()
        assert cluster.start_gate(build, baseline=project.baseline, live=True).wait() == 0, (
            cluster.append_entry()
        )
        return time.perf_counter() - started

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        models, gates = {}, {}
        for workers in (1, 2):
            model = models[workers] = stack.enter_context(ScriptedServer(reply_slowly))
            monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
            monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-1234")
            temporary_directory, broker = tmp_path / str(workers), f"{redis_url.removesuffix('/0')}/{workers}"
            project = create_live_project(
                ProjectFixture(temporary_directory / "project"), CASES, store=f"{s3.location}/{workers}"
            )
            cluster = stack.enter_context(
                CeleryCluster(project.root, temporary_directory, broker, postgres_url, shards=4)
            )
            cluster.add_workers(*(f"worker-{number}" for number in range(workers)))
            gates[workers] = (cluster, project, project.edit_file("agent.py", "brief", "kind").create_build())
        one, two = threads.map(lambda gate: measure_gate(*gate), gates.values())
    trials = [len(model.requests) for model in models.values()]
    # Installing a package meanwhile invalidates the stored trials, which would inflate the ratio.
    assert trials[0] == trials[1], trials
    print(f"{trials[0]} trials: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f} times as fast")


if __name__ == "__main__":
    sys.path.insert(0, str(TESTS))
    sys.exit(pytest.main([__file__, "-p", "services", "-q", "-s", "--tb=short"]))
