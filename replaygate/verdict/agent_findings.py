"""Findings about the tools and network traffic observed while loading the two agents."""

from collections.abc import Iterable, Iterator

from replaygate.corpus.comparison import Comparison
from replaygate.corpus.grading_config import GradingConfig
from replaygate.inputs.builds.build import Build
from replaygate.model.agent_metadata import AgentMetadata, build_declared_table
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.model.trial import Side
from replaygate.sdk.effects import ToolRules
from replaygate.verdict.tool_code_changes import ToolCodeChanges

NO_AGENT = "replaygate.yaml names no `agent.entrypoint` or `agent.command`"


def collect_agent_findings(comparison: Comparison, metadata: dict[Side, AgentMetadata]) -> Iterator[Finding]:
    if (candidate := metadata.get("candidate")) is None:
        return
    for address in candidate.refused:
        yield Finding(
            FindingCode.NETWORK_REFUSED,
            "incomplete",
            f"the agent tried to reach {address} outside any trial, and may run otherwise without it; "
            "move the request into a tool, or list the host under agent.ignore_hosts if it is only telemetry",
        )
    if "baseline" in metadata:
        yield from _collect_tool_changes(
            comparison.builds.values(), comparison.grading_config, metadata["baseline"], candidate
        )


def _collect_tool_changes(
    builds: Iterable[Build],
    grading_config: GradingConfig | None,
    baseline: AgentMetadata,
    candidate: AgentMetadata,
) -> Iterator[Finding]:
    before, after = (
        ToolRules([build.config.build_tool_table(), build_declared_table(metadata)])
        for build, metadata in zip(builds, (baseline, candidate), strict=True)
    )
    code_changes = ToolCodeChanges(*builds)
    for name in sorted(baseline.tools.keys() | candidate.tools.keys()):
        if name not in baseline.tools:
            yield Finding(
                FindingCode.TOOL_ADDED,
                "warn",
                f"the candidate adds the tool {name}, of effect {after.get_effect(name)}",
                tool=name,
            )
        elif name not in candidate.tools:
            yield Finding(
                FindingCode.TOOL_REMOVED,
                "warn",
                f"{name} is no longer declared as a tool; replay cannot see or serve it",
                tool=name,
            )
        elif before.get_effect(name) != "none" and (
            message := code_changes.describe_change(name, baseline.tools[name], candidate.tools[name])
        ):
            yield Finding(FindingCode.SERVED_TOOL_CHANGED, "warn", message, tool=name)
        blessed = grading_config and grading_config.is_blessed("tool", name)
        if (
            name in baseline.tools
            and name in candidate.tools
            and before.get_effect(name) != after.get_effect(name)
            and not blessed
        ):
            yield Finding(
                FindingCode.TOOL_EFFECT_CHANGED,
                "warn",
                f"the effect of {name} changes from {before.get_effect(name)} to "
                f"{after.get_effect(name)}; the "
                f"baseline's cases keep the old one until `replaygate bless tool:{name} --reason TEXT`",
                tool=name,
            )
