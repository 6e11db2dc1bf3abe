"""Decide whether a live request may be forwarded, given the hosted tools that it enables."""

from __future__ import annotations

from typing import Any

from replaygate.sdk.effects import WRITE_EFFECTS, ToolRules
from replaygate.sdk.wire.hosted_tools import HostedTool, find_hosted_tools

Json = dict[str, Any]

_UNDECLARED = "undeclared"
_DECLARATION = (
    'declare tools: {{"{name}": {{effect: read}}}} in the baseline\'s replaygate.yaml, or in the '
    "candidate's with `replaygate bless tool:{name} --reason TEXT`"
)
_ADVICE_BY_KIND = {
    "built_in": f"If {{name}} can change nothing that outlives the trial, {_DECLARATION}",
    "mcp_tool": f"If the MCP tool {{name}} only reads, {_DECLARATION}",
    "mcp_server": (
        "Enable only the reading tools of {name} (`allowed_tools`, or the toolset's `configs`) in both "
        "builds, and declare each with effect: read in the baseline's replaygate.yaml"
    ),
    "stored_definition": f"{{name}} can include tools; if none of them writes, {_DECLARATION}",
    "conversation": (
        "Each trial would append to the stored conversation; in both builds, send the history in `input` "
        "or use `previous_response_id`"
    ),
}


class HostedToolPolicy:
    """Checks the requests of one trial against `tool_table`, the baseline's `tools` configuration."""

    def __init__(self, tool_table: dict[str, Json]) -> None:
        self._tool_table = tool_table
        self._rules = ToolRules([tool_table])
        self._bodies: list[Json] = []

    def add_request(self, body: Json) -> None:
        """Store a request of the trial, since a later one may inherit its tools."""
        self._bodies.append(body)

    def describe_refusal(self, body: Json, steps: list[Json]) -> str | None:
        """Return why `body` must not be forwarded after the trial's `steps`, or None if it may be."""
        earlier_output = [
            item
            for step in steps
            for item in (step.get("extra") or {}).get("responses", {}).get("output", ())
        ]
        tools = [
            tool for tool in find_hosted_tools(body, self._bodies, earlier_output) if self._may_write(tool)
        ]
        if not tools:
            return None
        names = ", ".join(tool.name for tool in tools)
        problem = f"the request was not sent: the provider could write through {names}"
        first_by_kind = {tool.kind: tool for tool in reversed(tools)}
        advice = [self._format_advice(tool) for tool in reversed(first_by_kind.values())]
        return ". ".join([problem, *advice])

    def _get_declared_effect(self, tool: HostedTool) -> str | None:
        """Return the effect of `tool` in the configuration. Globs apply only to the names of MCP tools."""
        if tool.kind != "mcp_tool":
            return self._tool_table.get(tool.name, {}).get("effect")
        effect = self._rules.resolve_rule(tool.name, _UNDECLARED).effect
        return None if effect == _UNDECLARED else effect

    def _may_write(self, tool: HostedTool) -> bool:
        effect = self._get_declared_effect(tool)
        return effect in WRITE_EFFECTS if effect else not tool.has_read_only_hint

    def _format_advice(self, tool: HostedTool) -> str:
        if effect := self._get_declared_effect(tool):
            return f"{tool.name} has the effect {effect}; remove it from the request's hosted tools"
        return _ADVICE_BY_KIND[tool.kind].format(name=tool.name)
