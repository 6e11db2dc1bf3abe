"""The semantic diff of a comparison, from the builds' files and from their replays."""

from typing import Any

import msgspec
import polars as pl

from replaygate.corpus.comparison import Comparison
from replaygate.inputs.context.diff import diff_builds, diff_mappings, format_json, summarize_rendered_layers
from replaygate.model.context_report import BuildDiff, Change
from replaygate.model.digest import compute_digest, shorten_id
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.model.text import format_count
from replaygate.model.trace import Trace
from replaygate.sdk.redaction import Redactor

# Settings rarely vary by case, and a trace can be large.
_MAX_TRACE_PAIRS = 20
_MAX_VALUE_LENGTH = 120


def compute_build_diff(
    comparison: Comparison, trials: pl.DataFrame, findings: list[Finding], redactor: Redactor
) -> BuildDiff | None:
    """Return the diff of the two builds, or None without a baseline.

    Layers are rendered in the run's environment, at its evaluation time, without providers.
    """
    baseline, candidate, spec = comparison.baseline, comparison.candidate, comparison.spec
    if baseline is None:
        return None
    if baseline.id == candidate.id:
        return BuildDiff()
    coordinates = (candidate.config.environments | baseline.config.environments)[spec.environment].coordinates
    before, after = comparison.resolvers.values()
    diff = diff_builds(
        (baseline, candidate),
        (before, after),
        (comparison.baseline_cases, comparison.candidate_cases),
    )
    rendered = [
        summarize_rendered_layers(resolver.resolve_context(coordinates, spec.instant, {}))
        for resolver in (before, after)
    ]
    diff.layers += diff_mappings(rendered[0], rendered[1])
    diff.model_settings, schemas = _diff_requests(trials)
    diff.tools += [_to_tool_change(finding) for finding in findings if finding.tool] + schemas
    redact = redactor.redact_text
    for change in (*diff.model_settings, *diff.tools, *diff.settings):
        change.before, change.after = (text and redact(text) for text in (change.before, change.after))
    return diff


def _to_tool_change(finding: Finding) -> Change:
    name = str(finding.tool)
    if finding.code == FindingCode.TOOL_ADDED:
        return Change(name, "added", None, finding.message)
    if finding.code == FindingCode.TOOL_REMOVED:
        return Change(name, "removed", finding.message, None)
    return Change(name, "changed", None, finding.message)


def _diff_requests(trials: pl.DataFrame) -> tuple[list[Change], list[Change]]:
    """Return the changes in request settings and in tool schemas between the two agents."""
    with_settings = trials.select("case_id", "side", "trace").filter(
        pl.col("trace").bin.contains(b'"settings"')
    )
    baseline, candidate = (
        with_settings.filter(pl.col("side") == side).unique("case_id", keep="first", maintain_order=True)
        for side in ("baseline", "candidate")
    )
    pairs = baseline.join(candidate, on="case_id", maintain_order="left").filter(
        pl.col("trace") != pl.col("trace_right")
    )
    settings: dict[str, Change] = {}
    schemas: dict[str, Change] = {}
    for traces in pairs.head(_MAX_TRACE_PAIRS).select("trace", "trace_right").iter_rows():
        before, after = (_read_first_settings(trace) for trace in traces)
        for change in diff_mappings(
            _extract_tool_schemas(before), _extract_tool_schemas(after), _format_value
        ):
            schemas.setdefault(change.name, change)
        for change in diff_mappings(before, after, _format_value):
            settings.setdefault(change.name, change)
    settings.pop("tools", None)
    return list(settings.values()), list(schemas.values())


def _read_first_settings(trace: bytes) -> dict[str, Any]:
    """Return the settings of the first request. Later calls of two runs need not correspond."""
    return next((settings for _, settings, _ in msgspec.json.decode(trace, type=Trace).iter_requests()), {})


def _extract_tool_schemas(settings: dict[str, Any]) -> dict[str, Any]:
    tools = settings.get("tools") or {}
    named_schemas = tools.items() if isinstance(tools, dict) else ((tool.get("name"), tool) for tool in tools)
    return {f"{name} schema": schema for name, schema in named_schemas}


def _format_value(value: object) -> str:
    text = format_json(value)
    return (
        text
        if len(text) <= _MAX_VALUE_LENGTH
        else f"{shorten_id(compute_digest(value))}, {format_count(len(text), 'character')}"
    )
