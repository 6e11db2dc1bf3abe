"""Time replaygate's processes against its peers in one run: python benchmarks/speed.py"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

from model_calls import measure_model_calls
from peers import build_pydantic_evals_command
from process_timing import REPLAYGATE, measure_process
from small_project import SmallProject


def measure_small_workload(directory: Path, repeats: int) -> None:
    single, medium, large = (SmallProject(directory / str(cases), cases) for cases in (1, 10_000, 100_000))
    times: dict[str, list[float]] = {}

    def record_time(name: str, seconds: float) -> None:
        times.setdefault(name, []).append(seconds)

    # Interleaved, so that a temporary slowdown of the machine affects all measurements equally.
    for _ in range(repeats):
        record_time("peer", measure_process(build_pydantic_evals_command(medium.cases)).seconds)
        medium.reset_store()
        record_time("cold", medium.measure_run().seconds)
        record_time("again", medium.measure_run().seconds)
        record_time("peer one", measure_process(build_pydantic_evals_command(1)).seconds)
        single.reset_store()
        record_time("one", single.measure_run().seconds)
        record_time("help", measure_process([REPLAYGATE, "--help"]).seconds)
    medians = {name: median(values) for name, values in times.items()}
    print("| Work | replaygate | Peer | Times faster | Target |\n|---|---|---|---|---|")
    for work, replaygate_key, peer_key, target in (
        ("10,000 cases, both builds cold", "cold", "peer", 4),
        ("The same again", "again", "peer", 8),
        ("One case", "one", "peer one", 1),
        ("`--help`", "help", "peer one", 4),
    ):
        ratio = medians[peer_key] / medians[replaygate_key]
        cells = f"{medians[replaygate_key]:.2f} s | {medians[peer_key]:.2f} s | {ratio:.1f}"
        print(f"| {work} | {cells} | {target} |", flush=True)
    large.reset_store()
    run = large.measure_run()
    print(
        f"\n100,000 cases: {run.seconds:.1f} s, {run.seconds / medians['cold']:.1f} times 10,000 "
        f"(target 11), {run.peak_mb:.0f} MB (target 1,024)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["cases", "calls"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.only != "calls":
            measure_small_workload(Path(directory), arguments.repeats)
        if arguments.only != "cases":
            if not (shared := os.environ.get("REPLAYGATE_SHARED")):
                parser.exit(message="Set REPLAYGATE_SHARED to measure model calls on the airline data.\n")
            measure_model_calls(Path(directory), Path(shared).resolve(), arguments.repeats)


if __name__ == "__main__":
    main()
