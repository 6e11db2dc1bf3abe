"""A project's steps from import to promotion, which can be restored to the state before any step.

The tests inject faults at a seeded sample of points, and benchmarks/faults.py at many or all.
"""

import errno
import io
import itertools
import json
import random
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import urllib3

from replaygate.inputs.builds.environments import read_current_build_id
from replaygate.inputs.project import Project
from replaygate.sdk.values import find_first_difference
from replaygate.sdk.wire.server import ScriptedServer
from replaygate.store import atomic_write
from replaygate.store.temporary_directory import PREFIX

AGENT = """
import os, httpx

@replaygate.tool(effect="spend")
def refund(order):
    raise ConnectionError("the real shop was written to")

def reply(message, context):
    if message.startswith("refund"):
        return refund(message)
    messages = [{"role": "system", "content": context.text}, {"role": "user", "content": message}]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    answer = httpx.post(url, json={"model": "small", "messages": messages}, verify=False)
    return answer.json()["choices"][0]["message"]["content"]
"""
EXPECT_YES = {"output": {"contains": ["yes"]}}
CASES = [
    *({"id": f"ask-{name}", "input": name, "expect": EXPECT_YES} for name in "ab"),
    *(
        {"id": f"refund-{n}", "input": f"refund {n}", "stubs": [{"tool": "refund", "result": "yes"}]}
        | {"expect": EXPECT_YES}
        for n in range(20)
    ),
]
STEPS = {
    "import": ["import", "../log.jsonl"],
    "build": ["build"],
    "run": ["run", "--live"],
    "promote": ["promote", "."],
}


class StepOutcome(NamedTuple):
    before: dict
    """The store's content."""
    result: dict
    billed_count: int


@pytest.fixture(scope="module")
def billed_requests():
    """Serve a model on loopback, and yield the list of requests that it received."""
    billed_requests = []
    with (
        ScriptedServer(lambda settings, messages: billed_requests.append(messages) or "yes") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        patch.setenv("OPENAI_API_KEY", "dummy-key-1234")
        yield billed_requests


class FaultScenario:
    def __init__(self, project, billed_requests, store=".replaygate"):
        self.project, self._billed_requests = project, billed_requests
        layers = {"layers": [{"name": "policy", "files": "policy.md"}]}
        project.write_agent(AGENT, CASES, context=layers, store=store).write_files({"policy.md": "Old."})
        project.run_ok("run", "--live", "--baseline", "none")
        project.run_ok("promote", ".")
        chats = [
            {"id": name, "messages": [{"role": role, "content": name} for role in ("user", "assistant")]}
            for name in "xyz"
        ]
        project.write_files({"policy.md": "New.", "../log.jsonl": "\n".join(map(json.dumps, chats))})
        self.backend = Project.open(project.root).store.backend
        self.reference_outcomes = {}
        for step in STEPS:
            before = self.read_store()
            billed_requests.clear()
            self.reference_outcomes[step] = StepOutcome(before, self.run_step(step), len(billed_requests))

    def read_store(self):
        keys = self.backend.list_keys("")
        return dict(zip(keys, self.backend.get_many(keys), strict=True))

    def restore_before(self, step):
        before, now = self.reference_outcomes[step].before, self.read_store()
        for key in now.keys() - before.keys():
            self.backend.delete(key)
        self.backend.put_many({key: data for key, data in before.items() if now.get(key) != data})
        self._billed_requests.clear()

    def run_step(self, step):
        """Run `step` and return its result, without timestamps or this call's usage."""
        result = self.project.run_ok(*STEPS[step], "--json").json
        if step == "import":
            return {"ids": [trace["id"] for trace in result["traces"]]}
        if step == "promote":
            assert (
                read_current_build_id(Project.open(self.project.root).store, "production")
                == result["candidate"]
            )
            # After the promotion, the build is its own baseline.
            return {name: result[name] for name in ("candidate", "promoted", "counts")}
        if step == "run":
            del result["tables"], result["live"]
            return json.loads(json.dumps(result).replace(result["evaluation"]["instant"], "now"))
        return result

    def check_recovery(self, step):
        """Assert that a fault left the store intact and lost nothing, and that rerunning `step` works."""
        expected = self.reference_outcomes[step]
        self.project.run_ok("fsck")
        now = self.read_store()
        assert not [
            key for key, data in expected.before.items() if now.get(key) != data and key[:5] != "ends/"
        ]
        stored_count = sum(key.startswith("records/live/") for key in now.keys() - expected.before.keys())
        assert len(self._billed_requests) <= stored_count + 1, "only the trial in flight may be lost"
        self._billed_requests.clear()
        difference = find_first_difference(expected.result, self.run_step(step))
        assert difference is None, difference
        assert len(self._billed_requests) == expected.billed_count - stored_count, (
            len(self._billed_requests),
            expected.billed_count,
            stored_count,
        )
        self.project.run_ok("fsck")


class KillInjector:
    """Runs a step as a real process, which gets SIGKILL at a given file event, or some time after one."""

    def __init__(self, scenario, temporary_directory):
        self._scenario, self._temporary_directory = scenario, temporary_directory
        self._event_counts = {}

    def kill_at(self, step, seed):
        if step not in self._event_counts:
            self._event_counts[step] = int(self._run_process(step, 0, 0).stderr.split()[-1])
        rng = random.Random(f"{step} {seed}")
        while (
            self._run_process(
                step, rng.randint(1, self._event_counts[step]), rng.choice([0, 0, 0.01, 0.1])
            ).returncode
            != -9
        ):
            pass  # It ended first.
        self._wait_for_workers_to_exit()
        assert len(list(self._temporary_directory.glob(f"{PREFIX}*"))) <= 3, (
            "directories of earlier kills must be removed"
        )
        self._scenario.check_recovery(step)

    def _run_process(self, step, event, delay):
        self._scenario.restore_before(step)
        program = [sys.executable, "-P", Path(__file__).with_name("kill_at_event.py"), str(event), str(delay)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TMPDIR", str(self._temporary_directory))
            completed = subprocess.run(
                [*program, *STEPS[step]], cwd=self._scenario.project.root, capture_output=True, timeout=300
            )
        assert completed.returncode in (0, -9), completed.stderr
        return completed

    def _wait_for_workers_to_exit(self):
        deadline = time.monotonic() + 60
        while workers := find_processes_in(self._temporary_directory):
            assert time.monotonic() < deadline, f"orphaned workers: {workers}"
            time.sleep(0.02)


def find_processes_in(directory):
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(directory)):
                processes.append(process)
    return processes


@contextmanager
def simulate_full_disk(nth):
    """Fail every write from the `nth` on, after a partial write. Yields the list of writes."""
    writes = []

    @contextmanager
    def stage_failing_file(path, data, **options):
        writes.append(path)
        fails = len(writes) >= nth
        with atomic_write.stage_file(path, data[:3] if fails else data, **options) as staged:
            if fails:
                raise OSError(errno.ENOSPC, "No space left on device")
            yield staged

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("replaygate.store.directory.stage_file", stage_failing_file)
        yield writes


@contextmanager
def simulate_rejected_put(nth):
    """Fail only the `nth` PUT, with an error that is not retried. Yields the list of writes."""
    writes, numbers, urlopen = [], itertools.count(1), urllib3.PoolManager.urlopen

    def intercept_request(pool, method, url, *args, **options):
        if method == "PUT":
            writes.append(url)
            if next(numbers) == nth:
                body = io.BytesIO(b"<Error><Code>XMinioAdminBucketQuotaExceeded</Code></Error>")
                return urllib3.HTTPResponse(body, {"Content-Type": "application/xml"}, 400)
        return urlopen(pool, method, url, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(urllib3.PoolManager, "urlopen", intercept_request)
        yield writes


def count_writes(scenario, step, fault):
    scenario.restore_before(step)
    with fault(sys.maxsize) as writes:
        scenario.project.run_ok(*STEPS[step])
    return len(writes)


def fail_write(scenario, step, fault, nth):
    scenario.restore_before(step)
    with fault(nth) as writes:
        result = scenario.project.run_cli(*STEPS[step])
    if result.code == 0:  # Only a log's `ends/` key may fail to be written.
        assert all("/ends/" in str(location) for location in writes[nth - 1 : nth])
    else:
        assert result.code == 2, result
        assert "No space left" in result.err or "QuotaExceeded" in result.err
    scenario.check_recovery(step)
