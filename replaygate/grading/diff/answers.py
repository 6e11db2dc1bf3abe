"""Compare agent answers."""

import json
from typing import Any

from replaygate.sdk.values import is_json_equal


def is_same_answer(reference: Any, actual: Any) -> bool:
    """Return whether the answers are equal, ignoring surrounding whitespace.

    `reference` is also compared as parsed JSON, because logs store a structured answer as JSON text.
    """
    if is_json_equal(_strip_answer(reference), _strip_answer(actual)):
        return True
    if not isinstance(reference, str):
        return False
    try:
        return is_json_equal(json.loads(reference), actual)
    except ValueError, RecursionError:
        return False


def _strip_answer(answer: Any) -> Any:
    if answer is None:
        return ""
    return answer.strip() if isinstance(answer, str) else answer
