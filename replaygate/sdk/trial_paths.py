"""Replace the paths of a trial's own directories by those that they stand in for.

An agent that passes a path under its home, temporary or project directory to a tool or a model would
otherwise differ from its recording, and from the other build, in every trial.
"""

from __future__ import annotations

import json
import os
from typing import Any

from replaygate.sdk.shared_state import encode_json

_replacements: list[tuple[bytes, bytes]] = []


def register_real_paths(real_paths: dict[str, str]) -> None:
    """Set the real directory that each of the trial's directories stands in for."""
    pairs = [(os.path.commonpath(list(real_paths)),) * 2, *real_paths.items()]
    _replacements[:] = [(encode_json(path)[1:-1], encode_json(real_path)[1:-1]) for path, real_path in pairs]


def restore_encoded_paths(data: bytes) -> bytes:
    """Return the JSON `data` with real paths; the same object if it has no path of the trial."""
    if _replacements and _replacements[0][0] in data:
        for path, real_path in _replacements[1:]:
            data = data.replace(path, real_path)
    return data


def restore_paths(value: Any) -> Any:
    """Return the JSON `value` with real paths."""
    restored = restore_encoded_paths(data := encode_json(value))
    return value if restored is data else json.loads(restored)
