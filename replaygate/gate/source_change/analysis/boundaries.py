"""Check the imports that a diff adds against the project's import contracts."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from replaygate.gate.source_change.analysis.contracts import (
    ImportBan,
    ImportContract,
    compile_name_pattern,
    read_contracts,
)
from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.gate.source_change.analysis.index import SymbolIndex
from replaygate.gate.source_change.analysis.modules import ImportNode, get_last_name, iter_statements
from replaygate.model.code_report import Impact, Level


@dataclass(frozen=True)
class ImportEdge:
    importer: str
    imported: str
    type_only: bool
    path: str = field(compare=False)
    line: int = field(compare=False)


def find_boundary_impacts(diff: SourceDiff) -> Iterator[Impact]:
    """Yield the impacts of checking the imports that `diff` adds against each contract.

    The base's contracts also apply, so a diff cannot remove the rule that it violates.
    """
    before, after = read_contracts(diff.before), read_contracts(diff.after)
    contracts = after + [contract for contract in before if contract not in after]
    get_edges = cache(_collect_edges)
    for contract in contracts:
        if contract not in after:
            yield _build_contract_impact(
                contract, "at-risk", "was changed or removed; it still applies to this diff"
            )
        base_edges = {
            edge for path in diff.python_paths for edge in get_edges(diff.base_index, path, contract.roots)
        }
        added_edges = [
            edge
            for path in diff.python_paths
            for edge in get_edges(diff.head_index, path, contract.roots)
            if edge not in base_edges
        ]
        if contract not in after:  # A moved file's entry in the contract moves with it.
            moved = {edge.imported for edge in base_edges if edge.path in diff.deleted}
            added_edges = [
                edge for edge in added_edges if edge.path in diff.before or edge.imported not in moved
            ]
        all_paths = diff.head_index.sources if added_edges else ()
        graph = [edge for path in all_paths for edge in get_edges(diff.head_index, path, contract.roots)]
        known_modules = {_resolve_module_name(diff.head_index, path, contract.roots) for path in all_paths}
        if impacts := list(_check_contract(contract, added_edges, graph, known_modules)):
            yield from impacts
        elif diff.python_paths and contract in after:
            yield _build_contract_impact(contract, "clear", "is not crossed by any import that the diff adds")


def _build_contract_impact(contract: ImportContract, status: Level, message: str) -> Impact:
    return Impact(
        status, "boundary", contract.path, contract.line, f'the contract "{contract.name}" {message}'
    )


def _check_contract(
    contract: ImportContract, added_edges: list[ImportEdge], graph: list[ImportEdge], known_modules: set[str]
) -> Iterator[Impact]:
    bans = contract.build_bans(known_modules)
    if bans is None:
        if added_edges:
            yield _build_contract_impact(
                contract, "at-risk", "is of a type that was not checked; run lint-imports"
            )
        return
    if added_edges and (unknown := _find_unknown_source(bans, known_modules)):
        yield _build_contract_impact(
            contract, "at-risk", f"names {unknown}, which is no module here, so it may guard nothing"
        )
    ignored = compile_name_pattern(
        tuple(rule.replace(" ", "") for rule in contract.get_list_option("ignore_imports"))
    )

    def is_checked(edge: ImportEdge) -> bool:
        skipped = edge.type_only and contract.skip_type_checking
        return not skipped and not ignored.fullmatch(f"{edge.importer}->{edge.imported}")

    imports, importers = defaultdict(list), defaultdict(list)
    for edge in filter(is_checked, graph):
        imports[edge.importer].append(edge.imported)
        importers[edge.imported].append(edge.importer)
    for edge in filter(is_checked, dict.fromkeys(added_edges)):
        if chain := next(
            filter(None, (_find_banned_chain(ban, edge, imports, importers) for ban in bans)), None
        ):
            cited = f'"{contract.name}" ({contract.path}:{contract.line})'
            message = f"the import {' -> '.join(chain)} breaks the contract {cited}"
            yield Impact("violated", "boundary", edge.path, edge.line, message, f"{edge.path}:<module>")


def _find_unknown_source(bans: list[ImportBan], known_modules: set[str]) -> str | None:
    sources = dict.fromkeys(ban.sources for ban in bans)
    unknown = (
        names for names in sources if not any(map(compile_name_pattern(names, True).fullmatch, known_modules))
    )
    return ", ".join(next(unknown, ())) or None


def _find_banned_chain(
    ban: ImportBan, edge: ImportEdge, imports: Mapping[str, list[str]], importers: Mapping[str, list[str]]
) -> list[str] | None:
    """Return an import chain through `edge` that violates `ban`, or None."""
    source, target, exempt = (
        compile_name_pattern(names, ban.as_packages).fullmatch
        for names in (ban.sources, ban.targets, ban.exempt)
    )
    if not ban.indirect:
        imports = importers = {}
    # A chain is reported where it leaves the sources and first enters the targets.
    if target(edge.importer) and not source(edge.importer):
        return None
    if source(edge.imported) and not target(edge.imported):
        return None
    importer_chain = _find_shortest_path(
        edge.importer, importers, lambda name: bool(source(name)) and not exempt(name)
    )
    imported_chain = importer_chain and _find_shortest_path(
        edge.imported, imports, lambda name: bool(target(name))
    )
    return [*reversed(importer_chain), *imported_chain] if importer_chain and imported_chain else None


def _find_shortest_path(
    start: str, adjacency: Mapping[str, list[str]], is_goal: Callable[[str], bool]
) -> list[str] | None:
    paths, visited = [[start]], {start}
    for path in paths:
        if is_goal(path[-1]):
            return path
        for name in adjacency.get(path[-1], ()):
            if name not in visited:
                visited.add(name)
                paths.append([*path, name])
    return None


def _collect_edges(index: SymbolIndex, path: str, roots: tuple[str, ...]) -> list[ImportEdge]:
    importer = _resolve_module_name(index, path, roots)
    if roots and not compile_name_pattern(roots, as_packages=True).fullmatch(importer):
        return []
    edges = []
    type_only: set[ast.stmt] = set()
    for node in iter_statements(index.get_module(path).tree):
        if isinstance(node, ast.If) and get_last_name(node.test) == "TYPE_CHECKING":
            type_only.update(iter_statements(ast.Module(node.body, [])))
        elif isinstance(node, ImportNode):
            for name in _iter_imported_modules(index, path, node, roots):
                edges.append(ImportEdge(importer, name, node in type_only, path, node.lineno))
    return edges


def _resolve_module_name(index: SymbolIndex, path: str, roots: tuple[str, ...]) -> str:
    """Return the dotted module name of `path`, using `roots` to disambiguate namespace packages."""
    names = [
        index.get_dotted_name(path),
        index.get_dotted_name(path, "src" if path.startswith("src/") else ""),
    ]
    return next(filter(compile_name_pattern(roots, as_packages=True).fullmatch, names), names[0])


def _iter_imported_modules(
    index: SymbolIndex, path: str, node: ImportNode, roots: tuple[str, ...]
) -> Iterator[str]:
    package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
    for alias in node.names:
        target = index.locate_module(f"{package}.{alias.name}".strip("."), path, level)
        if target is None and isinstance(node, ast.ImportFrom):
            target = index.locate_module(package, path, level)
        yield _resolve_module_name(index, target.path, roots) if target else package or alias.name
