"""Find the references to a set of names in a project, and resolve their targets."""

import ast
import builtins
from bisect import bisect_left, bisect_right
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace

from replaygate.gate.source_change.analysis.changes import Position
from replaygate.gate.source_change.analysis.index import SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import (
    MODULE_SYMBOL,
    FunctionNode,
    ImportNode,
    ParsedModule,
    get_alias_name,
    get_decorator_names,
    get_last_name,
)

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_GUARD_EXCEPTIONS = {"ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "TypeError"}
_GUARD_NAMES = {
    "hasattr",
    "TYPE_CHECKING",
    "version_info",
    "raises",
    "assertRaises",
    "assertRaisesRegex",
    "suppress",
}
_MAX_DEPTH = 8  # `a = b.x; b = a.y` would go on forever.

# What a local name is bound to, if that is known: a target, a value, an annotated parameter or an import.
Binding = SymbolTarget | ast.expr | ast.arg | tuple[ImportNode, ast.alias] | None


@dataclass(frozen=True)
class ReferenceContext:
    scope: ChainMap[str, Binding]
    symbol: str = MODULE_SYMBOL
    owner: SymbolTarget | None = None
    """The class that encloses this body or method."""
    in_function: bool = False
    is_guarded: bool = False
    """Whether the enclosing code handles a missing name or a signature mismatch."""
    statement: Position = (0, 0)


@dataclass(frozen=True)
class Reference:
    path: str
    line: int
    identifier: str
    target: SymbolTarget | None
    """None for an attribute of an object whose class is unknown."""
    context: ReferenceContext
    call: ast.Call | None = None
    is_import: bool = False

    @property
    def referrer(self) -> str:
        return f"{self.path}:{self.context.symbol}"


def find_references(index: SymbolIndex, identifiers: set[str]) -> list[Reference]:
    """Return the references to `identifiers` and, transitively, to their aliases and subclasses."""
    references: list[Reference] = []
    visited: set[str] = set()
    while identifiers:
        visited |= identifiers
        aliases: set[str] = set()
        for module in index.iter_modules_containing(identifiers):
            finder = _ReferenceFinder(index, module, identifiers)
            references += finder.iter_references()
            aliases |= finder.aliases
        identifiers = aliases - visited
    return references


class _ReferenceFinder:
    def __init__(self, index: SymbolIndex, module: ParsedModule, identifiers: set[str]) -> None:
        self.index, self.module, self.path, self.identifiers = index, module, module.path, identifiers
        self.aliases: set[str] = set()
        self._lines = module.find_lines_containing(identifiers)

    def iter_references(self) -> Iterator[Reference]:
        module_context = ReferenceContext(ChainMap())
        for name in self.identifiers.intersection(self.module.exported_names or ()):
            target = self.index.resolve_member(SymbolTarget(self.path), name)
            line = self.module.symbols["__all__"][0].lineno
            yield Reference(self.path, line, name, target, module_context, is_import=True)
        calls: dict[ast.AST, ast.Call] = {}
        pending: list[tuple[ast.AST, ReferenceContext]] = [(self.module.tree, module_context)]
        while pending:
            node, context = pending.pop()
            if isinstance(node, ast.stmt):
                if not self._may_mention(node):
                    continue
                context = replace(context, statement=(node.lineno, node.col_offset))
                self._record_aliases(node)
            if isinstance(node, ast.Call):
                calls[node.func] = node
            elif isinstance(node, ImportNode):
                yield from self._iter_import_references(node, context)
            elif (
                isinstance(node, ast.Name | ast.Attribute)
                and (identifier := get_last_name(node)) in self.identifiers
            ):
                target = self._resolve_expression(node, context)
                if isinstance(node.ctx, ast.Load) and (target or isinstance(node, ast.Attribute)):
                    yield Reference(self.path, node.lineno, identifier, target, context, calls.get(node))
            pending += reversed(self._get_child_contexts(node, context))

    def _may_mention(self, node: ast.stmt) -> bool:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return bisect_left(self._lines, first) < bisect_right(self._lines, node.end_lineno or first)

    def _record_aliases(self, node: ast.stmt) -> None:
        match node:
            case ast.ClassDef() if any(get_last_name(base) in self.identifiers for base in node.bases):
                self.aliases.add(node.name)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute(), col_offset=0):
                if get_last_name(node.value) in self.identifiers:
                    self.aliases.add(name)

    def _iter_import_references(self, node: ImportNode, context: ReferenceContext) -> Iterator[Reference]:
        for alias in node.names:
            dotted = f"{getattr(node, 'module', None) or ''}.{alias.name}"
            if self.identifiers.isdisjoint(dotted.split(".")):
                continue
            if isinstance(node, ast.Import):
                target = self.index.locate_module(alias.name, self.path)
            else:
                target = self.index.resolve_import(self.path, node, alias)
            if alias.asname and alias.name in self.identifiers:
                self.aliases.add(alias.asname)
            if target:
                yield Reference(self.path, alias.lineno, alias.name, target, context, is_import=True)

    def _get_child_contexts(
        self, node: ast.AST, context: ReferenceContext
    ) -> list[tuple[ast.AST, ReferenceContext]]:
        """Return the children of `node`, each with the context in which it is evaluated."""
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, FunctionNode | ast.ClassDef | ast.Lambda):
            inner = self._enter_scope(node, context)
            body = set(node.body) if isinstance(node.body, list) else {node.body}
            return [
                (part, inner if part in body else replace(context, symbol=inner.symbol)) for part in parts
            ]
        if isinstance(node, _COMPREHENSIONS):
            context = replace(context, scope=context.scope.new_child(_collect_bindings(node)))
        elif isinstance(node, ast.Try | ast.With | ast.If | ast.IfExp) and _is_guard(node):
            context = replace(context, is_guarded=True)
        return [(part, context) for part in parts]

    def _enter_scope(
        self, node: FunctionNode | ast.ClassDef | ast.Lambda, context: ReferenceContext
    ) -> ReferenceContext:
        symbol, owner = context.symbol, context.owner
        if not context.in_function and not isinstance(node, ast.Lambda):
            symbol = node.name if symbol == MODULE_SYMBOL else f"{symbol}.{node.name}"
        names = _collect_bindings(node)
        if isinstance(node, ast.ClassDef):
            owner = None if context.in_function else SymbolTarget(self.path, symbol)
            return replace(context, scope=context.scope.new_child(names), symbol=symbol, owner=owner)
        scope = context.scope
        if owner and not context.in_function:
            scope = scope.parents  # A method does not see its class's names.
            first = next((arg.arg for arg in (*node.args.posonlyargs, *node.args.args)), None)
            if first in ("self", "cls") and "staticmethod" not in get_decorator_names(node):
                names[first] = replace(owner, is_instance=first == "self")
        return replace(context, scope=scope.new_child(names), symbol=symbol, in_function=True)

    def _resolve_expression(
        self, node: ast.expr, context: ReferenceContext, depth: int = 0
    ) -> SymbolTarget | None:
        match node:
            case _ if depth > _MAX_DEPTH:
                return None
            case ast.Name(id=name) if name in context.scope:
                return self._resolve_local(context.scope[name], context, depth + 1)
            case ast.Name(id=name):
                resolved = self.index.resolve_member(SymbolTarget(self.path), name)
                return None if resolved and not resolved.exists and hasattr(builtins, name) else resolved
            case ast.Attribute():
                owner = self._resolve_expression(node.value, context, depth + 1)
                return owner and self.index.resolve_member(owner, node.attr)
            case ast.Call(func=ast.Name(id="super")):
                bases = self.index.resolve_bases(context.owner) if context.owner else []
                return self.index.to_instance(bases[0]) if len(bases) == 1 else None
            case ast.Call():
                return self.index.to_instance(self._resolve_expression(node.func, context, depth + 1))
        return None

    def _resolve_local(self, binding: Binding, context: ReferenceContext, depth: int) -> SymbolTarget | None:
        if isinstance(binding, tuple):
            return self.index.resolve_import(self.path, *binding)
        if isinstance(binding, ast.arg):
            return self.index.to_instance(
                self.index.resolve_expression(self.path, binding.annotation) if binding.annotation else None
            )
        return self._resolve_expression(binding, context, depth) if isinstance(binding, ast.expr) else binding


def _collect_bindings(scope: ast.AST) -> dict[str, Binding]:
    """Return the names that `scope` binds. A name bound more than once maps to None, meaning unknown."""
    names: dict[str, Binding] = {}
    values: dict[ast.AST, ast.expr] = {}

    def bind_name(name: str, binding: Binding) -> None:
        names[name] = None if name in names else binding

    pending = list(ast.iter_child_nodes(scope))
    while pending:
        match node := pending.pop():
            case ast.Name():
                if not isinstance(node.ctx, ast.Load):
                    bind_name(node.id, values.get(node))
                continue
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                bind_name(node.name, None)
                continue
            case ast.arg():
                bind_name(node.arg, node)
            case ast.Assign(targets=[target], value=ast.Call() as value):
                values[target] = value
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    bind_name(get_alias_name(alias), (node, alias))
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                bind_name(name, None)
        pending += ast.iter_child_nodes(node)
    return names


def _is_guard(node: ast.Try | ast.With | ast.If | ast.IfExp) -> bool:
    if isinstance(node, ast.Try):
        heads, identifiers = [handler.type for handler in node.handlers if handler.type], _GUARD_EXCEPTIONS
    else:
        heads = [item.context_expr for item in node.items] if isinstance(node, ast.With) else [node.test]
        identifiers = _GUARD_NAMES
    parts = (part for head in heads for part in ast.walk(head) if isinstance(part, ast.Name | ast.Attribute))
    return any(get_last_name(part) in identifiers for part in parts)
