"""Find the project's functions, classes, constants and data files that some code reaches, and digest them.

The analysis reads source text, never values, so a digest is equal in every process and depends on no
environment variable.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from replaygate.inputs.code.normal_form import NormalForm, has_no_effect
from replaygate.inputs.code.scopes import (
    DEFINITIONS,
    FUNCTIONS,
    CodeIndex,
    Fragment,
    Scope,
    Symbol,
    split_attribute_chain,
)
from replaygate.model.digest import compute_digest, digest_bytes

CodeDigests = dict[str, str]
"""Digests by a label of the form `path:name`."""

_PASSIVE_BASES = {"ABC", "Generic", "Protocol", "object"}
"""Library classes that call no method of a subclass."""
_BUILT_IN_METHODS = {*dir(dict), *dir(list), *dir(str)}


def find_definitions(index: CodeIndex, reference: str) -> list[Fragment]:
    """Return the statements that bind `reference`, which has the form `module:qualified.name`."""
    module_name, _, path = reference.replace(".<locals>", "").partition(":")
    if (module := index.find_module(module_name)) is None:
        return []
    symbols, attributes = index.resolve_names(module, path.split("."))
    fragments = [binding for scope, name in symbols for binding in scope.bindings.get(name, ())]
    for attribute in attributes:
        members = [
            member
            for node, scope, _ in fragments
            if isinstance(node, DEFINITIONS)
            for member in scope.get_child(node).bindings.get(attribute, ())
        ]
        fragments = members or fragments
    return fragments


def list_changed_labels(before: CodeDigests, after: CodeDigests) -> list[str]:
    """Return the labels of the code that differs. Code that only moved to another module does not."""
    changed = [label for label in after if label in before and before[label] != after[label]]
    for own, other in ((after, before), (before, after)):
        changed += [label for label in own if label not in other and own[label] not in other.values()]
    return changed


class ReachableCode:
    """The transitive closure of `roots`. Without `has_bodies`, a root function contributes only its header.

    `name` is the name that the project gives to the roots. It selects among the calls of a factory.
    With `matches_methods`, an attribute of an unannotated parameter reaches each method of that name.
    """

    def __init__(
        self,
        index: CodeIndex,
        roots: Iterable[Fragment],
        name: str = "",
        *,
        has_bodies: bool = True,
        matches_methods: bool = False,
    ) -> None:
        self._matches_methods = matches_methods
        self._index, self._name = index, name
        self._forms: dict[Fragment, NormalForm] = {}
        self._labels: dict[Fragment, str] = {}
        self._queue: list[tuple[Fragment, bool]] = []
        self._visited: set[tuple[Symbol, bool]] = set()
        self._members: defaultdict[str, list[Fragment]] = defaultdict(list)
        """The class members that are reached once their attribute name is used."""
        self._attributes: set[str] = set()
        for root in roots:
            self._add_fragment(root, name, has_body=has_bodies)
            if has_bodies and isinstance(root.scope.node, ast.ClassDef):
                self._add_instance(root.scope)
        while self._queue:
            self._follow_references(*self._queue.pop())
            for attribute in [
                member_name for member_name in self._members if self._attributes & {member_name, "*"}
            ]:
                for member in self._members.pop(attribute):
                    self._add_fragment(member, attribute)

    def mentions_name(self, name: str) -> bool:
        """Return whether the code defines `name` or has it as a string."""
        return any(name in form.strings for form in self._forms.values())

    def compute_digests(self) -> CodeDigests:
        forms = self._forms.values()
        keywords = {keyword for form in forms for keyword in form.keywords}
        parts = defaultdict(list)
        for fragment in sorted(self._forms, key=lambda reached: getattr(reached.node, "lineno", 0)):
            parts[self._labels[fragment]].append(self._forms[fragment].compute_digest(keywords))
        digests = {label: compute_digest(values) for label, values in parts.items()}
        for text in sorted({text for form in forms for text in form.strings if "." in text}):
            for path in self._index.paths_by_name.get(text.lstrip("./"), ()):
                digests[path] = digest_bytes(self._index.build.read_file(path) or b"")
        return digests

    def _add_fragment(
        self, fragment: Fragment, name: str, *, has_body: bool = True, in_decorator: bool = False
    ) -> None:
        if fragment in self._forms:
            return
        node, scope, _ = fragment
        self._forms[fragment] = NormalForm(self._index, fragment, has_body=has_body)
        if isinstance(node, DEFINITIONS):
            name = node.name
        elif isinstance(scope.node, FUNCTIONS):
            name = ""  # a local's name is not significant
        self._labels[fragment] = f"{scope.path}:{scope.prefix}{name}".rstrip(".:")
        self._queue.append((fragment, in_decorator))
        if isinstance(node, ast.ClassDef):
            self._add_members(scope.get_child(node))

    def _follow_references(self, fragment: Fragment, in_decorator: bool) -> None:
        form = self._forms[fragment]
        self._attributes |= form.attributes
        if self._matches_methods:
            for attribute in sorted(_collect_parameter_attributes(fragment) - _BUILT_IN_METHODS):
                for node, scope, _ in self._index.iter_statements(f"def {attribute}"):
                    is_method = isinstance(node, FUNCTIONS) and isinstance(scope.node, ast.ClassDef)
                    if is_method and getattr(node, "name", None) == attribute:
                        self._add_instance(scope)
        if "getattr" in form.external_names:
            self._attributes |= form.strings | ({"*"} if _has_computed_attribute(fragment.node) else set())
        if "globals" in form.external_names:
            self._add_symbol(Symbol(fragment.scope.module, ""), in_decorator)
        if form.external_names & {"importlib.import_module", "__import__"}:
            for module in filter(None, map(self._index.find_module, sorted(form.strings))):
                self._add_symbol(Symbol(module, ""), in_decorator)
        for symbol, is_decorator in form.symbols.items():
            # In `@app.tool`, the object `app` registers the function and is no part of it.
            if not (is_decorator and _is_library_object(self._index, symbol)):
                self._add_symbol(symbol, in_decorator or is_decorator)

    def _add_symbol(self, symbol: Symbol, in_decorator: bool) -> None:
        """Add what gives `symbol` its value. A decorator does not reach the other entries of a registry."""
        if (symbol, in_decorator) in self._visited:
            return
        self._visited.add((symbol, in_decorator))
        scope, name = symbol
        if not name:
            for member in [*scope.bindings, *scope.imports]:
                for member_symbol in self._index.resolve_names(scope, [member]).symbols:
                    self._add_symbol(member_symbol, in_decorator)
            return
        for fragment in scope.bindings.get(name, ()):
            self._add_fragment(fragment, name, in_decorator=in_decorator)
        if in_decorator:
            return
        if scope.parent and isinstance(scope.parent.node, ast.ClassDef) and name in ("self", "cls"):
            self._add_instance(scope.parent)
            return
        if name in scope.parameters:
            self._add_call_sites(scope)
        for fragment in self._iter_writers(symbol):
            self._add_fragment(fragment, name)

    def _add_members(self, scope: Scope) -> None:
        """Add the members that run implicitly, and defer the others until their name is used."""
        assert isinstance(scope.node, ast.ClassDef)
        has_library_base = any(
            (names := split_attribute_chain(base))
            and names[-1] not in _PASSIVE_BASES
            and not self._index.resolve_names(scope, names).symbols
            for base in scope.node.bases
        )
        for name, fragments in scope.bindings.items():
            for fragment in fragments:
                if has_library_base or name.startswith("__") or isinstance(fragment.node, ast.AnnAssign):
                    self._add_fragment(fragment, name)
                else:
                    self._members[name].append(fragment)

    def _add_instance(self, scope: Scope) -> None:
        """Defer the members and instance attributes of the class of a root method, and of its relatives."""
        assert isinstance(scope.node, ast.ClassDef) and scope.parent
        if (Symbol(scope, ""), False) in self._visited:
            return
        self._visited.add((Symbol(scope, ""), False))
        for name, fragments in scope.bindings.items():
            self._members[name] += [] if name == "__init__" else fragments
        for fragment in scope.iter_statements():
            is_assignment = isinstance(fragment.node, ast.Assign | ast.AnnAssign)
            if is_assignment or fragment.scope.name == "__init__":
                for names in _iter_written_names(fragment.node):
                    if len(names) > 1 and names[:1] == fragment.scope.parameters[:1]:
                        self._members[names[1]].append(fragment)
            if fragment.scope.name == "__init__" and "super().__init__" in ast.unparse(fragment.node):
                self._add_fragment(fragment, "")
        for call in self._iter_calls(Symbol(scope.parent, scope.name)):
            for name, fragments in scope.bindings.items():
                if isinstance(fragments[0].node, ast.AnnAssign):  # a field of a dataclass
                    self._members[name].append(call)
        for relative in self._iter_relatives(scope):
            self._add_instance(relative)

    def _iter_relatives(self, scope: Scope) -> Iterator[Scope]:
        """Yield the project's direct base classes and subclasses of the class `scope`."""
        assert isinstance(scope.node, ast.ClassDef) and scope.parent
        for names in filter(None, map(split_attribute_chain, scope.node.bases)):
            for owner, name in self._index.resolve_names(scope.parent, names).symbols:
                for node, *_ in owner.bindings.get(name, ()):
                    if isinstance(node, ast.ClassDef):
                        yield owner.get_child(node)
        for node, owner, _ in self._index.list_mentions(scope.name):
            if isinstance(node, ast.ClassDef) and any(
                split_attribute_chain(base)[-1:] == [scope.name] for base in node.bases
            ):
                yield owner.get_child(node)

    def _add_call_sites(self, scope: Scope) -> None:
        """Add the calls that pass the arguments of the function `scope`, which a closure captures."""
        callee = scope.parent if scope.name == "__init__" else scope
        if callee is None or callee.parent is None:
            return
        if isinstance(scope.node, FUNCTIONS) and scope.parent:
            self._add_fragment(Fragment(scope.node.args, scope), "")
        calls = list(self._iter_calls(Symbol(callee.parent, callee.name)))
        named_calls = [call for call in calls if self._name in NormalForm(self._index, call).strings]
        for call in named_calls or calls:
            self._add_fragment(call, f"{callee.name}(...)", in_decorator=isinstance(call.node, DEFINITIONS))

    def _iter_calls(self, symbol: Symbol) -> Iterator[Fragment]:
        """Yield the arguments of each call of `symbol`, and each definition that it decorates."""
        for fragment in self._index.list_mentions(symbol.name):
            node, scope, conditions = fragment
            if isinstance(node, DEFINITIONS):
                if any(self._refers_to(decorator, scope, symbol) for decorator in node.decorator_list):
                    yield fragment
                continue
            for call in ast.walk(node):
                if isinstance(call, ast.Call) and self._refers_to(call.func, scope, symbol):
                    arguments = ast.Call(ast.Constant(symbol.name), call.args, call.keywords)
                    yield Fragment(ast.copy_location(arguments, call), scope, conditions)

    def _refers_to(self, node: ast.AST, scope: Scope, symbol: Symbol) -> bool:
        names = split_attribute_chain(node.func if isinstance(node, ast.Call) else node)
        if isinstance(symbol.scope.node, ast.ClassDef):
            return names[-1:] == [symbol.name]
        return bool(names) and symbol in self._index.resolve_names(scope, names).symbols

    def _iter_writers(self, symbol: Symbol) -> Iterator[Fragment]:
        """Yield the statements that modify `symbol` after its definition, such as those that fill a table."""
        is_global = symbol.scope.parent is None
        for fragment in self._index.list_mentions(symbol.name) if is_global else symbol.scope.statements:
            node, scope, _ = fragment
            if not any(
                symbol in self._index.resolve_names(scope, names).symbols
                for names in _iter_written_names(node)
            ):
                continue
            if scope.parent is None or scope is symbol.scope or symbol.name in scope.outer_names:
                yield fragment
                continue
            # A function writes it. That matters if the function is called during import.
            while scope.parent and scope.parent.parent:
                scope = scope.parent
            calls = self._iter_calls(Symbol(scope.module, scope.name))
            if import_time_calls := [call for call in calls if call.scope.parent is None]:
                yield from (fragment, *import_time_calls)


def _iter_written_names(node: ast.AST) -> Iterator[list[str]]:
    """Yield the attribute chains that the statement `node` assigns to, or calls a method of."""
    targets: list[ast.expr] = [*getattr(node, "targets", ()), *filter(None, [getattr(node, "target", None)])]
    calls = [node.value] if isinstance(node, ast.Expr) and not has_no_effect(node) else []
    for call in (*calls, *getattr(node, "decorator_list", ())):
        callee = call.func if isinstance(call, ast.Call) else call
        targets += [callee.value] if isinstance(callee, ast.Attribute) else []
    for target in targets:
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Tuple):
            targets += target.elts
        elif names := split_attribute_chain(target):
            yield names


def _collect_parameter_attributes(fragment: Fragment) -> set[str]:
    """Return the attributes that `fragment` reads from unannotated parameters other than `self` and `cls`."""
    nodes = [] if isinstance(fragment.node, ast.ClassDef) else list(ast.walk(fragment.node))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg) and node.annotation is None}
    parameters -= {"self", "cls"}
    chains = filter(None, map(split_attribute_chain, nodes))
    return {attribute for name, *attributes in chains if name in parameters for attribute in attributes}


def _has_computed_attribute(node: ast.AST) -> bool:
    return any(
        isinstance(call, ast.Call)
        and split_attribute_chain(call.func) == ["getattr"]
        and not any(isinstance(name, ast.Constant) for name in call.args[1:2])
        for call in ast.walk(node)
    )


def _is_library_object(index: CodeIndex, symbol: Symbol) -> bool:
    """Return whether `symbol` is bound to the result of calling a library's class or function."""
    values = (getattr(binding.node, "value", None) for binding in symbol.scope.bindings.get(symbol.name, ()))
    return any(
        isinstance(value, ast.Call)
        and (names := split_attribute_chain(value.func))
        and not index.resolve_names(symbol.scope, names).symbols
        for value in values
    )
