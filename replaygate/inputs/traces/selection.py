"""Filter traces by their fields, as in `--where metadata.reward=1`."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from replaygate.errors import UsageError
from replaygate.inputs.traces.documents import parse_json
from replaygate.model.trace import Trace
from replaygate.sdk.values import ABSENT, is_json_equal

FIELDS = ("id", "agent", "agent_version", "environment", "error", "incomplete", "input", "output", "at")
ROOTS = (*FIELDS, "metadata", "tools")


def get_field(trace: Trace, path: str) -> Any:
    """Return the value at a dotted `path` such as `metadata.task_id`, or `ABSENT`."""
    root, _, rest = path.partition(".")
    if root not in ROOTS:
        raise UsageError(
            f"a trace has no field {root!r}; expected metadata.{path} or one of {', '.join(ROOTS)}"
        )
    value = [call.name for call in trace.tool_calls] if root == "tools" else getattr(trace, root)
    return _resolve_path(value.isoformat() if isinstance(value, datetime) else value, rest)


def _resolve_path(value: Any, path: str) -> Any:
    if not path:
        return value
    # Keys such as `session.id` contain dots themselves.
    if isinstance(value, dict) and path in value:
        return value[path]
    key, _, rest = path.partition(".")
    if isinstance(value, dict) and key in value:
        return _resolve_path(value[key], rest)
    if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
        return _resolve_path(value[int(key)], rest)
    return ABSENT


class Condition(NamedTuple):
    path: str
    operator: str
    text: str
    value: Any

    @classmethod
    def parse_expression(cls, condition: str) -> Condition:
        match = re.fullmatch(r"\s*([^=!<>~]+?)\s*(!=|<=|>=|==?|<|>|~)\s*(.*?)\s*", condition, re.DOTALL)
        if not match:
            raise UsageError(
                f"--where {condition!r} is not FIELD=VALUE, such as metadata.reward=1; "
                "the operators are =, !=, <, <=, >, >= and ~ (contains)"
            )
        path, operator, text = match.groups()
        get_field(Trace(turns=[]), path)  # Rejects an unknown field even in an empty repository.
        try:
            value = parse_json(text.lower() if text in ("True", "False") else text)
        except ValueError, RecursionError:
            value = text
        return cls(path, operator, text, value)

    def matches_trace(self, trace: Trace) -> bool:
        actual = get_field(trace, self.path)
        if self.operator in ("=", "==", "!="):
            return self._equals_value(actual) != (self.operator == "!=")
        if self.operator == "~":
            return actual not in (ABSENT, None) and self.text.casefold() in str(actual).casefold()
        expected = self.text if isinstance(actual, str) else self.value
        if not isinstance(actual, str) and not {type(actual), type(expected)} <= {int, float}:
            return False
        if actual == expected:
            return "=" in self.operator
        return bool(actual < expected) == ("<" in self.operator)

    def _equals_value(self, actual: Any) -> bool:
        if self.path in ("error", "incomplete") and isinstance(self.value, bool):
            return (actual is not None) == self.value
        if self.path == "tools":
            return self.text in actual
        return actual == self.text or is_json_equal(None if actual is ABSENT else actual, self.value)
