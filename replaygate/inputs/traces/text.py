"""Format traces for the `import` and `traces` commands."""

from collections.abc import Iterator
from typing import Any

from replaygate.model.text import to_single_line
from replaygate.model.trace import ModelCall, Step, Trace
from replaygate.sdk.values import format_preview, to_text

INPUT_WIDTH = 60


def summarize_trace(trace: Trace, *, executed_only: bool = False) -> dict[str, Any]:
    calls = [call for call in trace.tool_calls if call.executed or not executed_only]
    return {
        "id": trace.id,
        "input": trace.input,
        "output": trace.output,
        "error": trace.error,
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
        "incomplete": trace.incomplete,
        "agent": trace.agent,
        "environment": trace.environment,
        "at": trace.at,
        "metadata": trace.metadata,
    }


def format_trace_table(summaries: list[dict[str, Any]]) -> str:
    """Format `summaries` with one line per trace, omitting columns that are empty for every trace."""
    rows = [_format_row(trace_summary) for trace_summary in summaries]
    widths = {name: max(len(row[name]) for row in rows) for name in rows[0]}
    column_widths = {name: max(width, len(name)) for name, width in widths.items() if width}
    lines = [{name: name for name in column_widths}, *rows]
    return "\n".join(
        "  ".join(row[name].ljust(width) for name, width in column_widths.items()).rstrip() for row in lines
    )


def _format_row(trace: dict[str, Any]) -> dict[str, str]:
    input_text = to_single_line(to_text(trace["input"]))
    return {
        "ID": to_single_line(trace["id"]),
        "AT": trace["at"].strftime("%Y-%m-%d %H:%M") if trace["at"] else "",
        "AGENT": to_single_line(trace["agent"] or ""),
        "ENVIRONMENT": to_single_line(trace["environment"] or ""),
        "STATE": "error" if trace["error"] else "incomplete" if trace["incomplete"] else "ok",
        "TOOLS": str(len(trace["tool_calls"])),
        "INPUT": input_text if len(input_text) <= INPUT_WIDTH else input_text[: INPUT_WIDTH - 1] + "…",
    }


def format_transcript(trace: Trace) -> Iterator[str]:
    yield f"Trace {to_single_line(trace.id)}"
    for name in ("agent", "agent_version", "environment", "at", "error", "incomplete"):
        if value := getattr(trace, name):
            yield f"  {name}: {to_single_line(str(value))}"
    for key, value in trace.metadata.items():
        yield f"  metadata.{to_single_line(key)}: {format_preview(value)}"
    lines: dict[int, list[str]] = {}
    for step in trace.steps:
        lines.setdefault(step.turn, []).append(("  " if step.parent is None else "    ") + _format_step(step))
    for number, turn in enumerate(trace.turns):
        yield f"\nTurn {number + 1}"
        yield _format_message("user", turn.input)
        yield from lines.get(number, ())
        yield _format_message("agent", turn.output) if turn.answered else "  (not answered)"


def _format_message(speaker: str, value: Any) -> str:
    return f"  {speaker}: " + to_text(value).replace("\n", "\n    ")


def _format_step(step: Step) -> str:
    if isinstance(step, ModelCall):
        requested_tools = ", ".join(call["name"] for call in (step.reply or {}).get("tool_calls", ()))
        outcome = (
            f"failed: {format_preview(step.error)}"
            if step.error
            else f"asks for {requested_tools}"
            if requested_tools
            else "answers"
        )
        return to_single_line(f"model {outcome}")
    outcome = f"failed: {format_preview(step.error)}" if step.error else f"→ {format_preview(step.result)}"
    call_text = f"tool {to_single_line(step.name)} {format_preview(step.arguments, 200)}"
    return f"{call_text} {outcome if step.executed else 'never ran'}"
