"""Aggregate findings about the two builds' context, in addition to the per-case checks."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import PurePosixPath

from replaygate.corpus.comparison import Comparison
from replaygate.corpus.merge import CorpusEntry
from replaygate.inputs.context.materials import expand_glob, get_layer_globs
from replaygate.inputs.context.resolver import Resolver
from replaygate.model.config import Policy
from replaygate.model.context_report import ContextMetrics, ContextReport
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding

# Each lookup compares against every material's name, and a few suggestions are sufficient.
_MAX_SUGGESTION_LOOKUPS = 20


def collect_context_findings(comparison: Comparison, context: ContextReport | None) -> Iterator[Finding]:
    if comparison.spec.options.live_providers:
        message = "real providers were called, so another run may get other text"
        yield Finding(FindingCode.NONDETERMINISTIC_INPUT, "warn", message)
    if context and context.baseline:
        yield from _collect_growth_findings(context.baseline, context.candidate, comparison.policy)
    for layer in comparison.candidate.config.context.layers:
        for glob in get_layer_globs(layer):
            if not expand_glob(comparison.candidate, glob):
                # A project starts with no rules.
                message = f"{glob} of layer {layer.name} matches no file of the build; is it git-ignored?"
                yield Finding(FindingCode.LAYER_MATCHES_NOTHING, "info" if layer.rules else "warn", message)
    yield from _collect_unknown_names(comparison.entries, comparison.resolvers.values())


def _collect_growth_findings(
    baseline: ContextMetrics, candidate: ContextMetrics, policy: Policy
) -> Iterator[Finding]:
    limit = policy.warn_growth_percent
    if limit is not None and baseline.mean_tokens and candidate.mean_tokens:
        percent = round(100 * (candidate.mean_tokens - baseline.mean_tokens) / baseline.mean_tokens, 6)
        if percent > limit:
            message = (
                f"the mean context grew by {percent:.1f}%, from about {baseline.mean_tokens:,.0f} to "
                f"{candidate.mean_tokens:,.0f} tokens; the policy warns above {limit:g}%"
            )
            yield Finding(FindingCode.TOKEN_GROWTH, "warn", message)
    if policy.warn_unknown_increase and candidate.unknown_applicability > baseline.unknown_applicability:
        message = (
            f"materials of unknown applicability rose from {baseline.unknown_applicability:,} to "
            f"{candidate.unknown_applicability:,}: a `when` names a coordinate that cases lack"
        )
        yield Finding(FindingCode.UNKNOWN_APPLICABILITY_INCREASED, "warn", message)


def _collect_unknown_names(entries: list[CorpusEntry], resolvers: Iterable[Resolver]) -> Iterator[Finding]:
    """Yield a finding for each `forbid` name that matches no material and therefore cannot fail.

    It may be a typo or refer to a deleted material.
    """
    forbidden = {
        name: entry.id
        for entry in entries
        if (expect := entry.loaded.case.expect.context) is not None
        for name in expect.forbid
    }
    if not forbidden:
        return
    indexes = [resolver.index for resolver in resolvers]
    known_names = {name for index in indexes for name in index.by_name}
    names_by_spelling = {name.lower(): name for name in known_names}
    for material in (indexed_material for index in indexes for indexed_material in index.materials):
        for spelling in (material.path, PurePosixPath(material.path).stem, material.layer.name):
            names_by_spelling.setdefault(spelling.lower(), material.id)
    for number, name in enumerate(sorted(forbidden.keys() - known_names)):
        close_matches = (
            get_close_matches(name.lower(), names_by_spelling, 1, 0.8)
            if number < _MAX_SUGGESTION_LOOKUPS
            else []
        )
        message = f"`forbid` names {name}, which is no material of either build"
        if close_matches or not known_names:
            hint = (
                f"did you mean {names_by_spelling[close_matches[0]]}?"
                if close_matches
                else "there is no material under `context`"
            )
            yield Finding(FindingCode.UNKNOWN_MATERIAL, "warn", f"{message}; {hint}", forbidden[name])
        else:
            yield Finding(FindingCode.UNKNOWN_MATERIAL, "info", message, forbidden[name])
