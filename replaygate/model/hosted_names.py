"""Collect the names of the hosted tools in a trace, which the provider executes and no agent declares."""

from contextlib import suppress

from replaygate.model.trace import ModelCall, Trace
from replaygate.sdk.wire.hosted_calls import iter_hosted_calls
from replaygate.sdk.wire.hosted_tools import find_hosted_tools

HOSTED_TOOL_MARKERS = (
    b'"prompt"',
    b'"conversation',
    b'"mcp_',
    b'_call"',
    b'_tool_use"',
    b'"agent_id"',
    b'"assistant_id"',
    b'"thread_id"',
    b'"integrations"',
    b'"compound_custom"',
)
"""An encoded trace that has a hosted tool and no `tools` setting contains one of these."""


def collect_hosted_names(trace: Trace) -> set[str]:
    """Return the names of the hosted calls in `trace`."""
    return {
        name
        for step in trace.steps
        if type(step) is ModelCall and step.reply
        for name, _ in iter_hosted_calls(step.reply)
    }


def collect_enabled_hosted_names(trace: Trace) -> set[str]:
    """Return the names of the hosted tools that the request settings of `trace` enable."""
    names: set[str] = set()
    for step in trace.steps:
        if type(step) is ModelCall and step.settings:
            with suppress(ValueError):  # an imported trace can have tool definitions of any shape
                names.update(tool.name for tool in find_hosted_tools(step.settings, [], []))
    return names
