import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replaygate.cli.options import EXIT_CODES, json_option, print_result, project_option

if TYPE_CHECKING:
    from replaygate.model.judges import Calibration

MAX_DISPLAYED_MISSES = 10
MISS_NAMES = {"pass": "false pass", "fail": "false fail", "unavailable": "undecided"}


@click.command("calibrate")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@project_option
@json_option
def command(file: Path, root: Path, as_json: bool) -> None:
    """Measure the cascade's judges against pairs that you labelled.

    FILE is JSONL, JSON or YAML. Each pair has a `reference` and a `candidate` answer (or
    `reference_trace` and `candidate_trace` ids) and a `label`: equivalent, improved or regressed.
    Every judge evaluates every pair. Exits with 3 if a call to a judge failed.
    """
    from replaygate.grading.factory import create_judges
    from replaygate.inputs.project import Project
    from replaygate.inputs.traces.repository import TraceRepository
    from replaygate.workflows.calibration.calibration import calibrate_judges
    from replaygate.workflows.calibration.labels import read_labelled_pairs

    project = Project.open(root)
    pairs = read_labelled_pairs(file, TraceRepository(project.store, project.redactor))
    judges = create_judges(project, project.config)
    with click.progressbar(
        pairs, label="Judging", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as tracked_pairs:
        result = calibrate_judges(judges, tracked_pairs, project.config.build_tool_rules())
    print_result(as_json, result, "\n".join(_format_calibration(result)))
    if any(tier.failed for tier in result.spend):
        sys.exit(EXIT_CODES["INCOMPLETE"])


def _format_calibration(result: Calibration) -> Iterator[str]:
    from replaygate.model.text import to_single_line
    from replaygate.verdict.judge_summary import describe_tier

    rows = [result.cascade, *result.judges]
    width = max(len(row.judge) for row in rows)
    yield f"{'':{width}}  pairs  agreement  kappa  false passes  false fails  undecided"
    for row in rows:
        kappa = "-" if row.kappa is None else f"{row.kappa:.2f}"
        yield (
            f"{row.judge:{width}}  {row.pairs:5}  {row.agreement:9.0%}  {kappa:>5}"
            f"  {row.false_passes:12}  {row.false_fails:11}  {row.undecided:9}"
        )
    for row in rows:
        if row.misses:
            yield f"\nMisses of {row.judge}:"
        worst_first = sorted(row.misses, key=lambda miss: list(MISS_NAMES).index(miss.outcome))
        for miss in worst_first[:MAX_DISPLAYED_MISSES]:
            yield "  " + to_single_line(f"{miss.id}: {MISS_NAMES[miss.outcome]}: {'; '.join(miss.reasons)}")
        if len(row.misses) > MAX_DISPLAYED_MISSES:
            yield f"  and {len(row.misses) - MAX_DISPLAYED_MISSES} more; --json lists them all"
    yield ""
    yield from map(describe_tier, result.spend)
