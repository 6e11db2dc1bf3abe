from functools import partial
from pathlib import Path

import click

from replaygate.cli.decision_options import add_decision_options, print_written_paths


@click.command("bless")
@click.option(
    "--recordings", is_flag=True, help="Write the live replies that passed the gate, for these cases or all."
)
@partial(add_decision_options, needs_names=False)
def command(
    names: tuple[str, ...],
    recordings: bool,
    reason: str,
    baseline: str | None,
    env: str | None,
    root: Path,
    as_json: bool,
) -> None:
    """Accept an intended change.

    A win's recording and baseline_scores are rewritten to what the working tree does. CASE may also be
    tool:NAME, scorer:NAME, judge:NAME, cascade, masks or tool_errors.
    """
    from replaygate.inputs.project import Project
    from replaygate.workflows.decisions import DecisionWriter

    if not (names or recordings):
        raise click.UsageError("name a case or a setting, or pass --recordings")
    decider = DecisionWriter(Project.open(root), reason, baseline, env)
    print_written_paths(
        (decider.bless_recordings if recordings else decider.bless_changes)(list(names)), as_json
    )
