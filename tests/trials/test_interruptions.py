"""An interrupted run terminates its workers, and two concurrent runs do not interfere."""

import asyncio
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from replaygate import Gate

CASE = {"id": "one", "input": "x", "expect": {"output": {"contains": ["x"]}}}


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("timed out after 60 s waiting for the condition")


@pytest.fixture
def worker(project, tmp_path):
    """Return a link to the /proc directory of a hanging worker. It dangles once the worker exits."""
    if not Path("/proc/self").exists():
        pytest.skip("it needs /proc")
    link = tmp_path / "worker"
    hang = f"os.symlink(f'/proc/{{os.getpid()}}', {str(link)!r}); time.sleep(200)"
    project.write_agent(f"import os, time\ndef reply(message):\n    {hang}\n", CASE).allow_probe_writes()
    return link


@pytest.mark.slow
def test_ctrl_c_ends_a_hermetic_run(project, worker):
    program = (
        "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('replaygate')"
    )
    gate = subprocess.Popen([sys.executable, "-P", "-c", program, "run"], cwd=project.root)
    try:
        wait_until(worker.exists)
        gate.send_signal(signal.SIGINT)
        assert gate.wait(30) == 130
    finally:
        gate.kill()
    wait_until(lambda: not worker.exists())


def test_cancelling_the_python_gate_ends_its_trials(project, worker):
    async def cancel_run():
        task = asyncio.create_task(Gate(project.root).run_regression())
        await asyncio.to_thread(wait_until, worker.exists)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: not worker.exists())
        return task

    assert asyncio.run(cancel_run()).cancelled()


@pytest.mark.slow
def test_two_concurrent_runs_return_independent_verdicts(project):
    passing_build = project.write_agent("def reply(message):\n    return message\n", CASE).create_build()
    gate = Gate(project.edit_file("agent.py", "return message", "return 'no'").root)

    async def run_both():
        runs = (
            gate.run_regression(baseline=passing_build, candidate=candidate)
            for candidate in (passing_build, ".")
        )
        return await asyncio.gather(*runs)

    assert [report.verdict for report in asyncio.run(run_both())] == ["PASS", "BLOCK"]
