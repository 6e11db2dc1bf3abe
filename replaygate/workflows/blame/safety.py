"""Check that a partial build is safe to run.

It can combine one build's code with the other build's tool declarations.
"""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from replaygate.inputs.builds.build import Build, is_source
from replaygate.inputs.context.materials import load_materials
from replaygate.model.agent_metadata import AgentMetadata, build_declared_table
from replaygate.model.config import is_glob
from replaygate.sdk.effects import ToolRules
from replaygate.workflows.blame.changes import PARTIAL_BUILD_FILE


class AgentTools(NamedTuple):
    build: Build
    metadata: AgentMetadata
    rules: ToolRules

    @classmethod
    def from_build(cls, build: Build, metadata: AgentMetadata) -> AgentTools:
        return cls(
            build, metadata, ToolRules([build.config.build_tool_table(), build_declared_table(metadata)])
        )

    @property
    def tools(self) -> set[str]:
        """The agent's tool names. A command agent's tools are listed only in its configuration."""
        config = self.build.config
        configured = [name for name in config.tools if not is_glob(name)] if config.agent.command else []
        return {*self.metadata.tools, *configured}

    def is_executed(self, tool: str) -> bool:
        effect, allowed = self.rules.get_effect(tool), self.build.config.live.real_reads
        return effect == "none" or (effect == "read" and any(fnmatchcase(tool, glob) for glob in allowed))


def find_exposed_tool(partial_agent: AgentTools, builds: list[AgentTools]) -> str | None:
    """Return a tool that `partial_agent` might execute although its source build serves it, or None."""
    code = _read_code_files(partial_agent.build)
    for agent in [other for other in builds if _read_code_files(other.build) == code] or builds:
        for tool in sorted(agent.tools):
            if agent.is_executed(tool):
                continue
            if tool in partial_agent.tools:
                is_read = agent.rules.get_effect(tool) == partial_agent.rules.get_effect(tool) == "read"
                if partial_agent.is_executed(tool) and not is_read:
                    return tool
            elif all(tool in other.tools for other in builds) or _has_function(code, tool, agent.build):
                return tool
    return None


def _read_code_files(build: Build) -> dict[str, bytes]:
    materials = {material.path for material in load_materials(build)}
    return {
        path: file.data
        for path, file in build.files.items()
        if is_source(path) and path not in materials and path != PARTIAL_BUILD_FILE
    }


def _has_function(code: dict[str, bytes], tool: str, declaring_build: Build) -> bool:
    """Return whether `code` contains a `def` of the function that implements `tool`."""
    config = declaring_build.config.tools.get(tool)
    name = re.split("[:.]", config.function)[-1] if config and config.function else tool
    definition = re.compile(rb"\bdef\s+%s\b" % re.escape(name).encode())
    return any(definition.search(data) for path, data in code.items() if path.endswith(".py"))
