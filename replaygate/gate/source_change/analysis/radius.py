"""Compute the blast radius of a diff: all static impacts, and the dependents of each changed symbol."""

from replaygate.gate.source_change.analysis.architecture import find_architecture_impacts
from replaygate.gate.source_change.analysis.boundaries import find_boundary_impacts
from replaygate.gate.source_change.analysis.dependents import Dependents
from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.gate.source_change.analysis.irreversible_changes import (
    IRREVERSIBLE_KINDS,
    find_irreversible_impacts,
)
from replaygate.gate.source_change.analysis.modules import is_test_path
from replaygate.model.code_report import ChangedSymbol, Impact
from replaygate.model.text import format_count


class BlastRadius:
    def __init__(self, diff: SourceDiff, wide_threshold: int) -> None:
        self.diff = diff
        self.dependents = Dependents(diff)
        self.changes = [
            change for change in diff.changes if not is_test_path(change.path) and not change.is_import
        ]
        self.impacts = [
            *self.dependents.impacts,
            *find_boundary_impacts(diff),
            *find_architecture_impacts(diff),
            *find_irreversible_impacts(diff),
        ]
        irreversible_symbols = {
            i.symbol or i.path for i in self.impacts if i.kind in (*IRREVERSIBLE_KINDS, "architecture")
        }
        impacted_symbols = {impact.symbol for impact in self.impacts}
        self.symbols: list[ChangedSymbol] = []
        for change in self.changes:
            callers = self.dependents.get_dependents(change.symbol)
            is_high_blast_radius = (
                len(callers) >= wide_threshold
                or change.symbol in irreversible_symbols
                or change.path in irreversible_symbols
            )
            self.symbols.append(
                ChangedSymbol(change.symbol, change.kind, change.line, callers, is_high_blast_radius)
            )
            if change.symbol not in impacted_symbols:
                message = (
                    f"{change.name} was {change.kind}; no call breaks in "
                    f"{format_count(len(callers), 'dependent')}"
                )
                self.impacts.append(
                    Impact("clear", "dependents", change.path, change.line, message, change.symbol)
                )

    @property
    def is_wide_or_irreversible(self) -> bool:
        is_irreversible = any(impact.kind in IRREVERSIBLE_KINDS for impact in self.impacts)
        return is_irreversible or any(symbol.high_blast_radius for symbol in self.symbols)
