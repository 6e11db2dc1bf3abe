"""Measure which changed statements were executed, and which symbols are untested."""

import ast
from collections.abc import Mapping

from replaygate.gate.source_change.analysis.changes import SymbolChange
from replaygate.gate.source_change.analysis.modules import is_test_path
from replaygate.gate.source_change.analysis.radius import BlastRadius
from replaygate.gate.source_change.checkout import StatementLocation
from replaygate.model.code_report import Coverage

_DOCUMENTATION_SUFFIXES = (".md", ".rst", ".txt", ".adoc", ".gitignore", "LICENSE")


def collect_tracked_statements(radius: BlastRadius) -> set[StatementLocation]:
    return {
        statement
        for change in radius.changes
        for _, covering in _find_covering_statements(radius, change)
        for statement in covering
    }


def _find_covering_statements(
    radius: BlastRadius, change: SymbolChange
) -> list[tuple[range, list[StatementLocation]]]:
    """Return each changed line range, with the statements of which one must run to cover it."""
    readers: list[StatementLocation] = []
    if isinstance(change.new, ast.Assign | ast.AnnAssign):
        # Importing a module assigns its constants, so only code that reads a constant covers its value.
        uses = radius.dependents.uses.get(change.symbol, [])
        if not any(is_test_path(use.path) for use in uses):
            readers = [(use.path, *use.context.statement) for use in uses if use.context.in_function]
    return [
        (statement.lines, readers or [(change.path, *statement.coverage_position)])
        for statement in change.statements
        if statement.coverage_position
    ]


def measure_coverage(
    radius: BlastRadius,
    reached: set[StatementLocation],
    hits_by_case: Mapping[str, set[StatementLocation]],
    max_candidates: int,
) -> Coverage:
    coverage = Coverage()
    for change in radius.changes:
        untested: set[int] = set()
        for lines, covering in _find_covering_statements(radius, change):
            if cases := sorted(
                case for case, case_hits in hits_by_case.items() if not case_hits.isdisjoint(covering)
            ):
                coverage.reached_by_cases.update({f"{change.path}:{line}": cases for line in lines})
            elif reached.isdisjoint(covering):
                untested.update(lines)
        if untested:
            coverage.untested_lines[change.symbol] = sorted(untested)
    coverage.changed_untested = list(coverage.untested_lines)
    # A symbol that the base lacks has no old behaviour to pin.
    risky = [s for s in radius.symbols if s.symbol in coverage.untested_lines and s.high_blast_radius]
    ranked = sorted((s for s in risky if s.change != "added"), key=lambda s: -len(s.dependents))
    coverage.characterization_candidates = candidates = [s.symbol for s in ranked[:max_candidates]]
    coverage.remaining_risk = [s.symbol for s in risky if s.symbol not in candidates]
    non_python_paths = (
        path
        for path in radius.diff.paths
        if not path.endswith((".py", *_DOCUMENTATION_SUFFIXES)) and not is_test_path(path)
    )
    coverage.not_analysed = [*radius.diff.unparsable_paths, *non_python_paths]
    return coverage
