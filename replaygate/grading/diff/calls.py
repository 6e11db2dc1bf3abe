"""Define tool call identity and pair the calls of two runs."""

import json
from collections import defaultdict, deque
from typing import Any

from replaygate.model.trace import ToolCall
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.values import find_first_difference, format_change, format_preview, is_json_equal

# A changed call is compared with at most this many candidates, so that pairing takes linear time.
MAX_PAIRING_CANDIDATES = 16


def compute_call_key(call: ToolCall, rules: ToolRules) -> str:
    """Return a key that is equal for calls with the same name and significant arguments."""
    return json.dumps(
        [call.name, _normalize_numbers(rules.filter_significant_arguments(call.name, call.arguments))],
        sort_keys=True,
    )


def _normalize_numbers(value: Any) -> Any:
    """Return `value` with integral floats converted to int (250.0 becomes 250)."""
    if isinstance(value, dict):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalize_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def pair_calls(reference: list[ToolCall], actual: list[ToolCall], rules: ToolRules) -> dict[int, int]:
    """Map indexes in `reference` to indexes in `actual`, one to one.

    Equal calls are paired first, then the most similar calls of the same tool.
    """
    indexes_by_key: dict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(actual):
        indexes_by_key[compute_call_key(call, rules)].append(index)
    pairs = {
        index: unpaired_indexes.popleft()
        for index, call in enumerate(reference)
        if (unpaired_indexes := indexes_by_key.get(compute_call_key(call, rules)))
    }
    unpaired_by_tool: dict[str, list[int]] = defaultdict(list)
    # An extra repetition of a paired call is a new call, not another call with changed arguments.
    paired_keys = {compute_call_key(reference[index], rules) for index in pairs}
    for index in sorted(
        actual_index
        for key, unpaired_indexes in indexes_by_key.items()
        if key not in paired_keys
        for actual_index in unpaired_indexes
    ):
        unpaired_by_tool[actual[index].name].append(index)
    for index, call in enumerate(reference):
        if index not in pairs and (candidates := unpaired_by_tool.get(call.name)):
            closest = max(
                candidates[:MAX_PAIRING_CANDIDATES],
                key=lambda other: _count_equal_arguments(call, actual[other]),
            )
            candidates.remove(closest)
            pairs[index] = closest
    return pairs


def _count_equal_arguments(left: ToolCall, right: ToolCall) -> int:
    if not (isinstance(left.arguments, dict) and isinstance(right.arguments, dict)):
        return 0
    names = left.arguments.keys() & right.arguments.keys()
    return sum(is_json_equal(left.arguments[name], right.arguments[name]) for name in names)


def describe_call(kind: str, tool: str, expected: Any, actual: Any, rules: ToolRules) -> str:
    """Describe in one line a call that is missing, new, reordered or has changed arguments.

    `expected` and `actual` are the arguments on each side.
    """
    if kind == "missing":
        return f"{tool}({format_preview(expected)}) was not called"
    if kind == "new":
        return f"{tool}({format_preview(actual)}) is a new call"
    difference = find_first_difference(
        rules.filter_significant_arguments(tool, expected), rules.filter_significant_arguments(tool, actual)
    )
    if difference and kind == "reargued":
        return (
            f"{tool}: {difference.path or 'arguments'} "
            f"{format_change(difference.expected, difference.actual)}"
        )
    return f"{tool}({format_preview(actual if expected is None else expected)}) was called in another order"
