"""Redact a trace so that findings can quote it."""

from msgspec import convert, to_builtins
from msgspec.structs import replace

from replaygate.model.trace import ToolCall, ToolState, Trace
from replaygate.sdk.redaction import Redactor


def redact_trace(trace: Trace, redactor: Redactor) -> Trace:
    """Return `trace` with its turns, tool calls and error redacted.

    Redact before comparing: findings quote fragments, and a fragment of a secret matches no pattern.
    """
    redact = redactor.redact_value
    turns = [replace(turn, input=redact(turn.input), output=redact(turn.output)) for turn in trace.turns]
    steps = [
        replace(
            step,
            arguments=redact(step.arguments),
            result=redact(step.result),
            error=redact(step.error),
            state=step.state and convert(redact(to_builtins(step.state)), ToolState),
        )
        if type(step) is ToolCall
        else step
        for step in trace.steps
    ]
    return replace(trace, turns=turns, steps=steps, error=redact(trace.error))
