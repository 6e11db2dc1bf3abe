"""Grade a stored trace against a contract without a model, and check that a guard reproduces."""

from msgspec.structs import replace

from replaygate.grading.diff.effects import find_nested_steps
from replaygate.grading.grader import Grader
from replaygate.model.case import Case
from replaygate.model.digest import compute_digest
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Step, ToolCall, Trace
from replaygate.model.trial import Grade, TrialAbort
from replaygate.sdk.skip_reasons import NOT_REPLAYABLE

SOURCE_PASSES_MESSAGE = "its source passes its contract"
NOT_REPRODUCED_MESSAGE = "its source has not been shown to fail this contract"


def count_started_turns(trace: Trace) -> int:
    """Return the number of user turns that the agent started. A log often ends with an unprocessed one."""
    if trace.error is not None:
        return len(trace.turns)
    started = [index for index, turn in enumerate(trace.turns) if turn.answered] + [
        step.turn for step in trace.steps
    ]
    return max(started, default=0) + 1


def truncate_turns(trace: Trace, count: int) -> Trace:
    if count >= len(trace.turns):
        return trace
    end = max((index + 1 for index, step in enumerate(trace.steps) if step.turn < count), default=0)
    return replace(trace, turns=trace.turns[:count], steps=trace.steps[:end], error=None)


def get_source_trace(loaded: LoadedCase) -> Trace | None:
    """Return the part of its recording that the case replays, or None if it has no recording."""
    return truncate_turns(loaded.recording.trace, len(loaded.turns)) if loaded.recording else None


def grade_offline(grader: Grader, loaded: LoadedCase, trace: Trace, abort: TrialAbort | None = None) -> Grade:
    """Grade `trace` as the gate would grade its replay, omitting judge and context checks."""
    case = replace(loaded.case, expect=replace(loaded.case.expect, judges=[], context=None))
    if trace.incomplete and abort is None:
        abort = TrialAbort(NOT_REPLAYABLE, f"the trace is incomplete: {trace.incomplete}")
    served = replace(trace, steps=[_mark_served(step, grader) for step in trace.steps])
    grade = grader.grade_trace(replace(loaded, case=case), served, abort)
    if tools := case.expect.tools:
        checked_tools = {
            *tools.forbidden,
            *tools.calls,
            *(tools.sequence or ()),
            *(rule.tool for rule in tools.args),
        }
        nested_steps = (trace.steps[index] for index in sorted(find_nested_steps(trace, grader.rules)))
        if nested_call := next(
            (step for step in nested_steps if type(step) is ToolCall and step.name in checked_tools), None
        ):
            grade.mark_incomplete(
                NOT_REPLAYABLE,
                f"{nested_call.name} was called inside another tool, where replay does not see it; "
                "if the outer tool has no side effect of its own, give it `effect: none` in replaygate.yaml",
            )
    return grade


def compute_reproduction_fingerprint(loaded: LoadedCase) -> str:
    """Return the `reproduced` value which records that this contract failed on this source."""
    case = loaded.case
    recording = loaded.recording.trace.observation_digest if loaded.recording else None
    return compute_digest([loaded.turns, case.expect, recording or (case.source and case.source.observation)])


def compute_renewal_fingerprint(case: Case) -> str:
    """Return the `reproduced` value for a guard whose failing recording a passing run replaced."""
    return compute_digest(["renewed", case.input, case.expect, case.source and case.source.observation])


def is_renewed(case: Case) -> bool:
    return case.reproduced is not None and case.reproduced == compute_renewal_fingerprint(case)


def explain_not_reproduced(grader: Grader, loaded: LoadedCase) -> str | None:
    """Return why the source is not known to fail the contract, or None if it is.

    Where the check would need a judge or a store, the `reproduced` fingerprint is trusted.
    """
    if is_renewed(loaded.case):
        return None
    if trace := get_source_trace(loaded):
        outcome, expect = grade_offline(grader, loaded, trace).outcome, loaded.case.expect
        if outcome == "FAIL":
            return None
        if outcome == "PASS" and not (expect.judges or expect.context):
            return SOURCE_PASSES_MESSAGE
    return (
        None if loaded.case.reproduced == compute_reproduction_fingerprint(loaded) else NOT_REPRODUCED_MESSAGE
    )


def _mark_served(step: Step, grader: Grader) -> Step:
    """Mark a tool call as served from the recording.

    An error that replay would serve and accept must not count as reproducing the bug.
    """
    if type(step) is ToolCall and step.source is None and grader.rules.get_effect(step.name) != "none":
        return replace(step, source="recording")
    return step
