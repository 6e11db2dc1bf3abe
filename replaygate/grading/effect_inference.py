"""Infer from tool names which tools write, for projects that declare none."""

import re
from collections.abc import Iterable

from replaygate.model.config import Config
from replaygate.model.patterns import compile_user_pattern
from replaygate.sdk.effects import ToolRules

DEFAULT_ERROR_PATTERN = (
    r'(?i)\A\s*(?:(?:error|exception|traceback)\b|\{\s*"error"\s*:\s*(?:"[^"]|\{\s*"|true))'
)
"""Matches a result that starts like an error: `Error: ...`, or `{"error": "..."}`."""

_READ_VERBS = re.compile(
    "get|list|find|search|lookup|look|read|fetch|retrieve|describe|show|view|browse|inspect|check|count"
    "|calculate|calculator|compute|think|grep|glob"
)
# `get_or_create`, `find_and_replace` and `check_in` start like reads.
_COMPOUND_ACTION = re.compile(r"\b(?:and|or|then)\b|^check (?:in|out|off)\b")
_NAMESPACE = re.compile(r".*(?:__|[./:])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def is_read_only_name(tool: str) -> bool:
    """Return whether the name `tool` suggests a read.

    An ambiguous name counts as a write, so that a wrong inference over-reports and hides no change.
    """
    words = [word.lower() for word in _WORD.findall(_NAMESPACE.sub("", tool))]
    if not words or _COMPOUND_ACTION.search(" ".join(words)):
        return False
    return bool(_READ_VERBS.fullmatch(words[0])) or words[-1] in ("search", "lookup")


def infer_tool_rules(config: Config, tools: Iterable[str]) -> ToolRules:
    """Return the rules that `run` uses if `config` declares any tool, or else rules inferred from names."""
    if config.tools:
        return config.build_tool_rules()
    reads = {name: {"effect": "read"} for name in tools if is_read_only_name(name)}
    return ToolRules([reads], config.tool_errors or DEFAULT_ERROR_PATTERN, compile_user_pattern)
