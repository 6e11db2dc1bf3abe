"""Align two runs row by row and find their first divergence."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from replaygate.grading.diff.answers import is_same_answer
from replaygate.grading.diff.call_order import (
    CallPair,
    IndexedCall,
    align_calls,
    group_calls_by_turn,
    index_tool_calls,
    sort_parallel_calls,
)
from replaygate.grading.diff.calls import describe_call
from replaygate.grading.diff.effects import is_failed_call
from replaygate.model.behaviour import AlignedRow, Divergence, DivergenceKind, RowStatus
from replaygate.model.text import to_single_line
from replaygate.model.trace import ModelCall, Trace, Turn
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.values import format_change, format_preview, to_text

VALUE_LIMIT = 2000
"""Maximum characters per side of a divergence. Every stored trial includes one divergence."""


def align_traces(reference: Trace, actual: Trace, rules: ToolRules) -> list[AlignedRow]:
    """Return the aligned rows: tool calls and answer for each turn, then the error of a failed run."""
    return list(_iter_rows(reference, actual, rules))


def find_first_divergence(reference: Trace, actual: Trace, rules: ToolRules) -> Divergence | None:
    """Return the first difference between `reference` and `actual`, or None."""
    return find_divergence_in_rows(_iter_rows(reference, actual, rules), rules)


def find_divergence_in_rows(rows: Iterable[AlignedRow], rules: ToolRules) -> Divergence | None:
    """Return the divergence for the first row that is neither `same` nor `unreached`, or None."""
    for row in rows:
        if row.status == "same" or row.status == "unreached":
            continue
        kind: DivergenceKind = "error" if row.kind == "error" else "answer"
        if row.kind == "call" and row.status != "changed":
            kind = row.status
        return Divergence(
            kind=kind,
            turn=row.turn,
            message=to_single_line(f"turn {row.turn + 1}: {_describe_row(row, rules)}"),
            tool=row.tool,
            effect=row.effect,
            reference_step=row.reference_step,
            actual_step=row.actual_step,
            expected=_truncate_value(row.expected),
            actual=_truncate_value(row.actual),
        )
    return None


def is_aborted(trace: Trace) -> bool:
    """Return whether replay aborted this run at a call that had no recorded response."""
    if not trace.turns or trace.turns[-1].answered:
        return False
    return any(step.source == "missing" and step.turn == len(trace.turns) - 1 for step in trace.steps)


def _iter_rows(reference: Trace, actual: Trace, rules: ToolRules) -> Iterator[AlignedRow]:
    reference_calls, actual_calls = (
        group_calls_by_turn(index_tool_calls(reference, rules)),
        group_calls_by_turn(index_tool_calls(actual, rules)),
    )
    last_turn = len(actual.turns) - 1
    aborted = is_aborted(actual)
    error = None if aborted else _build_error_row(reference, actual, max(last_turn, 0))
    for turn in range(
        max(len(reference.turns), last_turn + 1, *(index + 1 for index in (*reference_calls, *actual_calls)))
    ):
        reference_turn, actual_turn = _get_turn(reference, turn), _get_turn(actual, turn)
        pairs = list(
            align_calls(
                sort_parallel_calls(reference_calls[turn], actual_calls[turn], rules), actual_calls[turn]
            )
        )
        # A trailing turn that the recording never answered is not replayed.
        unfinished = (aborted and turn >= last_turn) or (
            actual_turn is None and reference_turn is not None and not reference_turn.answered
        )
        reached_count = _count_reached_pairs(pairs, actual) if unfinished else len(pairs)
        if error and actual.error and turn == last_turn and actual_turn and not actual_turn.answered:
            # Calls that the crash prevented are listed after the error row.
            executed_count = max((index + 1 for index, pair in enumerate(pairs) if pair[1]), default=0)
            yield from _iter_call_rows(pairs[:executed_count], turn, executed_count, rules)
            yield error
            error, pairs = None, pairs[executed_count:]
        yield from _iter_call_rows(pairs, turn, reached_count, rules)
        if answer := _build_answer_row(reference_turn, actual_turn, turn, unfinished):
            yield answer
    if error:
        yield error


def _get_turn(trace: Trace, turn: int) -> Turn | None:
    return trace.turns[turn] if turn < len(trace.turns) else None


def _count_reached_pairs(pairs: list[CallPair], actual: Trace) -> int:
    """Count the pairs that an unfinished turn reached: up to its last shared call or recorded model step."""
    steps = (step.recorded_step or 0 for step in actual.steps if type(step) is ModelCall)
    last_recorded_step = max(steps, default=0)
    passed = (
        index + 1
        for index, (reference_call, actual_call) in enumerate(pairs)
        if reference_call and (actual_call or reference_call.step < last_recorded_step)
    )
    return max(passed, default=0)


def _iter_call_rows(
    pairs: list[CallPair], turn: int, reached_count: int, rules: ToolRules
) -> Iterator[AlignedRow]:
    moved = Counter(
        reference_call.key for reference_call, actual_call in pairs if reference_call and not actual_call
    )
    moved &= Counter(
        actual_call.key for reference_call, actual_call in pairs if actual_call and not reference_call
    )
    unmarked_counts = {"missing": moved.copy(), "new": moved}
    for index, (reference_call, actual_call) in enumerate(pairs):
        indexed_call = reference_call or actual_call
        assert indexed_call
        status = _classify_call_pair(reference_call, actual_call, rules)
        if status in unmarked_counts and unmarked_counts[status][indexed_call.key]:
            unmarked_counts[status][indexed_call.key] -= 1
            status = "reordered"
        elif status == "missing" and index >= reached_count:
            status = "unreached"
        yield AlignedRow(
            kind="call",
            status=status,
            turn=turn,
            tool=indexed_call.call.name,
            effect=rules.get_effect(indexed_call.call.name),
            reference_step=reference_call.step if reference_call else None,
            actual_step=actual_call.step if actual_call else None,
            expected=reference_call.call.arguments if reference_call else None,
            actual=actual_call.call.arguments if actual_call else None,
        )


def _classify_call_pair(
    reference_call: IndexedCall | None, actual_call: IndexedCall | None, rules: ToolRules
) -> RowStatus:
    if reference_call is None or actual_call is None:
        return "missing" if actual_call is None else "new"
    if reference_call.key != actual_call.key:
        return "reargued"
    return (
        "same"
        if is_failed_call(reference_call.call, rules) == is_failed_call(actual_call.call, rules)
        else "outcome"
    )


def _build_answer_row(
    reference_turn: Turn | None, actual_turn: Turn | None, turn: int, unfinished: bool
) -> AlignedRow | None:
    expected = reference_turn.output if reference_turn and reference_turn.answered else None
    actual = actual_turn.output if actual_turn and actual_turn.answered else None
    status: RowStatus
    if actual_turn and actual_turn.answered:
        status = (
            ("same" if is_same_answer(expected, actual) else "changed")
            if reference_turn and reference_turn.answered
            else "new"
        )
    elif reference_turn and reference_turn.answered:
        status = "unreached" if unfinished else "missing"
    else:
        return None
    return AlignedRow(kind="answer", status=status, turn=turn, expected=expected, actual=actual)


def _build_error_row(reference: Trace, actual: Trace, turn: int) -> AlignedRow | None:
    if reference.error is None and actual.error is None:
        return None
    status: RowStatus = "same" if reference.error == actual.error else "changed"
    return AlignedRow(kind="error", status=status, turn=turn, expected=reference.error, actual=actual.error)


def _describe_row(row: AlignedRow, rules: ToolRules) -> str:
    if row.kind == "error":
        if row.actual is None:
            return f"the run no longer fails with {format_preview(row.expected)}"
        return f"the run failed with {format_preview(row.actual, 160)}"
    if row.tool is None:
        if row.status == "missing":
            return f"no answer; expected {format_preview(row.expected)}"
        return f"the answer changed: {format_change(row.expected, row.actual)}"
    if row.status == "outcome":
        return f"{row.tool}({format_preview(row.actual)}) failed in only one of the runs"
    return describe_call(row.status, row.tool, row.expected, row.actual, rules)


def _truncate_value(value: Any) -> Any:
    text = to_text(value)
    return value if len(text) <= VALUE_LIMIT else text[: VALUE_LIMIT - 1] + "…"
