"""Extract the side effects of a run and diff them between two runs."""

from replaygate.grading.diff.calls import compute_call_key, describe_call, pair_calls
from replaygate.model.behaviour import EffectChange, EffectKind
from replaygate.model.digest import compute_digest
from replaygate.model.text import to_single_line
from replaygate.model.trace import ToolCall, Trace
from replaygate.sdk import effects
from replaygate.sdk.effects import WRITE_EFFECTS, ToolRules


def find_nested_steps(trace: Trace, rules: ToolRules) -> set[int]:
    """Return the indexes of steps nested in a served tool. Replay serves that tool, so they never execute."""
    if all(step.parent is None for step in trace.steps):
        return set()
    return effects.find_nested_steps(
        [(step.parent, getattr(step, "name", None)) for step in trace.steps], rules
    )


def list_visible_calls(trace: Trace, rules: ToolRules) -> list[ToolCall]:
    """Return the executed tool calls that a replay would also observe."""
    outermost = [
        step for step in trace.steps if type(step) is ToolCall and step.executed and step.parent is None
    ]
    if len(outermost) == len(trace.steps):
        return outermost
    nested_steps = find_nested_steps(trace, rules)
    return [
        step
        for index, step in enumerate(trace.steps)
        if type(step) is ToolCall and step.executed and index not in nested_steps
    ]


def is_failed_call(call: ToolCall, rules: ToolRules) -> bool:
    """Return whether `call` failed.

    A call that replay could not serve did not fail: it would have executed live.
    """
    return call.source != "missing" and rules.is_failed_call(call.result, call.error)


def filter_successful_writes(calls: list[ToolCall], rules: ToolRules) -> list[ToolCall]:
    return [
        call
        for call in calls
        if rules.get_effect(call.name) in WRITE_EFFECTS and not is_failed_call(call, rules)
    ]


def compute_effects_digest(writes: list[ToolCall], rules: ToolRules) -> str:
    """Return an order-independent digest of `writes`, or an empty string if there are none."""
    return compute_digest(sorted(compute_call_key(call, rules) for call in writes)) if writes else ""


def diff_effects(reference: list[ToolCall], actual: list[ToolCall], rules: ToolRules) -> list[EffectChange]:
    """Return the differences between two lists of successful writes.

    The lists do not identify parallel calls.
    """
    pairs = pair_calls(reference, actual, rules)
    changes = []
    max_paired_index = -1
    for index, call in enumerate(reference):
        if (paired_index := pairs.get(index)) is None:
            changes.append(_build_change("missing", call, call, rules))
        elif compute_call_key(call, rules) != compute_call_key(actual[paired_index], rules):
            changes.append(_build_change("reargued", call, actual[paired_index], rules))
        elif paired_index < max_paired_index:
            changes.append(_build_change("reordered", call, call, rules))
        else:
            max_paired_index = paired_index
    paired = set(pairs.values())
    return changes + [
        _build_change("new", call, call, rules) for index, call in enumerate(actual) if index not in paired
    ]


def _build_change(
    kind: EffectKind, reference_call: ToolCall, actual_call: ToolCall, rules: ToolRules
) -> EffectChange:
    message = to_single_line(
        describe_call(kind, reference_call.name, reference_call.arguments, actual_call.arguments, rules)
    )
    return EffectChange(
        kind=kind, tool=reference_call.name, effect=rules.get_effect(reference_call.name), message=message
    )
