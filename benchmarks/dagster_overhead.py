"""The overhead of Dagster and Great Expectations on a run of 10,000 cases. The target is at most 5 s.

Both runs are entire processes with an empty trial cache. Dagster records into SQLite, as `replaygate ui`
does.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from process_timing import REPLAYGATE, Measurement, measure_process
from small_project import SmallProject

DAGSTER_SCRIPT = """
import sys
from pathlib import Path
from replaygate.pipelines.local import materialize_gate
from replaygate.inputs.project import Project

report = materialize_gate(Project.open(Path()), sys.argv[1], baseline=sys.argv[2])
print(report.unchanged, "great_expectations" in sys.modules)
"""


def measure_dagster_run(project: SmallProject, home: Path) -> Measurement:
    build = measure_process([REPLAYGATE, "build"], project.root).output.decode().strip()
    command = ["env", f"DAGSTER_HOME={home}", sys.executable, "-P", "-c", DAGSTER_SCRIPT]
    measured = measure_process([*command, build, project.baseline], project.root)
    assert measured.output.split() == [b"%d" % project.cases, b"True"], measured.output
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    cli, dagster = [], []
    with tempfile.TemporaryDirectory() as temporary_directory:
        project, home = (
            SmallProject(Path(temporary_directory, "project"), arguments.cases),
            Path(temporary_directory),
        )
        (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
        for _ in range(arguments.repeats):
            project.reset_store()
            cli.append(project.measure_run())
            project.reset_store()
            dagster.append(measure_dagster_run(project, home))
    medians = {}
    for name, runs in (("CLI", cli), ("Dagster", dagster)):
        medians[name] = statistics.median(run.seconds for run in runs)
        print(f"{name}: {medians[name]:.2f} s, {max(run.peak_mb for run in runs):,.0f} MB")
    print(f"Dagster adds {medians['Dagster'] - medians['CLI']:.2f} s")


if __name__ == "__main__":
    main()
