from pathlib import Path

import click

from replaygate.cli.options import env_option, json_option, print_result, project_option
from replaygate.errors import UsageError


@click.command("guard")
@click.argument("trace_id", metavar="[TRACE]", required=False)
@click.option(
    "--expect",
    "contract",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with the content of an `expect` block. Default: the contract that the trace suggests.",
)
@click.option("--id", "case_id", metavar="NAME", help="Default: guard-TRACE.")
@click.option("--from-turn", type=click.IntRange(min=1), help="Earlier turns only lead up to this one.")
@click.option("--to-turn", type=click.IntRange(min=1), help="Later turns are omitted.")
@click.option("--cluster", metavar="ID", help="Instead of TRACE: one from `replaygate traces clusters`.")
@click.option("--where", multiple=True, metavar="FIELD=VALUE", help="As the cluster was listed with.")
@env_option
@project_option
@json_option
def command(
    trace_id: str | None,
    contract: Path | None,
    case_id: str | None,
    from_turn: int | None,
    to_turn: int | None,
    cluster: str | None,
    where: tuple[str, ...],
    env: str | None,
    root: Path,
    as_json: bool,
) -> None:
    """Turn a failing trace into a guard under cases/. A contract that the trace passes is rejected."""
    from replaygate.inputs.project import Project
    from replaygate.workflows.guards.clusters import promote_cluster
    from replaygate.workflows.guards.contracts import read_contract
    from replaygate.workflows.guards.create import create_guard
    from replaygate.workflows.guards.text import format_saved_case

    project, expect = Project.open(root), read_contract(contract) if contract else None
    if trace_id and not (cluster or where):
        saved = create_guard(
            project, trace_id, expect, case_id=case_id, from_turn=from_turn, to_turn=to_turn, environment=env
        )
    elif cluster and not (trace_id or from_turn or to_turn):
        saved = promote_cluster(project, cluster, expect, where=where, case_id=case_id, environment=env)
    else:
        raise UsageError("name either a trace, with its turns, or a --cluster, with its --where")
    print_result(as_json, saved, format_saved_case(saved))
