"""Measure the wall time and peak memory of a process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

REPLAYGATE = str(Path(sys.executable).with_name("replaygate"))


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float
    """The peak memory of the largest single process."""
    output: bytes


def measure_process(
    command: list[str], working_directory: Path | None = None, expect: int = 0
) -> Measurement:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=working_directory, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != expect:
            sys.exit(f"{command} exited with {process.returncode}: {errors.read().decode()[-2000:]}")
        return Measurement(seconds, usage.ru_maxrss / 1024, output.read())
