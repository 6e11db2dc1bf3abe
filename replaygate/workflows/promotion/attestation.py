"""Signed verdicts: an in-toto test-result statement in a DSSE envelope, checked offline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct, field
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import UnverifiedSignatureError
from securesystemslib.signer import CryptoSigner, Signature, SSlibKey  # type: ignore[attr-defined]

from replaygate.errors import UsageError
from replaygate.model.digest import encode_canonical_json

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://in-toto.io/attestation/test-result/v0.1"
# replaygate's digests are truncated, so they must not be labelled sha256.
DIGEST_ALGORITHM = "replaygate"

Result = Literal["PASSED", "WARNED", "FAILED"]


class AttestationRejectedError(UsageError):
    """The envelope does not prove that this artifact passed in this environment."""


class Claim(Struct, kw_only=True, frozen=True):
    build: str
    artifact_sha256: str
    """The full SHA-256, in hex, of the exported artifact."""
    environment: str
    result: Result
    report: str
    policy: str
    baseline: str | None
    override: str | None = None
    """The digest of the override that lets a FAILED result ship."""


class VerifiedClaim(Struct, frozen=True):
    claim: Claim
    key_id: str
    """The trusted key that signed the claim."""


class KeyPair(Struct, frozen=True):
    private_pem: bytes
    public_pem: bytes

    def __repr__(self) -> str:
        return f"KeyPair({compute_key_id(self.public_pem)})"


# in-toto readers must ignore unknown fields, so these are not `Record`s.
class _Resource(Struct, omit_defaults=True):
    name: str = ""
    digest: dict[str, str] = {}
    content: bytes = b""


class _TestResult(Struct):
    result: Result
    configuration: list[_Resource]


class _Statement(Struct, rename="camel"):
    type: str = field(name="_type")
    subject: list[_Resource]
    predicate_type: str
    predicate: Any = None


def generate_key_pair() -> KeyPair:
    key = Ed25519PrivateKey.generate()
    return KeyPair(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()),
        key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo),
    )


def compute_key_id(public: bytes) -> str:
    return _load_public_key(public).keyid


def derive_public_key_line(private_pem: bytes) -> str:
    """Return the public key as `trusted_keys` lists it: the line between the PEM markers."""
    public = _load_private_key(private_pem).public_key()
    return (
        public.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode().split("\n")[1]
    )


def format_public_pem(line: str) -> bytes:
    return f"-----BEGIN PUBLIC KEY-----\n{line}\n-----END PUBLIC KEY-----\n".encode()


def sign_claim(claim: Claim, private_pem: bytes) -> bytes:
    """Return `claim` as a signed DSSE envelope, in JSON."""
    digests = {name: getattr(claim, name) for name in ("report", "policy", "baseline", "override")}
    configuration = [_Resource(name, {DIGEST_ALGORITHM: value}) for name, value in digests.items() if value]
    configuration.append(_Resource("environment", content=claim.environment.encode()))
    subject = _Resource(claim.build, {"sha256": claim.artifact_sha256})
    statement = _Statement(
        STATEMENT_TYPE, [subject], PREDICATE_TYPE, _TestResult(claim.result, configuration)
    )
    envelope = Envelope(encode_canonical_json(statement), PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(_load_private_key(private_pem)))
    return encode_canonical_json(envelope.to_dict())


def verify_attestation(
    envelope: bytes,
    trusted_pems: Sequence[bytes],
    *,
    artifact_sha256: str,
    environment: str,
    build: str | None = None,
    accept_override: bool = False,
) -> VerifiedClaim:
    """Return the claim of `envelope` if a trusted key attests that the artifact passed or warned.

    Raise `AttestationRejectedError` otherwise, or if the artifact, `environment` or `build` differs. An
    overridden failure is accepted only with `accept_override`.
    """
    keys = [_load_public_key(trusted) for trusted in trusted_pems]
    parsed = _parse_envelope(envelope)
    signer = _find_trusted_signer(parsed, keys)
    _check_field("payload type", parsed.payload_type, PAYLOAD_TYPE)
    claim = _parse_claim(parsed.payload)
    _check_field("artifact sha256", claim.artifact_sha256, artifact_sha256)
    if build is not None:
        _check_field("build", claim.build, build)
    _check_field("environment", claim.environment, environment)
    if claim.override is None:
        _check_field("result", claim.result, "PASSED", "WARNED")
    elif not accept_override:
        raise AttestationRejectedError(
            "this build failed and was overridden; to ship it, pass --accept-override"
        )
    return VerifiedClaim(claim, signer)


def _parse_envelope(data: bytes) -> Envelope:
    try:
        document = msgspec.json.decode(data.decode("utf-8-sig"))
        # A key id is an optional, unsigned hint, but the library requires one.
        for index, signature in enumerate(document["signatures"]):
            signature["keyid"] = str(index)
        msgspec.convert(document["payloadType"], str)
        return Envelope.from_dict(document)
    except ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.DecodeError:
        raise AttestationRejectedError(
            "the attestation is not a DSSE envelope: UTF-8 JSON with payload, payloadType and signatures"
        ) from None


def _find_trusted_signer(envelope: Envelope, keys: Sequence[SSlibKey]) -> str:
    if not keys:
        raise AttestationRejectedError("no key is trusted; give the signer's public key")
    signed = envelope.pae()
    for key in keys:
        for signature in envelope.signatures.values():
            with suppress(UnverifiedSignatureError):
                key.verify_signature(Signature(key.keyid, signature.signature), signed)
                return key.keyid
    raise AttestationRejectedError("no trusted key signed the attestation, or it was altered after signing")


def _parse_claim(payload: bytes) -> Claim:
    try:
        statement = msgspec.json.decode(payload, type=_Statement)
        _check_field("statement type", statement.type, STATEMENT_TYPE)
        _check_field("predicate type", statement.predicate_type, PREDICATE_TYPE)
        predicate = msgspec.convert(statement.predicate, _TestResult)
        [subject] = statement.subject
        resources = {resource.name: resource for resource in predicate.configuration}
        return Claim(
            build=subject.name,
            artifact_sha256=subject.digest["sha256"],
            environment=resources["environment"].content.decode(),
            result=predicate.result,
            report=resources["report"].digest[DIGEST_ALGORITHM],
            policy=resources["policy"].digest[DIGEST_ALGORITHM],
            baseline=resources["baseline"].digest[DIGEST_ALGORITHM] if "baseline" in resources else None,
            override=resources["override"].digest[DIGEST_ALGORITHM] if "override" in resources else None,
        )
    except (ValueError, KeyError, msgspec.DecodeError) as error:
        raise AttestationRejectedError(
            f"the signed statement is not a replaygate verdict: {error!r}"
        ) from None


def _check_field(field_name: str, actual: str, *allowed: str) -> None:
    if actual not in allowed:
        raise AttestationRejectedError(
            f"the attestation's {field_name} is {actual!r}, expected {' or '.join(allowed)}"
        )


def _load_private_key(data: bytes) -> Ed25519PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_private_key(data, password=None), Ed25519PrivateKey):
            return key
    raise UsageError("the signing key is not an unencrypted Ed25519 private key in PEM (BEGIN PRIVATE KEY)")


def _load_public_key(data: bytes) -> SSlibKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_public_key(data), Ed25519PublicKey):
            return SSlibKey.from_crypto(key)
    raise UsageError("a trusted key is not an Ed25519 public key in PEM (BEGIN PUBLIC KEY)")
