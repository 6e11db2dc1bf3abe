from pathlib import Path

import click

from replaygate.cli.options import EXIT_CODES, json_option, print_result, project_option

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("verify")
@click.argument("artifact", type=_FILE)
@click.option("--env", metavar="NAME", required=True, help="Where the artifact is about to run.")
@click.option("--key", "keys", type=_FILE, multiple=True, help="A public key. Default: the environment's.")
@click.option("--attestation", type=_FILE, help="Default: ARTIFACT.dsse.json.")
@click.option("--accept-override", is_flag=True, help="Accept a failed verdict that a person overrode.")
@project_option
@json_option
def command(
    artifact: Path,
    env: str,
    keys: tuple[Path, ...],
    attestation: Path | None,
    accept_override: bool,
    root: Path,
    as_json: bool,
) -> int:
    """Check, offline, that a trusted key says that ARTIFACT passed. Exits 1 if not."""
    from replaygate.workflows.promotion.attestation import AttestationRejectedError
    from replaygate.workflows.promotion.release import get_attestation_path, verify_artifact

    envelope = attestation or get_attestation_path(artifact)
    try:
        verified = verify_artifact(root, artifact, envelope, env, list(keys), accept_override)
    except AttestationRejectedError as error:
        print_result(as_json, {"verified": False, "reason": str(error)}, f"refused: {error}")
        return EXIT_CODES["BLOCK"]
    claim = verified.claim
    text = f"verified: build {claim.build} {claim.result} for {env}, signed by key {verified.key_id}"
    print_result(as_json, {"verified": True, "claim": claim, "key_id": verified.key_id}, text)
    return 0
