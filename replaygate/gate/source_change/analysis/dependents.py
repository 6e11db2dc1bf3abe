"""Find the references to each changed symbol, and those that the change breaks."""

import ast
from collections import defaultdict
from dataclasses import replace
from functools import cache
from io import TextIOWrapper
from pathlib import Path

from replaygate.gate.source_change.analysis.changes import SymbolChange
from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.gate.source_change.analysis.index import SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import DefinitionNode, is_test_path
from replaygate.gate.source_change.analysis.references import Reference, find_references
from replaygate.gate.source_change.analysis.signatures import (
    Callee,
    describe_incompatibility,
    has_unpacking,
    resolve_callee,
)
from replaygate.model.code_report import Impact

# `x.get(...)` on an object of unknown class is far likelier a dict's than the project's.
_COMMON_METHODS = {name for kind in (dict, list, set, str, Path, TextIOWrapper) for name in dir(kind)}


class Dependents:
    def __init__(self, diff: SourceDiff) -> None:
        self._diff = diff
        self._changes = {change.symbol: change for change in diff.changes}
        self._classes_defining = cache(self._find_classes_defining)
        self._changed_members = {c.name.rpartition(".")[2]: c for c in diff.changes if "." in c.name}
        self.uses: dict[str, list[Reference]] = defaultdict(list)
        self.impacts: list[Impact] = []
        for reference in find_references(diff.head_index, self._collect_search_names()):
            target = reference.target or self._infer_target(reference.identifier)
            if target and not target.exists:
                self._check_missing(reference, target)
            elif target and not reference.is_import:
                self._check_use(reference, target)

    def get_dependents(self, symbol: str) -> list[str]:
        """Return the non-test symbols that use `symbol`, sorted."""
        return sorted(
            {use.referrer for use in self.uses.get(symbol, ()) if not is_test_path(use.path)} - {symbol}
        )

    def _collect_search_names(self) -> set[str]:
        diff, names = self._diff, set()
        for change in diff.changes:
            *owners, identifier = change.name.split(".")
            if change.is_import and change.kind == "added":
                continue
            names.add(identifier)
            if identifier == "__init__" or isinstance(change.new or change.old, ast.AnnAssign):
                names.update(owners[-1:])
            if identifier == "__all__":
                current_exports = diff.head_index.get_module(change.path).exported_names or ()
                names.update(
                    set(diff.base_index.get_module(change.path).exported_names or ()).difference(
                        current_exports
                    )
                )
        deleted_modules = (
            diff.base_index.get_dotted_name(path).rpartition(".")[2]
            for path in diff.deleted
            if path.endswith(".py")
        )
        return names.union(deleted_modules) - {""}

    def _find_classes_defining(self, identifier: str) -> list[tuple[str, ast.stmt | None]]:
        return [
            (f"{module.path}:{name}", module.get_node(name.rpartition(".")[0]))
            for module in self._diff.head_index.iter_modules_containing([identifier])
            for name in module.symbols
            if name.endswith(f".{identifier}")
        ]

    def _infer_target(self, identifier: str) -> SymbolTarget | None:
        """Return the changed member that `obj.<identifier>` may refer to, if no other class defines that
        name.
        """
        change = self._changed_members.get(identifier)
        if change is None or identifier in _COMMON_METHODS:
            return None
        if any(symbol != change.symbol for symbol, _ in self._classes_defining(identifier)):
            return None
        return SymbolTarget(
            change.path, change.name, change.new is not None, is_certain=False, is_instance=True
        )

    def _check_missing(self, reference: Reference, target: SymbolTarget) -> None:
        base_target = resolve_in_base(self._diff, target)
        if base_target is None:
            return
        if not reference.is_import:
            self.uses[base_target.symbol].append(reference)
        # A subclass may supply a member that its base lacks.
        owners = self._classes_defining(reference.identifier) if "." in target.name else []
        is_certain = target.is_certain and not any(getattr(owner, "bases", ()) for _, owner in owners)
        verb = "imports" if reference.is_import else "uses"
        missing_symbol = (
            base_target.symbol if base_target.symbol in self._changes or not target.name else target.symbol
        )
        self._record_impact(
            reference, is_certain, "removed", missing_symbol, f"still {verb} {missing_symbol}, which is gone"
        )

    def _check_use(self, reference: Reference, target: SymbolTarget) -> None:
        new = resolve_callee(self._diff.head_index, target) if reference.call else None
        for symbol in {target.symbol, new.symbol if new else target.symbol}:
            self.uses[symbol].append(reference)
        if new is None or reference.call is None:
            return
        base_target = resolve_in_base(self._diff, target)
        old = resolve_callee(self._diff.base_index, base_target) if base_target else None
        if old != new:
            self._check_call(reference, reference.call, old, new)

    def _check_call(self, reference: Reference, call: ast.Call, old: Callee | None, new: Callee) -> None:
        is_caller_changed = reference.referrer in self._changes
        if binding_error := new.find_binding_error(call):
            if is_caller_changed or old is None or not old.find_binding_error(call):
                self._record_impact(
                    reference, new.is_certain, "signature", new.symbol, f"calls {new.symbol}: {binding_error}"
                )
        elif (
            old
            and not is_caller_changed
            and (reason := describe_incompatibility(old, new))
            and _may_change_meaning(call, old, new)
        ):
            self._record_impact(
                reference, False, "signature", new.symbol, f"calls {new.symbol} as before, but {reason}"
            )

    def _record_impact(
        self, reference: Reference, is_certain: bool, kind: str, symbol: str, message: str
    ) -> None:
        is_violation = is_certain and not reference.context.is_guarded
        text = f"{reference.context.symbol} {message}"
        impact = Impact(
            "violated" if is_violation else "at-risk", kind, reference.path, reference.line, text, symbol
        )
        self.impacts.append(impact)


def _may_change_meaning(call: ast.Call, old: Callee, new: Callee) -> bool:
    """Return whether `call`, which still binds to `new`, could have a different meaning than with `old`."""
    parameter_pairs = zip(old.positional[: len(call.args)], new.positional, strict=False)
    swapped = any(
        old_name != new_name and (old_name in new.positional or new_name in old.positional)
        for old_name, new_name in parameter_pairs
    )
    return swapped or has_unpacking(call) or old.is_async != new.is_async


def resolve_in_base(diff: SourceDiff, target: SymbolTarget) -> SymbolTarget | None:
    """Return the definition that `target` resolved to in the base version, or None."""
    if not target.name:
        return SymbolTarget(target.path) if target.path in diff.base_index.sources else None
    resolved = resolve_target(diff.base_index, target)
    if resolved is None and target.name in diff.base_index.get_module(target.path).symbols:
        return SymbolTarget(target.path, target.name)  # An import from outside the project.
    return resolved if resolved and resolved.exists else None


def resolve_target(index: SymbolIndex, target: SymbolTarget) -> SymbolTarget | None:
    owner, _, identifier = target.name.rpartition(".")
    if owner and not isinstance(index.get_module(target.path).get_node(owner), DefinitionNode):
        moved = resolve_target(index, SymbolTarget(target.path, owner))
        return moved and index.resolve_member(replace(moved, is_instance=target.is_instance), identifier)
    return index.resolve_member(SymbolTarget(target.path, owner, is_instance=target.is_instance), identifier)


def resolve_in_head(diff: SourceDiff, change: SymbolChange) -> SymbolTarget | None:
    """Return what the changed name resolves to after the diff: itself, or a re-exported or inherited
    replacement.
    """
    resolved = resolve_target(diff.head_index, SymbolTarget(change.path, change.name))
    return resolved if resolved and resolved.exists else None
