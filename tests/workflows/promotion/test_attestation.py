import json
from base64 import b64decode, b64encode, urlsafe_b64encode

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from msgspec.structs import replace

from replaygate.errors import UsageError
from replaygate.workflows.promotion.attestation import (
    AttestationRejectedError,
    Claim,
    VerifiedClaim,
    compute_key_id,
    generate_key_pair,
    sign_claim,
    verify_attestation,
)

IN_TOTO = "application/vnd.in-toto+json"
KEY, OTHER_KEY = generate_key_pair(), generate_key_pair()
CLAIM = Claim(
    build="b" * 32,
    artifact_sha256="a" * 64,
    environment="production",
    result="PASSED",
    report="c" * 32,
    policy="d" * 32,
    baseline="e" * 32,
)
ENVELOPE = sign_claim(CLAIM, KEY.private_pem)
PAYLOAD = b64decode(json.loads(ENVELOPE)["payload"])


def verify_envelope(envelope, keys=(OTHER_KEY, KEY), **expected):
    expected = {"artifact_sha256": "a" * 64, "environment": "production", "build": "b" * 32} | expected
    return verify_attestation(envelope, [key.public_pem for key in keys], **expected)


def encode_signing_input(payload_type, payload):
    return f"DSSEv1 {len(payload_type)} {payload_type} {len(payload)} ".encode() + payload


def sign_independently(payload=PAYLOAD, payload_type=IN_TOTO):
    """Return an envelope built from the DSSE specification alone: URL-safe base64 and no key id."""
    signature = load_pem_private_key(KEY.private_pem, None).sign(encode_signing_input(payload_type, payload))
    payload, signature = (urlsafe_b64encode(data).decode() for data in (payload, signature))
    return json.dumps(
        {"payload": payload, "payloadType": payload_type, "signatures": [{"sig": signature}]}
    ).encode()


@pytest.mark.parametrize("claim", [CLAIM, replace(CLAIM, result="WARNED", baseline=None)])
def test_a_signed_claim_verifies(claim):
    assert verify_envelope(sign_claim(claim, KEY.private_pem)) == VerifiedClaim(
        claim, compute_key_id(KEY.public_pem)
    )


def test_the_envelope_follows_the_specifications():
    envelope = json.loads(ENVELOPE)
    signature = b64decode(envelope["signatures"][0]["sig"])
    load_pem_public_key(KEY.public_pem).verify(signature, encode_signing_input(IN_TOTO, PAYLOAD))
    assert json.loads(PAYLOAD) == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "b" * 32, "digest": {"sha256": "a" * 64}}],
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": "PASSED",
            "configuration": [
                {"name": "report", "digest": {"replaygate": "c" * 32}},
                {"name": "policy", "digest": {"replaygate": "d" * 32}},
                {"name": "baseline", "digest": {"replaygate": "e" * 32}},
                {"name": "environment", "content": "cHJvZHVjdGlvbg=="},
            ],
        },
    }
    assert verify_envelope(sign_independently(PAYLOAD.replace(b"{", b'{"extension":1,', 1))).claim == CLAIM


@pytest.mark.parametrize("field", ["payload", "sig"])
def test_any_altered_byte_is_rejected(field):
    envelope = json.loads(ENVELOPE)
    container = envelope if field == "payload" else envelope["signatures"][0]
    original = b64decode(container[field])
    for index, byte in enumerate(original):
        container[field] = b64encode(original[:index] + bytes([byte ^ 1]) + original[index + 1 :]).decode()
        with pytest.raises(AttestationRejectedError, match="altered"):
            verify_envelope(json.dumps(envelope).encode(), [KEY])


@pytest.mark.parametrize(
    ("envelope", "expected", "message"),
    [
        (ENVELOPE, {"keys": [OTHER_KEY]}, "no trusted key"),
        (ENVELOPE, {"keys": []}, "no key is trusted"),
        (ENVELOPE, {"artifact_sha256": "f" * 64}, "artifact sha256"),
        (ENVELOPE, {"build": "f" * 32}, "build is"),
        (ENVELOPE, {"environment": "staging"}, "environment is 'production'"),
        (sign_claim(replace(CLAIM, result="FAILED"), KEY.private_pem), {}, "result is 'FAILED'"),
        (sign_independently(payload_type="application/json"), {}, "payload type"),
        (sign_independently(PAYLOAD.replace(b"test-result", b"link")), {}, "predicate type"),
        (sign_independently(PAYLOAD.replace(b"Statement/v1", b"Statement/v2")), {}, "statement type"),
        (sign_independently(PAYLOAD.replace(b'"environment"', b'"other"')), {}, "not a replaygate verdict"),
        (sign_independently(b"[]"), {}, "not a replaygate verdict"),
        (b'{"payload": "", "payloadType": "", "signatures": []}', {}, "no trusted key"),
        (b'{"payload": "", "payloadType": 1, "signatures": []}', {}, "not a DSSE envelope"),
        (ENVELOPE[:-9], {}, "not a DSSE envelope"),
        (b"[]", {}, "not a DSSE envelope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejections_name_their_cause(envelope, expected, message):
    with pytest.raises(AttestationRejectedError, match=message):
        verify_envelope(envelope, **expected)


def test_files_saved_on_windows_still_work():
    private, public, envelope = (
        b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
        for data in (KEY.private_pem, KEY.public_pem, ENVELOPE + b"\n")
    )
    assert sign_claim(CLAIM, private) == ENVELOPE
    assert verify_envelope(envelope, [replace(KEY, public_pem=public)]).claim == CLAIM


def test_swapped_keys_are_rejected_and_never_printed():
    with pytest.raises(UsageError, match=r"not an unencrypted Ed25519 private key"):
        sign_claim(CLAIM, KEY.public_pem)
    with pytest.raises(UsageError, match="not an Ed25519 public key") as raised:
        compute_key_id(KEY.private_pem)
    assert KEY.private_pem.splitlines()[1].decode() not in f"{raised.value} {KEY!r}"
