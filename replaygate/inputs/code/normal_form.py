"""Reduce a fragment to a form without layout, comments, docstrings, annotations and the names of locals."""

import ast
from typing import Any

from replaygate.inputs.code.scopes import (
    DEFINITIONS,
    FUNCTIONS,
    SCOPE_NODES,
    CodeIndex,
    Fragment,
    Scope,
    Symbol,
    split_attribute_chain,
)
from replaygate.model.digest import compute_digest

_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "returns", "type_params", "simple")
_NAMED_NODES = (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_OUTER_FIELDS = ("decorator_list", "bases", "keywords")
"""The fields of a definition that its enclosing scope evaluates."""


def has_no_effect(node: object) -> bool:
    """Return whether `node` is a docstring, `pass`, or a statement that only affects name resolution."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass | ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal)


class NormalForm:
    """The tokens of `fragment` and what it refers to. The members of a class are separate fragments."""

    def __init__(self, index: CodeIndex, fragment: Fragment, *, has_body: bool = True) -> None:
        self.symbols: dict[Symbol, bool] = {}
        """The symbols from outside the fragment, each with whether only decorators refer to it."""
        self.attributes: set[str] = set()
        self.keywords: set[str] = set()
        self.strings: set[str] = set()
        self.external_names: set[str] = set()
        self._index, self._root, self._has_body = index, fragment.node, has_body
        self._tokens: list[Any] = []
        self._local_indexes: dict[Symbol, int] = {}
        self._inner_scopes: set[Scope] = set()
        decorators = getattr(fragment.node, "decorator_list", ())
        self._decorator_callees = {
            decorator.func if isinstance(decorator, ast.Call) else decorator for decorator in decorators
        }
        self._visit_value([*fragment.conditions, fragment.node], fragment.scope)

    def compute_digest(self, keywords: set[str]) -> str:
        """Return the digest. A parameter's name counts only if it is in `keywords`."""
        named_parameters = [
            (name, index)
            for (scope, name), index in self._local_indexes.items()
            if name in keywords and name in scope.parameters
        ]
        return compute_digest([self._tokens, named_parameters])

    def _visit_value(self, value: Any, scope: Scope) -> None:
        if isinstance(value, list):
            items = [item for item in value if not has_no_effect(item)]
            self._tokens.append(len(items))
            for item in items:
                self._visit_value(item, scope)
        elif not isinstance(value, ast.AST):
            self._tokens.append(hex(value) if type(value) is int else ascii(value))
            if isinstance(value, str):
                self.strings.add(value)
        elif names := split_attribute_chain(value):
            self._visit_names(names, scope, is_decorator=value in self._decorator_callees)
        elif isinstance(value, ast.arg):
            self._visit_names([value.arg], scope)
            self._visit_annotation(value.annotation, scope)
        elif isinstance(value, ast.AnnAssign) and not isinstance(scope.node, ast.ClassDef):
            self._visit_value(ast.Assign([value.target], value.value or ast.Constant(None)), scope)
        else:
            self._visit_node(value, scope)

    def _visit_node(self, node: ast.AST, scope: Scope) -> None:
        self._tokens.append(type(node).__name__)
        inner_scope = scope.get_child(node) if isinstance(node, SCOPE_NODES) else scope
        if inner_scope is not scope:
            self._inner_scopes.add(inner_scope)
        if isinstance(node, ast.Attribute):
            self.attributes.add(node.attr)
        elif isinstance(node, ast.keyword) and node.arg:
            self.keywords.add(node.arg)
        for field, value in ast.iter_fields(node):
            is_root_body = field == "body" and node is self._root and isinstance(node, DEFINITIONS)
            if field in _IGNORED_FIELDS or (
                is_root_body and not (self._has_body and isinstance(node, FUNCTIONS))
            ):
                continue
            if field == "name" and value and isinstance(node, _NAMED_NODES) and node is not self._root:
                self._visit_names([value], scope)
            elif field == "decorator_list" and node is self._root:
                self._visit_value([item for item in value if not self._is_declaration(item, scope)], scope)
            elif isinstance(value, ast.arguments):
                self._visit_parameters(value, scope, inner_scope)
            else:
                self._visit_value(value, scope if field in _OUTER_FIELDS else inner_scope)

    def _visit_parameters(self, arguments: ast.arguments, scope: Scope, inner_scope: Scope) -> None:
        for field, value in ast.iter_fields(arguments):
            self._visit_value(value, scope if field.endswith("defaults") else inner_scope)

    def _is_declaration(self, decorator: ast.expr, scope: Scope) -> bool:
        """Return whether `decorator` is `replaygate.tool`, which does not change what the body does."""
        return self._has_body and is_tool_decorator(self._index, decorator, scope)

    def _visit_annotation(self, annotation: ast.expr | None, scope: Scope) -> None:
        """Add the classes that `annotation` names, since the function may call their methods."""
        for node in ast.walk(annotation) if annotation and self._has_body else ():
            is_quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
            names = ast.literal_eval(node).split(".") if is_quoted else split_attribute_chain(node)
            for symbol in self._index.resolve_names(scope, names).symbols if names else ():
                if any(
                    isinstance(binding.node, ast.ClassDef)
                    for binding in symbol.scope.bindings.get(symbol.name, ())
                ):
                    self.symbols[symbol] = False

    def _visit_names(self, names: list[str], scope: Scope, *, is_decorator: bool = False) -> None:
        symbols, attributes = self._index.resolve_names(scope, names)
        self.attributes.update(attributes if symbols else ())
        if not symbols:
            self.external_names.add(".".join(attributes))
        for symbol in symbols:
            is_local = symbol.scope.parent and not isinstance(symbol.scope.node, ast.ClassDef)
            self._tokens.append(
                self._local_indexes.setdefault(symbol, len(self._local_indexes)) if is_local else symbol.name
            )
            if symbol.scope not in self._inner_scopes:
                self.symbols[symbol] = self.symbols.get(symbol, True) and is_decorator
        self._tokens.append(attributes)


def is_tool_decorator(index: CodeIndex, node: ast.AST, scope: Scope) -> bool:
    """Return whether `node` is `replaygate.tool`, or a call of it."""
    while isinstance(node, ast.Call):
        node = node.func
    names = split_attribute_chain(node)
    return bool(names) and index.resolve_names(scope, names) == ([], ["replaygate", "tool"])
