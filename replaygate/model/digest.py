"""Content digests. They are the keys of stored objects, so the algorithm is part of the store format."""

from hashlib import sha256

import msgspec

FORMAT = 1
DIGEST_LENGTH = 32  # 128 bits of SHA-256

encode_canonical_json = msgspec.json.Encoder(order="sorted").encode


def digest_bytes(data: bytes) -> str:
    return sha256(data).hexdigest()[:DIGEST_LENGTH]


def compute_digest(value: object) -> str:
    """Return the digest of a record or JSON value, independent of key order."""
    return digest_bytes(encode_canonical_json(value))


def shorten_id(identifier: str) -> str:
    return identifier[:12]
