"""Support for deploy scripts: key generation, artifact export and attestation verification."""

import os
from hashlib import file_digest, sha256
from pathlib import Path

from replaygate.errors import UsageError
from replaygate.gate.plan import create_build
from replaygate.gate.reviews import Signature, open_review_log
from replaygate.inputs.builds.environments import get_promotion_log
from replaygate.inputs.builds.registry import load_build
from replaygate.inputs.project import Project
from replaygate.model.trace import Record
from replaygate.store.atomic_write import replace_file
from replaygate.store.keys import ObjectKind
from replaygate.workflows.promotion import attestation
from replaygate.workflows.promotion.artifact import archive_build


class ExportResult(Record):
    build: str
    artifact: str
    sha256: str
    attestation: str | None


def get_attestation_path(artifact: Path) -> Path:
    return artifact.with_name(f"{artifact.name}.dsse.json")


def write_key_pair(path: Path) -> tuple[Path, str]:
    """Write a new key pair, and return the public key's path and its `trusted_keys` line."""
    pair, public = attestation.generate_key_pair(), path.with_name(f"{path.name}.pub")
    if existing := next((key_path for key_path in (path, public) if key_path.exists()), None):
        raise UsageError(f"{existing} exists, and a key is never overwritten; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(pair.private_pem)
    replace_file(public, pair.public_pem)
    return public, attestation.derive_public_key_line(pair.private_pem)


def export_build(project: Project, ref: str, environment: str | None, output: Path) -> ExportResult:
    """Write the artifact to `output`, and next to it the attestation for `environment`, if any."""
    build = create_build(project, ref)
    data, envelope_path = archive_build(build), get_attestation_path(output)
    attestation_id = _find_attestation(project, build.id, environment) if environment else None
    envelope = project.store.get_object(ObjectKind.ATTESTATIONS, attestation_id) if attestation_id else None
    replace_file(output, data)
    if envelope:
        replace_file(envelope_path, envelope)
    return ExportResult(
        build.id, str(output), sha256(data).hexdigest(), str(envelope_path) if envelope else None
    )


def verify_artifact(
    root: Path, artifact: Path, envelope: Path, environment: str, keys: list[Path], accept_override: bool
) -> attestation.VerifiedClaim:
    """Verify the attestation `envelope` of `artifact`. With `keys`, no project or store is read."""
    with artifact.open("rb") as file:
        actual_sha256 = file_digest(file, "sha256").hexdigest()
    if not envelope.is_file():
        raise attestation.AttestationRejectedError(
            f"there is no attestation {envelope}; sign, and export again"
        )
    trusted = [key.read_bytes() for key in keys] or _load_trusted_keys(
        Project.open(root), environment, actual_sha256
    )
    return attestation.verify_attestation(
        envelope.read_bytes(),
        trusted,
        artifact_sha256=actual_sha256,
        environment=environment,
        accept_override=accept_override,
    )


def _find_attestation(project: Project, build: str, environment: str) -> str | None:
    """Return the id of the attestation that `build` was promoted with, or else its newest one."""
    last = get_promotion_log(project.store, environment).read_last()
    if last and last.build == build and last.attestation:
        return last.attestation
    reviews = reversed(open_review_log(project.store, build).read_all())
    signatures = (
        review for review in reviews if isinstance(review, Signature) and review.environment == environment
    )
    return next((signature.attestation for signature in signatures), None)


def _load_trusted_keys(project: Project, environment: str, artifact_sha256: str) -> list[bytes]:
    """Return the public keys that the environment's current build trusts.

    For the current build's own artifact, its baseline's keys are included, because they gated it and it may
    have replaced them.
    """
    last = get_promotion_log(project.store, environment).read_last()
    if last is None:
        raise UsageError(f"no build has been promoted to {environment}, so it trusts no key; pass --key FILE")
    builds = [last.build, last.baseline if last.artifact_sha256 == artifact_sha256 else None]
    environments = [
        load_build(project.store, build).config.environments.get(environment) for build in builds if build
    ]
    return [
        attestation.format_public_pem(key)
        for settings in environments
        if settings
        for key in settings.policy.trusted_keys
    ]
