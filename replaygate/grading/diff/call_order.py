"""Align the tool calls of two runs in linear time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from replaygate.grading.diff.calls import compute_call_key, pair_calls
from replaygate.grading.diff.effects import find_nested_steps
from replaygate.model.trace import ModelCall, ToolCall, Trace
from replaygate.sdk.branches import are_concurrent, get_branch_id
from replaygate.sdk.effects import ToolRules


class IndexedCall(NamedTuple):
    """A tool call with its step index, parallel batch and identity key."""

    call: ToolCall
    step: int
    batch: int
    """Step index of the model reply that requested the call, else `step`. Calls in a batch are unordered."""
    key: str


CallPair = tuple[IndexedCall | None, IndexedCall | None]


def index_tool_calls(trace: Trace, rules: ToolRules) -> list[IndexedCall]:
    """Return the visible tool calls of `trace` with their step indexes and batches."""
    nested_steps = find_nested_steps(trace, rules)
    # (turn, parent) -> (batch, remaining calls)
    open_batches: dict[tuple[int, int | None], tuple[int, int]] = {}
    indexed_calls = []
    for index, step in enumerate(trace.steps):
        scope = (step.turn, step.parent)
        if isinstance(step, ModelCall):
            open_batches[scope] = (index, len((step.reply or {}).get("tool_calls") or ()))
        elif step.executed and index not in nested_steps:
            batch, remaining = open_batches.get(scope, (index, 0))
            open_batches[scope] = (batch, remaining - 1)
            indexed_calls.append(
                IndexedCall(step, index, batch if remaining > 0 else index, compute_call_key(step, rules))
            )
    return indexed_calls


def group_calls_by_turn(calls: list[IndexedCall]) -> dict[int, list[IndexedCall]]:
    turns = defaultdict(list)
    for indexed_call in calls:
        turns[indexed_call.call.turn].append(indexed_call)
    return turns


def sort_parallel_calls(
    reference: list[IndexedCall], actual: list[IndexedCall], rules: ToolRules
) -> list[IndexedCall]:
    """Return `reference` with each batch of parallel calls sorted in the order of `actual`."""
    if any(branch_ids := _collect_branch_ids(reference)) and branch_ids == _collect_branch_ids(actual):
        return _reorder_concurrent_calls(reference, actual, rules)
    batch_starts: dict[int, int] = {}
    for index, indexed_call in enumerate(reference):
        batch_starts.setdefault(indexed_call.batch, index)
    if len(batch_starts) == len(reference):
        return reference
    pairs = pair_calls(
        [indexed_call.call for indexed_call in reference],
        [indexed_call.call for indexed_call in actual],
        rules,
    )
    order = sorted(
        range(len(reference)),
        key=lambda reference_index: (
            batch_starts[reference[reference_index].batch],
            pairs.get(reference_index, len(actual)),
        ),
    )
    return [reference[index] for index in order]


def _collect_branch_ids(calls: list[IndexedCall]) -> set[tuple[str, ...]]:
    return {get_branch_id(indexed_call.call.branch) for indexed_call in calls}


def _reorder_concurrent_calls(
    reference: list[IndexedCall], actual: list[IndexedCall], rules: ToolRules
) -> list[IndexedCall]:
    """Sort `reference` into the order of `actual`, swapping only concurrent calls and calls of one batch."""

    def sort_by_branch(calls: list[IndexedCall]) -> list[IndexedCall]:
        return sorted(
            calls, key=lambda indexed_call: (indexed_call.call.turn, get_branch_id(indexed_call.call.branch))
        )

    def can_swap(left: IndexedCall, right: IndexedCall) -> bool:
        if left.call.turn != right.call.turn:
            return False
        return left.batch == right.batch or are_concurrent(left.call.branch, right.call.branch)

    # Equal calls pair in list order, so this pairs each with the call of its own branch.
    old_calls, new_calls = sort_by_branch(reference), sort_by_branch(actual)
    pairs = pair_calls(
        [old_call.call for old_call in old_calls], [new_call.call for new_call in new_calls], rules
    )
    actual_steps = {
        old_calls[reference_segment].step: new_calls[actual_segment].step
        for reference_segment, actual_segment in pairs.items()
    }
    ordered: list[IndexedCall] = []
    for indexed_call in reference:
        index, actual_step = len(ordered), actual_steps.get(indexed_call.step, math.inf)
        while (
            index
            and actual_steps.get(ordered[index - 1].step, math.inf) > actual_step
            and can_swap(ordered[index - 1], indexed_call)
        ):
            index -= 1
        ordered.insert(index, indexed_call)
    return ordered


def align_calls(reference: list[IndexedCall], actual: list[IndexedCall]) -> Iterator[CallPair]:
    """Yield call pairs: equal calls are paired, and between them, calls of the same tool."""
    matched_keys: set[str] = set()

    def get_pairing_key(indexed_call: IndexedCall) -> str:
        """Return the tool name, or the call key for a repeated call, which is new rather than changed."""
        return indexed_call.key if indexed_call.key in matched_keys else indexed_call.call.name

    for reference_segment, actual_segment, matched in _iter_segments(
        reference, actual, lambda indexed_call: indexed_call.key
    ):
        if matched:
            matched_keys.add(actual_segment[0].key)
            yield reference_segment[0], actual_segment[0]
            continue
        for dropped, added, same_tool in _iter_segments(reference_segment, actual_segment, get_pairing_key):
            if same_tool:
                yield dropped[0], added[0]
            else:
                yield from ((indexed_call, None) for indexed_call in dropped)
                yield from ((None, indexed_call) for indexed_call in added)


def _iter_segments(
    left: list[IndexedCall], right: list[IndexedCall], key: Callable[[IndexedCall], str]
) -> Iterator[tuple[list[IndexedCall], list[IndexedCall], bool]]:
    """Yield each matching pair and each unmatched segment between two pairs."""
    left_keys, right_keys = (
        [key(indexed_call) for indexed_call in left],
        [key(indexed_call) for indexed_call in right],
    )
    i = j = 0
    while i < len(left) or j < len(right):
        next_i, next_j = _find_nearest_match(left_keys, right_keys, i, j)
        if (next_i, next_j) != (i, j):
            yield left[i:next_i], right[j:next_j], False
        if next_i < len(left):
            yield [left[next_i]], [right[next_j]], True
        i, j = next_i + 1, next_j + 1


def _find_nearest_match(left: list[str], right: list[str], i: int, j: int) -> tuple[int, int]:
    """Return the indexes of the next common element, or the lengths of the lists.

    Only elements that the caller then skips are read.
    """
    left_indexes: dict[str, int] = {}
    right_indexes: dict[str, int] = {}
    for distance in range(max(len(left) - i, len(right) - j)):
        if (index := i + distance) < len(left):
            if left[index] in right_indexes:
                return index, right_indexes[left[index]]
            left_indexes.setdefault(left[index], index)
        if (index := j + distance) < len(right):
            if right[index] in left_indexes:
                return left_indexes[right[index]], index
            right_indexes.setdefault(right[index], index)
    return len(left), len(right)
