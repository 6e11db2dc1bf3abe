"""Every feature at a usual size and at ten times that, as one Markdown table.

    python benchmarks/features.py [WORKLOAD...]

Each value is the wall time of one process or one request, and each result is checked.
S3 is a MinIO server on loopback; `.ci/services` installs it.
"""

import argparse
import os
import secrets
import sys
import tempfile
from pathlib import Path

from feature_timer import TimedProject
from feature_workloads import WORKLOADS, Workload

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.services import BUCKET, run_minio

GROWTH = 10


def measure_workload(workload: Workload, size: int, store: str) -> dict[tuple[str, str], float]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        location = f"s3://{BUCKET}/{secrets.token_hex(6)}" if store == "S3" else ".replaygate"
        project = TimedProject(Path(temporary_directory, "project"), location)
        workload.run(project, size)
        return project.seconds


def print_rows(workload: Workload, store: str) -> None:
    base_times, scaled_times = (
        measure_workload(workload, size, store) for size in (workload.size, workload.size * GROWTH)
    )
    for (feature, interface), seconds in base_times.items():
        scaled_seconds = scaled_times[feature, interface]
        cells = [feature, interface, store, f"{workload.size:,} {workload.unit}"]
        cells += [f"{seconds:.2f}", f"{scaled_seconds:.2f}", f"{scaled_seconds / seconds:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    names = parser.parse_args().workloads or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}")
    for name in [name for name in os.environ if name.startswith(("AWS_", "REPLAYGATE_", "DAGSTER_"))]:
        del os.environ[name]
    print("| Feature | Interface | Store | Size at 1x | Seconds at 1x | Seconds at 10x | Ratio |")
    print("|---|---|---|---|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_minio(Path(temporary_directory)) as variables,
    ):
        os.environ.update(variables)
        for workload in map(WORKLOADS.get, names):
            for store in ("directory", "S3") if workload.on_s3 else ("directory",):
                print_rows(workload, store)


if __name__ == "__main__":
    main()
