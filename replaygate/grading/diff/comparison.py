"""Level 0 of the cascade: the comparison of two runs that needs no model."""

import json
from typing import Any

from replaygate.grading.diff.alignment import align_traces, find_divergence_in_rows
from replaygate.grading.diff.call_order import index_tool_calls, sort_parallel_calls
from replaygate.grading.diff.effects import diff_effects, filter_successful_writes
from replaygate.grading.diff.literals import MAX_REPORTED_CHANGES, diff_literals
from replaygate.grading.diff.similarity import compute_similarity, serialize_answer
from replaygate.grading.diff.word_diff import diff_words
from replaygate.model.behaviour import AlignedRow, EffectChange, TraceComparison
from replaygate.model.trace import Trace
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.values import is_json_equal


def compare_traces(reference: Trace, actual: Trace, rules: ToolRules) -> TraceComparison:
    """Compare two finished runs. For an aborted replay, use `find_first_divergence`."""
    differing = [
        row for row in align_traces(reference, actual, rules) if row.status not in ("same", "unreached")
    ]
    answers = [row for row in differing if row.kind == "answer"]
    texts = [(serialize_answer(row.expected), serialize_answer(row.actual), row.turn) for row in answers]
    effects = diff_trace_effects(reference, actual, rules)
    return TraceComparison(
        identical=not differing and not effects,
        structural=bool(effects) or any(_is_structural(row) for row in differing),
        effects_changed=any(change.kind != "reordered" for change in effects),
        answers_changed=bool(answers),
        similarity=min(
            (compute_similarity(reference_text, actual_text) for reference_text, actual_text, _ in texts),
            default=1.0,
        ),
        effects=effects,
        facts=[
            change
            for reference_text, actual_text, turn in texts
            for change in diff_literals(reference_text, actual_text, turn)
        ],
        words=[
            word
            for reference_text, actual_text, _ in texts
            for word in diff_words(reference_text, actual_text)
        ][:MAX_REPORTED_CHANGES],
        first_divergence=find_divergence_in_rows(differing, rules),
    )


def diff_trace_effects(reference: Trace, actual: Trace, rules: ToolRules) -> list[EffectChange]:
    """Return the differences between two runs' successful writes. Parallel calls may be in any order."""
    actual_calls = index_tool_calls(actual, rules)
    reference_calls = sort_parallel_calls(index_tool_calls(reference, rules), actual_calls, rules)
    reference_writes, actual_writes = (
        filter_successful_writes([indexed_call.call for indexed_call in side], rules)
        for side in (reference_calls, actual_calls)
    )
    return diff_effects(reference_writes, actual_writes, rules)


def _is_structural(row: AlignedRow) -> bool:
    if row.kind != "answer" or row.status != "changed":
        return True
    return not is_json_equal(_parse_structured_answer(row.expected), _parse_structured_answer(row.actual))


def _parse_structured_answer(answer: Any) -> Any:
    """Return the value of a machine-readable answer (punctuation and case matter), or None for prose."""
    if not isinstance(answer, str):
        return answer
    try:
        return json.loads(answer)
    except ValueError, RecursionError:
        return None
