"""Summarize which source serves each call when a case is replayed."""

from collections import Counter
from dataclasses import dataclass

from replaygate.grading.diff.effects import find_nested_steps
from replaygate.grading.offline import get_source_trace
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import ModelCall, Step
from replaygate.sdk.effects import ToolRules

_RECORDED, _REAL, _UNRECORDED = "the recording", "really runs", "not recorded"


@dataclass
class ServedCalls:
    counts: Counter[tuple[str | None, str]]
    """Call counts by (tool name or None for the model, response source)."""
    unrecorded: int
    incomplete: str | None


def count_served_calls(loaded: LoadedCase, rules: ToolRules) -> ServedCalls:
    trace, counts = get_source_trace(loaded), Counter[tuple[str | None, str]]()
    if trace:
        nested_indexes = find_nested_steps(trace, rules)
        counts.update(
            _get_response_source(step, rules)
            for index, step in enumerate(trace.steps)
            if index not in nested_indexes
        )
    counts.update((stub.tool, "a stub") for stub in loaded.case.stubs)
    unrecorded = sum(count for (_, source), count in counts.items() if source == _UNRECORDED)
    return ServedCalls(counts, unrecorded, trace.incomplete if trace else None)


def _get_response_source(step: Step, rules: ToolRules) -> tuple[str | None, str]:
    if isinstance(step, ModelCall):
        return None, _UNRECORDED if step.reply is None and step.error is None else _RECORDED
    if rules.get_effect(step.name) == "none":
        return step.name, _REAL
    return step.name, _RECORDED if step.executed else _UNRECORDED
