"""The report's context section: both builds' metrics, the assertions that changed, and samples."""

from collections.abc import Iterator
from typing import Literal

import polars as pl

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.inputs.context.explanation import explain_resolution
from replaygate.inputs.context.metrics import FailureMessages, compute_context_metrics
from replaygate.inputs.context.resolver import Resolution
from replaygate.model.context_report import AssertionChange, ContextReport, Explanation, Sample, State
from replaygate.model.trial import Side

_SAMPLE_COUNT = 3
_MAX_SAMPLE_MATERIALS = 30


def build_context_report(
    comparison: Comparison, trials: pl.DataFrame, live_texts: ProviderTexts
) -> ContextReport | None:
    """Return the context section, or None if the project has no layers."""
    if not any(build.config.context.layers for build in comparison.builds.values()):
        return None
    entries = comparison.entries
    cases = [entry.loaded.case for entry in entries]
    contexts = {
        side: [comparison.resolve_context(side, entry, live_texts) for entry in entries]
        for side in comparison.builds
    }
    failures = {side: _collect_failures(comparison, trials, side) for side in contexts}
    metrics = {
        side: compute_context_metrics(comparison.resolvers[side].index, cases, contexts[side], failures[side])
        for side in contexts
    }
    ranked = sorted(
        range(len(entries)),
        key=lambda index: _compute_sample_priority(index, contexts, failures),
        reverse=True,
    )
    return ContextReport(
        baseline=metrics.get("baseline"),
        candidate=metrics["candidate"],
        changed_assertions=list(_iter_changed_assertions(comparison, contexts, failures))
        if comparison.baseline
        else [],
        samples=[
            _build_sample(comparison, index, failures["candidate"][index], live_texts)
            for index in ranked[:_SAMPLE_COUNT]
        ],
    )


def _collect_failures(comparison: Comparison, trials: pl.DataFrame, side: Side) -> list[FailureMessages]:
    """Return each entry's failed context checks, read from `trials` so that they match the verdict."""
    failed = trials.filter((pl.col("side") == side) & (pl.col("failures").list.len() > 0))
    checks = failed.select("case_id", "failures").explode("failures").unnest("failures")
    by_case: dict[str, FailureMessages] = {}
    context_checks = checks.filter(pl.col("check").str.starts_with("context."))
    for case_id, check, message in context_checks.select("case_id", "check", "message").iter_rows():
        by_case.setdefault(case_id, {})[check] = message
    return [by_case.get(entry.id, {}) for entry in comparison.entries]


def _iter_changed_assertions(
    comparison: Comparison,
    contexts: dict[Side, list[Resolution]],
    failures: dict[Side, list[FailureMessages]],
) -> Iterator[AssertionChange]:
    def get_outcome(side: Side, index: int, check: str) -> Literal["PASS", "FAIL", "UNKNOWN"]:
        if check in failures[side][index]:
            return "FAIL"
        return "UNKNOWN" if contexts[side][index].missing_providers else "PASS"

    for index, (baseline_failures, candidate_failures) in enumerate(
        zip(failures["baseline"], failures["candidate"], strict=True)
    ):
        for check in (
            sorted(baseline_failures.keys() ^ candidate_failures.keys())
            if baseline_failures or candidate_failures
            else ()
        ):
            yield AssertionChange(
                comparison.entries[index].id,
                check,
                get_outcome("baseline", index, check),
                get_outcome("candidate", index, check),
                candidate_failures.get(check) or f"on the baseline, {baseline_failures[check]}",
            )


def _compute_sample_priority(
    index: int, contexts: dict[Side, list[Resolution]], failures: dict[Side, list[FailureMessages]]
) -> int:
    failed = failures["candidate"][index]
    if "baseline" not in contexts:
        return bool(failed)
    changed = failed.keys() != failures["baseline"][index].keys()
    return (
        4 * changed
        + 2 * bool(failed)
        + (contexts["baseline"][index].tokens != contexts["candidate"][index].tokens)
    )


def _build_sample(
    comparison: Comparison, index: int, failed: FailureMessages, live_texts: ProviderTexts
) -> Sample:
    entry = comparison.entries[index]
    evaluation_time = comparison.get_evaluation_time(entry)
    explanations = {
        side: explain_resolution(comparison.resolve_context(side, entry, live_texts), evaluation_time)
        for side in comparison.builds
    }
    material_keys = [
        {(material.path, material.revision, material.state) for material in side.materials}
        for side in explanations.values()
    ]
    failed_ids = {check.partition(":")[2] for check in failed}
    for explanation in explanations.values():
        _truncate_materials(explanation, failed_ids, material_keys[0] & material_keys[-1])
    return Sample(entry.id, explanations.get("baseline"), explanations["candidate"])


def _truncate_materials(
    explanation: Explanation, failed_ids: set[str], unchanged_keys: set[tuple[str, str | None, State]]
) -> None:
    """Truncate the materials, prioritizing failed ones, then changed ones, then rendered ones."""
    ranked = sorted(
        explanation.materials,
        key=lambda material: (
            material.material not in failed_ids,
            (material.path, material.revision, material.state) in unchanged_keys,
            not material.rendered,
        ),
    )
    retained_ids = {id(material) for material in ranked[:_MAX_SAMPLE_MATERIALS]}
    explanation.materials = [material for material in explanation.materials if id(material) in retained_ids]
    explanation.left_out = len(ranked) - len(retained_ids)
