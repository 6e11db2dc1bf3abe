"""Context metrics, diffs and resolutions as text tables, for any renderer."""

from collections.abc import Callable
from typing import NamedTuple

from replaygate.model.context_report import (
    Change,
    ContextMetrics,
    ContextReport,
    Explanation,
    LayerMetrics,
)
from replaygate.model.report import Report
from replaygate.model.text import to_single_line


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]

    def format_lines(self) -> list[str]:
        """Return column-aligned lines for a terminal, or no lines if there are no rows."""
        cells = [[to_single_line(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
        return [*lines, ""] if self.rows else []


_METRIC_GETTERS: dict[str, Callable[[ContextMetrics], object]] = {
    "Required materials included": lambda metrics: metrics.required_included,
    "Forbidden materials leaked": lambda metrics: metrics.forbidden_leaked,
    "Stale materials rendered": lambda metrics: metrics.stale_rendered,
    "Unknown applicability": lambda metrics: metrics.unknown_applicability,
    "Budget failures": lambda metrics: metrics.budget_failures,
    "Tests passed": lambda metrics: metrics.tests_passed,
    "Tests unknown": lambda metrics: metrics.tests_unknown,
    "Mean materials": lambda metrics: _format_mean(metrics.mean_materials),
    "Mean tokens (estimated)": lambda metrics: _format_mean(metrics.mean_tokens),
}


def build_context_tables(report: Report) -> list[TextTable]:
    """Return the context tables in order: changes, assertions, metrics, layers and materials."""
    tables = [build_changes_table(report.diff.list_changes())] if report.diff else []
    if context := report.context:
        tables += [
            _build_assertions_table(context),
            build_metrics_table(context),
            _build_layers_table(context),
            _build_samples_table(context),
        ]
    return tables


def build_changes_table(changes: list[tuple[str, Change]]) -> TextTable:
    rows = [
        [area.replace("_", " "), change.name, change.change, change.before or "", change.after or ""]
        for area, change in changes
    ]
    return TextTable(["Area", "Name", "Change", "Before", "After"], rows)


def build_metrics_table(context: ContextReport) -> TextTable:
    sides = _get_metrics_by_side(context)
    rows = [
        [name, *(str(get_metric(metrics)) for metrics in sides.values())]
        for name, get_metric in _METRIC_GETTERS.items()
    ]
    return TextTable(["Context", *sides], rows)


def build_materials_table(explanation: Explanation) -> TextTable:
    rows = [
        [
            m.material,
            m.layer,
            m.path,
            m.revision or "",
            _format_state(m.state, m.rendered),
            str(m.tokens),
            m.reason,
        ]
        for m in explanation.materials
    ]
    return TextTable(["Material", "Layer", "Path", "Revision", "State", "Tokens", "Reason"], rows)


def format_explanation_header(explanation: Explanation) -> str:
    coordinates = ", ".join(f"{name}={value}" for name, value in explanation.coordinates.items())
    budget = f" of {explanation.budget:,}" if explanation.budget else ""
    timestamp = f"{explanation.at:%Y-%m-%dT%H:%M:%SZ}"
    return to_single_line(
        f"{coordinates or 'no coordinates'} at {timestamp}: about {explanation.tokens:,}{budget} tokens"
    )


def _get_metrics_by_side(context: ContextReport) -> dict[str, ContextMetrics]:
    return ({"Baseline": context.baseline} if context.baseline else {}) | {"Candidate": context.candidate}


def _build_assertions_table(context: ContextReport) -> TextTable:
    rows = [[a.case_id, a.check, a.baseline, a.candidate, a.message] for a in context.changed_assertions]
    return TextTable(["Case", "Assertion", "Baseline", "Candidate", "Why"], rows)


def _build_layers_table(context: ContextReport) -> TextTable:
    sides = _get_metrics_by_side(context)
    layers = [{layer.name: layer for layer in metrics.layers} for metrics in sides.values()]
    names = dict.fromkeys(name for by_name in layers for name in by_name)
    rows = [[name, *(_format_contribution(by_name.get(name)) for by_name in layers)] for name in names]
    return TextTable(["Layer, mean per case", *sides], rows)


def _format_contribution(layer: LayerMetrics | None) -> str:
    if layer is None:
        return "absent"
    return (
        f"adds {_format_mean(layer.tokens)} tokens in {_format_mean(layer.materials)}; "
        f"loses {_format_mean(layer.trimmed_tokens)} in {_format_mean(layer.trimmed_materials)} to trimming"
    )


def _build_samples_table(context: ContextReport) -> TextTable:
    rows = []
    for sample in context.samples:
        for side, explanation in (("baseline", sample.baseline), ("candidate", sample.candidate)):
            if explanation:
                rows += [[sample.case_id, side, *row] for row in build_materials_table(explanation).rows]
    return TextTable(
        ["Sample case", "Build", "Material", "Layer", "Path", "Revision", "State", "Tokens", "Reason"], rows
    )


def _format_state(state: str, rendered: bool) -> str:
    return "stale, rendered" if state == "stale" and rendered else state


def _format_mean(mean: float | None) -> str:
    return "n/a" if mean is None else f"{mean:,.1f}".removesuffix(".0")
