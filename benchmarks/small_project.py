"""The small workload as a replaygate project with two builds."""

import json
import shutil
from pathlib import Path

from peers import BENCHMARKS_DIRECTORY
from process_timing import REPLAYGATE, Measurement, measure_process
from workloads.small_agent import CONTAINS, PATTERN, TOOL, build_user_message

AGENT = """import replaygate
from small_agent import make_agent

reply = make_agent(replaygate.tool(effect="none"))
"""


def build_small_case(number: int) -> dict[str, object]:
    expect = {"output": {"contains": [CONTAINS], "matches": [PATTERN]}, "tools": {"required": [TOOL]}}
    return {"id": f"case-{number}", "input": build_user_message(number), "expect": expect}


class SmallProject:
    def __init__(self, root: Path, cases: int) -> None:
        self.root, self.cases = root, cases
        (root / "cases").mkdir(parents=True)
        shutil.copy(BENCHMARKS_DIRECTORY / "workloads/small_agent.py", root)
        (root / "replaygate.yaml").write_text("agent: {entrypoint: 'agent:reply'}\n")
        (root / "cases/all.jsonl").write_text(
            "".join(f"{json.dumps(build_small_case(n))}\n" for n in range(cases))
        )

    def reset_store(self) -> None:
        """Recreate the store with only the baseline, and make the working tree's code differ from it."""
        shutil.rmtree(self.root / ".replaygate", ignore_errors=True)
        (self.root / "agent.py").write_text(AGENT)
        self.baseline = measure_process([REPLAYGATE, "build"], self.root).output.decode().strip()
        (self.root / "agent.py").write_text(AGENT + "VERSION = 2\n")

    def measure_run(self) -> Measurement:
        measured = measure_process([REPLAYGATE, "run", "--baseline", self.baseline, "--json"], self.root)
        assert json.loads(measured.output)["counts"]["unchanged"] == self.cases
        return measured
