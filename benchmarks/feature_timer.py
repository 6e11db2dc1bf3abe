"""A temporary project whose commands and pages are timed."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import urllib3
from process_timing import REPLAYGATE, measure_process

BLOCK = 1

API_SCRIPT = """
import sys, replaygate
print(replaygate.Gate(".").run(baseline=sys.argv[1]).unchanged)
"""


class TimedProject:
    def __init__(self, root: Path, store: str) -> None:
        self.root, self._store = root, store
        self.seconds: dict[tuple[str, str], float] = {}
        """Wall times by (feature, interface)."""

    def write_files(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def write_config(self, **config: object) -> None:
        config = {"agent": {"entrypoint": "agent:reply"}, "store": self._store} | config
        self.write_files({"replaygate.yaml": json.dumps(config)})

    def measure_command(
        self, feature: str | None, interface: str, command: list[str], expect: int = 0
    ) -> bytes:
        """Run `command` and return its output. Its time is recorded unless `feature` is None."""
        measured = measure_process(command, self.root, expect)
        if feature:
            self.seconds[feature, interface] = measured.seconds
        return measured.output

    def measure_cli(self, feature: str | None, *arguments: str, expect: int = 0) -> dict:
        return json.loads(self.measure_command(feature, "CLI", [REPLAYGATE, *arguments, "--json"], expect))

    def measure_build(self, feature: str | None = None) -> str:
        return self.measure_command(feature, "CLI", [REPLAYGATE, "build"]).decode().strip()

    def measure_gate(self, feature: str, baseline: str, **counts: int) -> None:
        expect = BLOCK if "regressed" in counts else 0
        actual_counts = self.measure_cli(feature, "run", "--baseline", baseline, expect=expect)["counts"]
        assert counts.items() <= actual_counts.items(), actual_counts

    def change_code(self) -> None:
        """Create a candidate with unchanged behavior and no cached trials."""
        with (self.root / "agent.py").open("a") as agent:
            agent.write("# changed\n")

    def measure_api_gate(self, feature: str, baseline: str, cases: int) -> None:
        output = self.measure_command(feature, "Python", [sys.executable, "-P", "-c", API_SCRIPT, baseline])
        assert int(output) == cases, output

    def measure_dagster_gate(self, feature: str, baseline: str, cases: int) -> None:
        from dagster_overhead import DAGSTER_SCRIPT

        command = [sys.executable, "-P", "-c", DAGSTER_SCRIPT, self.measure_build(), baseline]
        output = self.measure_command(feature, "Dagster", command)
        assert int(output.split()[0]) == cases, output

    def measure_pages(self, paths: dict[str, str]) -> None:
        with self._serve_workspace() as url:
            urllib3.request("GET", f"{url}/nothing", timeout=60)  # waits for the server to start
            for feature, path in paths.items():
                started = time.perf_counter()
                response = urllib3.request("GET", url + path, timeout=300, retries=False)
                self.seconds[feature, "page"] = time.perf_counter() - started
                assert response.status == 200, (path, response.data[-2000:])

    @contextmanager
    def _serve_workspace(self) -> Iterator[str]:
        command = [REPLAYGATE, "ui", "--no-dagster", "--workspace-port", "0", "--json"]
        with subprocess.Popen(command, cwd=self.root, stdout=subprocess.PIPE) as server:
            try:
                yield json.loads(server.stdout.readline())["workspace"]
            finally:
                server.terminate()
