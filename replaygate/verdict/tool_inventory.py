"""What one run knows about the agent's tools, and which of them the configuration requires to be served."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from replaygate.corpus.merge import CorpusEntry
from replaygate.model.agent_metadata import AgentMetadata
from replaygate.model.config import Config
from replaygate.model.report import Severity
from replaygate.model.trial import Side


class ToolInventory(NamedTuple):
    metadata: dict[Side, AgentMetadata]
    monitored_functions: dict[str, str]
    """The candidate's undeclared functions that replay intercepts: tool names by `module:function`."""
    named_tools: set[str]
    """The tool names in the candidate's and the baseline's configuration and cases."""
    source_declarations: set[str]
    """The tools that the candidate's source declares, whether or not a trial loaded them."""


def is_served_by_config(configs: Iterable[Config], name: str) -> bool:
    """Return whether one of `configs` has an entry for the tool `name` and does not let it run.

    A `*` entry without an effect only sets defaults, and names no tool.
    """
    return any(
        any(
            pattern == name or (fnmatchcase(name, pattern) and (pattern != "*" or tool.effect))
            for pattern, tool in config.tools.items()
        )
        and config.build_tool_rules().get_effect(name) != "none"
        for config in configs
    )


def get_case_severity(entry: CorpusEntry) -> Severity:
    """Return the severity of an unchecked obligation. A draft or quarantined case only warns."""
    return "warn" if entry.quarantine or entry.loaded.case.status == "draft" else "incomplete"
