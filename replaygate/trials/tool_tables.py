"""Decide which declaration of a tool's effect takes precedence."""

from replaygate.corpus.grading_config import GradingConfig
from replaygate.inputs.builds.build import Build
from replaygate.model.agent_metadata import AgentMetadata, ToolTable, build_declared_table
from replaygate.sdk.effects import DEFAULT_EFFECT


def build_tool_tables(
    build: Build, metadata: AgentMetadata, grading_config: GradingConfig, baseline: AgentMetadata | None
) -> list[ToolTable]:
    """Return the tables that override a build's decorators, in order of precedence.

    `baseline` is passed when the candidate runs. On a baseline's case, the baseline's configuration and
    decorators then come first, and the candidate's declarations apply only to tools that it adds. The
    baseline always uses its own rules: a tool that is pure in the candidate may not be pure in the baseline.
    """
    config_table = build.config.build_tool_table()
    if baseline is None or grading_config.owner is build:
        return [config_table]
    baseline_table, decorator_table = (
        grading_config.config.build_tool_table(),
        build_declared_table(AgentMetadata(metadata.load_time_tools)),
    )
    if baseline_table == config_table and build.source_digest == grading_config.owner.source_digest:
        return [config_table]
    pinned = {
        name: rule
        for name, rule in build_declared_table(baseline).items()
        if not grading_config.is_blessed("tool", name)
        and (baseline_table != config_table or decorator_table.get(name) != rule)
    }
    if grading_config.config.agent.command:
        # A command's tools are not enumerated, so an apparently new tool may be an existing undeclared one.
        pinned |= {
            name: {"effect": DEFAULT_EFFECT}
            for name, rule in config_table.items()
            if rule.get("effect") == "none"
            and rule != baseline_table.get(name)
            and not grading_config.is_blessed("tool", name)
        }
    return (
        [config_table]
        if baseline_table == config_table and not pinned
        else [baseline_table, pinned, config_table]
    )


def collect_former_defaults(
    build: Build, metadata: AgentMetadata, grading_config: GradingConfig, baseline: AgentMetadata | None
) -> dict[str, dict[str, str]]:
    """Return the baseline's default digests for each tool whose defaults may differ in `build`.

    The baseline's recordings omit those arguments.
    """
    if baseline is None or build.source_digest == grading_config.owner.source_digest:
        return {}
    current_defaults = {name: tool.defaults for name, tool in metadata.load_time_tools.items()}
    return {
        name: tool.defaults
        for name, tool in baseline.tools.items()
        if tool.defaults
        and tool.defaults != current_defaults.get(name)
        and not grading_config.is_blessed("tool", name)
    }
