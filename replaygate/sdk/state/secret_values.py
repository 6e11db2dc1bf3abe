"""Detect secrets in state by their value, where the field's name does not identify a credential."""

from __future__ import annotations

import re
from typing import Any

CREDENTIAL = "<credential>"

_KEY_NAME = re.compile(r"(?i)(?:key|sig|signature|salt|pass|bearer)s?$")
_PUBLIC_NAME = re.compile(r"(?i)(?:id|(?:idempotency|cache|object|partition|primary|sort)_?key)s?$")
_OPAQUE_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9+/]{12})[\w+/=-]{12,}")
_OPAQUE_VALUE = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[A-Za-z0-9+]{20})[\w+/=-]{32,}")
_URL_SECRET = re.compile(
    r"(?i)([?&](?:[\w-]*[_-])?(?:sig|signature|(?:api)?key|token|secret|password|credential)=)[^&#\s]+"
)
_MAX_SECRET_LENGTH = 512


def is_opaque_secret(name: Any, text: str, *, requires_key_name: bool) -> bool:
    """Return whether `text`, the content of field `name`, has the form of a generated key."""
    if not 12 <= len(text) <= _MAX_SECRET_LENGTH or _PUBLIC_NAME.search(str(name)):
        return False
    if _KEY_NAME.search(str(name)):
        return bool(_OPAQUE_KEY.fullmatch(text))
    return not requires_key_name and bool(_OPAQUE_VALUE.fullmatch(text))


def mask_url_secrets(text: str) -> str:
    """Replace the values of query parameters such as `sig` with `CREDENTIAL`."""
    return _URL_SECRET.sub(rf"\1{CREDENTIAL}", text) if "?" in text else text
