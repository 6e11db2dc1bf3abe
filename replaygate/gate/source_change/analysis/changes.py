"""Find the symbols that a diff changes, ignoring comments, docstrings and formatting."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from replaygate.gate.source_change.analysis.modules import (
    BLOCK_FIELDS,
    MODULE_SYMBOL,
    FunctionNode,
    ImportNode,
    ParsedModule,
    get_bound_names,
    is_tool,
    iter_block_children,
)

Position = tuple[int, int]


@dataclass(frozen=True)
class Statement:
    """A statement without its nested blocks."""

    text: str
    lines: range = field(compare=False)
    coverage_position: Position | None = field(compare=False)
    """The position of the statement whose execution shows that this one was exercised."""


@dataclass
class SymbolChange:
    path: str
    name: str
    old: ast.stmt | None
    new: ast.stmt | None
    kind: str
    """`added`, `removed` or `modified`."""
    statements: list[Statement]

    @property
    def symbol(self) -> str:
        return f"{self.path}:{self.name}"

    @property
    def line(self) -> int:
        node = self.new or self.old
        return node.lineno if node else self.statements[0].lines.start if self.statements else 1

    @property
    def is_import(self) -> bool:
        return all(node is None or isinstance(node, ImportNode) for node in (self.old, self.new)) and (
            self.name != MODULE_SYMBOL
        )


def diff_modules(old: ParsedModule, new: ParsedModule) -> list[SymbolChange]:
    """Return the symbols that were added, removed or modified between `old` and `new`."""
    before, after = _group_statements_by_symbol(old), _group_statements_by_symbol(new)
    changes = []
    for name in {**after, **before}:
        if before.get(name) != after.get(name):
            kind = "added" if name not in before else "removed" if name not in after else "modified"
            statements = _diff_statements(before.get(name, []), after.get(name, []))
            changes.append(
                SymbolChange(new.path, name, old.get_node(name), new.get_node(name), kind, statements)
            )
    return changes


def _diff_statements(before: list[Statement], after: list[Statement]) -> list[Statement]:
    changed: list[Statement] = []
    for tag, _, _, start, end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        # The statement that follows the deleted ones now behaves differently.
        if tag == "delete":
            changed += after[start : start + 1] or after[-1:]
        elif tag != "equal":
            changed += after[start:end]
    return changed


def _group_statements_by_symbol(module: ParsedModule) -> dict[str, list[Statement]]:
    statements_by_symbol: dict[str, list[Statement]] = {}

    def collect_statements(parent: ast.AST, owner: str, block_path: str) -> None:
        prefix = "" if owner == MODULE_SYMBOL else f"{owner}."
        for block, node in _iter_effective_children(parent):
            child_block_path = f"{block_path}/{block}"
            if isinstance(node, ImportNode):
                for alias, name in zip(node.names, get_bound_names(node), strict=True):
                    origin = f"{getattr(node, 'level', 0)} {getattr(node, 'module', '')} {alias.name}"
                    statements_by_symbol.setdefault(prefix + name, []).append(
                        Statement(origin, _get_line_range(node), None)
                    )
            elif isinstance(node, FunctionNode):
                statements_by_symbol.setdefault(prefix + node.name, []).extend(
                    _flatten_statements(node, child_block_path)
                )
            elif isinstance(node, ast.ClassDef):
                statements_by_symbol.setdefault(prefix + node.name, []).append(
                    _build_statement(node, child_block_path)
                )
                collect_statements(node, prefix + node.name, "")
            else:
                for name in [prefix + name for name in get_bound_names(node)] or [owner]:
                    statements_by_symbol.setdefault(name, []).append(_build_statement(node, child_block_path))
                collect_statements(node, owner, child_block_path)

    collect_statements(module.tree, MODULE_SYMBOL, "")
    return statements_by_symbol


def _iter_effective_children(parent: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for block, node in iter_block_children(parent):
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield block, node


def _flatten_statements(node: ast.AST, block_path: str) -> Iterator[Statement]:
    yield _build_statement(node, block_path)
    for block, child in _iter_effective_children(node):
        yield from _flatten_statements(child, f"{block_path}/{block}")


def _build_statement(node: ast.AST, block_path: str) -> Statement:
    dumped_fields = [_dump_field(value) for name, value in ast.iter_fields(node) if name not in BLOCK_FIELDS]
    if isinstance(node, FunctionNode) and is_tool(node):  # The model reads a tool's docstring.
        dumped_fields.append(ast.get_docstring(node) or "")
    return Statement(
        f"{block_path} {type(node).__name__} {dumped_fields}",
        _get_line_range(node),
        _find_coverage_position(node),
    )


def _dump_field(value: object) -> str:
    if isinstance(value, list):
        return str([_dump_field(item) for item in value])
    return ast.dump(value) if isinstance(value, ast.AST) else repr(value)


def _get_line_range(node: ast.AST) -> range:
    attributes = vars(node.pattern if isinstance(node, ast.match_case) else node)
    last = attributes["lineno"] if any(iter_block_children(node)) else attributes["end_lineno"]
    return range(attributes["lineno"], last + 1)


def _find_coverage_position(node: ast.AST) -> Position | None:
    if isinstance(node, ast.stmt) and not isinstance(node, FunctionNode):
        return node.lineno, node.col_offset
    # A `def` line runs on import, so only the first statement of the body shows that the function was called.
    first = next((child for _, child in _iter_effective_children(node) if isinstance(child, ast.stmt)), None)
    return (first.lineno, first.col_offset) if first else None
