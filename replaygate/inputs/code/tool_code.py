"""Find the declaration and the code of a tool in a build's source."""

import ast
from collections.abc import Iterator
from fnmatch import fnmatchcase

from replaygate.inputs.code.normal_form import is_tool_decorator
from replaygate.inputs.code.reachability import CodeDigests, ReachableCode, find_definitions
from replaygate.inputs.code.scopes import DEFINITIONS, FUNCTIONS, CodeIndex, Fragment, split_attribute_chain
from replaygate.model.digest import compute_digest


class ToolCode:
    """The source of the tool `name`. `reference` is its `module:function`, if a worker reported one."""

    def __init__(self, index: CodeIndex, name: str, reference: str | None = None) -> None:
        self._index, self._name = index, name
        config = index.build.config.tools.get(name)
        references = filter(None, [config.function if config else None, reference])
        self._functions = [definition for text in references for definition in find_definitions(index, text)]
        self._is_configured = bool(config and config.function)
        self._calls: list[Fragment] = []
        """The calls of `replaygate.tool` that declare it and are no decorators."""
        self._unnamed_calls: list[Fragment] = []
        """The calls of `replaygate.tool` whose tool name is computed."""
        self._effects: list[ast.expr | None] = []
        for fragment in index.iter_statements("tool"):
            self._add_declarations(fragment)

    def compute_code_digests(self) -> CodeDigests:
        """Return the digests of the code that a call of the tool reaches. Empty if it has no source."""
        roots = [*self._functions]
        for call, scope, conditions in self._calls:
            assert isinstance(call, ast.Call)
            roots += [Fragment(argument, scope, conditions) for argument in call.args]
        code = ReachableCode(self._index, roots or self._list_functions(), self._name, matches_methods=True)
        return code.compute_digests()

    def compute_declaration_digest(self) -> str:
        """Return a digest of all that decides how replay treats the tool: rules, decorators and defaults."""
        rules = {key: rule for key, rule in self._index.build.config.tools.items() if self._matches_name(key)}
        headers = ReachableCode(self._index, self._list_functions(), self._name, has_bodies=False)
        declarations = [headers.compute_digests()]
        for call in (*self._calls, *self._unnamed_calls):
            code = ReachableCode(self._index, [call], self._name)
            if call in self._calls or code.mentions_name(self._name):
                declarations.append(code.compute_digests())
        return compute_digest(
            [rules, sorted(value for declaration in declarations for value in declaration.values())]
        )

    def compute_unserved_digest(self) -> str:
        """Return a digest of the code that may really run in replay. That is none for a served tool."""
        config_effect = self._index.build.config.build_tool_rules().resolve_rule(self._name, "read").effect
        is_served = (
            (self._effects or self._is_configured)
            and config_effect != "none"
            and all(
                effect is None or (isinstance(effect, ast.Constant) and effect.value != "none")
                for effect in self._effects
            )
        )
        code = ReachableCode(self._index, [] if is_served else self._list_functions(), self._name)
        return compute_digest(sorted(code.compute_digests().values()))

    def _matches_name(self, pattern: str) -> bool:
        return pattern == self._name or fnmatchcase(self._name, pattern)

    def _list_functions(self) -> list[Fragment]:
        """Return the tool's functions or, if it has no declaration, those that have its name."""
        return self._functions or [
            fragment
            for fragment in self._index.iter_statements(self._name)
            if isinstance(node := fragment.node, FUNCTIONS)
            and (
                node.name == self._name
                or any(repr(self._name) in ast.unparse(decorator) for decorator in node.decorator_list)
            )
        ]

    def _add_declarations(self, fragment: Fragment) -> None:
        node, scope, conditions = fragment
        is_definition = isinstance(node, DEFINITIONS)
        for call in node.decorator_list if isinstance(node, DEFINITIONS) else _iter_outer_calls(node):
            if not is_tool_decorator(self._index, call, scope):
                continue
            keywords = {
                keyword.arg: keyword.value
                for part in (call, getattr(call, "func", None))
                for keyword in getattr(part, "keywords", ())
            }
            name = self._find_declared_name(fragment, call, keywords.get("name"))
            if name == self._name:
                self._effects.append(keywords.get("effect") or keywords.get(None))
                if is_definition:
                    self._functions.append(fragment)
                else:
                    self._calls.append(Fragment(call, scope, conditions))
            elif name is None:
                self._unnamed_calls.append(fragment if is_definition else Fragment(call, scope, conditions))

    def _find_declared_name(self, fragment: Fragment, call: ast.AST, name: ast.expr | None) -> object:
        if name is not None:
            return name.value if isinstance(name, ast.Constant) else None
        if isinstance(fragment.node, DEFINITIONS):
            return fragment.node.name
        if not (isinstance(call, ast.Call) and call.args and (names := split_attribute_chain(call.args[0]))):
            return None
        symbols, attributes = self._index.resolve_names(fragment.scope, names)
        if attributes:
            return attributes[-1]
        definitions = (binding.node for scope, key in symbols for binding in scope.bindings.get(key, ()))
        return next(
            (definition.name for definition in definitions if isinstance(definition, FUNCTIONS)), None
        )


def _iter_outer_calls(node: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls in `node`, except those whose result is called at once."""
    calls = [descendant for descendant in ast.walk(node) if isinstance(descendant, ast.Call)]
    callees = {call.func for call in calls}
    return (call for call in calls if call not in callees)
