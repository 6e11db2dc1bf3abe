from pathlib import Path
from typing import TYPE_CHECKING

import click

from replaygate.cli.options import json_option, print_result, project_option

if TYPE_CHECKING:
    from replaygate.inputs.builds.environments import Promotion


@click.command("history")
@click.option("--env", metavar="NAME", help="Default: every environment.")
@project_option
@json_option
def command(env: str | None, root: Path, as_json: bool) -> None:
    """List each environment's promotions and rollbacks, oldest first."""
    from msgspec.structs import asdict

    from replaygate.errors import UsageError
    from replaygate.inputs.builds.environments import get_promotion_log
    from replaygate.inputs.project import Project

    project = Project.open(root)
    configured = project.config.environments
    logs = {
        name: get_promotion_log(project.store, name).read_all() for name in ([env] if env else configured)
    }
    if env and env not in configured and not logs[env]:
        raise UsageError(f"there is no environment {env}; replaygate.yaml has {', '.join(configured)}")
    lines, document = [], {}
    for name, entries in logs.items():
        current = entries[-1].build if entries else None
        document[name] = {"current": current, "history": [asdict(entry) for entry in entries]}
        lines += [f"{name} runs {current or 'no build'}", *map(_format_promotion, entries)]
    print_result(as_json, {"environments": document}, "\n".join(lines))


def _format_promotion(entry: Promotion) -> str:
    from replaygate.model.text import to_single_line

    details = (
        entry.verdict,
        entry.approved_by and f"approved by {entry.approved_by}",
        entry.attestation and "signed",
        entry.overridden_by and f"overridden by {entry.overridden_by}",
        entry.reason,
    )
    description = to_single_line(", ".join(filter(None, details)))
    return f"  {entry.at:%Y-%m-%d %H:%M} {entry.action:8} {entry.build} {description}"
