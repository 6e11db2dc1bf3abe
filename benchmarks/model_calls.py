"""The cost of one replayed model call, on the 84 successful airline conversations."""

import json
import shutil
from pathlib import Path
from statistics import median

import polars as pl
from peers import BENCHMARKS_DIRECTORY, ensure_peer_python
from process_timing import REPLAYGATE, measure_process


def create_airline_project(root: Path, shared: Path) -> None:
    shutil.copytree(shared / "airline-agent", root, copy_function=shutil.copyfile)
    root.chmod(0o755)
    measure_process([REPLAYGATE, "import", str(shared / "data/airline/gpt-4o.jsonl")], root)
    measure_process([REPLAYGATE, "capture", "--where", "metadata.reward=1"], root)


def measure_model_calls(directory: Path, shared: Path, repeats: int) -> None:
    """Print each tool's time inside the conversations on one core, and the time of its entire process."""
    root = directory / "airline"
    create_airline_project(root, shared)
    # The gate sees one core, so it starts one worker. The worker moves to the other core, where grading
    # cannot preempt it.
    with (root / "agent.py").open("a") as agent:
        agent.write("\nimport os\nos.sched_setaffinity(0, {1})\n")
    peer = [str(ensure_peer_python("vcrpy")), str(BENCHMARKS_DIRECTORY / "workloads/airline_replay.py")]
    path_arguments = [str(shared), str(directory / "cassettes")]
    calls = int(measure_process([*peer, "record", *path_arguments]).output.split()[1])
    times: dict[str, list[tuple[float, float]]] = {"replaygate": [], "bare": [], "vcr": []}
    for _ in range(repeats):
        for mode in ("bare", "vcr"):
            run = measure_process([*peer, mode, *path_arguments])
            times[mode].append((float(run.output.split()[0]), run.seconds))
        shutil.rmtree(root / ".replaygate/cache", ignore_errors=True)
        run = measure_process(["taskset", "-c", "0", REPLAYGATE, "run", "--baseline", "none", "--json"], root)
        trials = pl.read_parquet(
            root / ".replaygate/objects/tables" / json.loads(run.output)["tables"]["replays"]
        )
        assert (trials["outcome"] == "PASS").sum() == 84
        times["replaygate"].append((float(trials["latency_ms"].sum()) / 1000, run.seconds))
    loop_seconds, process_seconds = (
        {name: median(pair[index] for pair in pairs) for name, pairs in times.items()} for index in (0, 1)
    )
    print(f"\n| {calls} model calls | Each call | Whole process |\n|---|---|---|")
    for name, label in (
        ("replaygate", "replaygate"),
        ("bare", "A bare in-memory transport"),
        ("vcr", "vcrpy"),
    ):
        print(f"| {label} | {loop_seconds[name] / calls * 1000:.2f} ms | {process_seconds[name]:.2f} s |")
    print(
        f"\nPer call: {loop_seconds['vcr'] / loop_seconds['replaygate']:.1f} times faster than vcrpy "
        f"(target 3), {loop_seconds['replaygate'] / loop_seconds['bare'] - 1:.0%} "
        "over the bare transport (target 30%)"
    )
