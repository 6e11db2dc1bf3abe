"""Find the project's callable that a name in a case may refer to."""

import ast
from collections.abc import Iterator

from replaygate.inputs.builds.build import Build
from replaygate.inputs.code.scopes import FUNCTIONS, CodeIndex, Scope, split_attribute_chain


def find_callable_path(build: Build, name: str) -> str | None:
    """Return a file that defines `name` as a function, a callable global or a key of a dispatch dict.

    A function's name may be qualified by its class and module. The entry point is no tool, and never matches.
    """
    dotted_name = name.replace(":", ".")
    if f".{build.config.agent.entrypoint}".replace(":", ".").endswith(f".{dotted_name}"):
        return None
    index = CodeIndex(build)
    for node, scope, _ in index.iter_statements(dotted_name.rpartition(".")[2]):
        if isinstance(node, FUNCTIONS):
            module_name = scope.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            is_match = f".{module_name}.{scope.prefix}{node.name}".endswith(f".{dotted_name}")
        else:
            is_match = (scope.parent is None and _assigns_callable(node, name)) or any(
                _is_function(index, value, scope) for value in _iter_dict_values(node, name)
            )
        if is_match:
            return scope.path
    return None


def _assigns_callable(node: ast.AST, name: str) -> bool:
    return (
        isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Lambda | ast.Call | ast.Name | ast.Attribute)
        and any(isinstance(target, ast.Name) and target.id == name for target in node.targets)
    )


def _iter_dict_values(statement: ast.AST, key: str) -> Iterator[ast.expr]:
    """Yield the values that `statement` stores under `key`, by a literal, `dict()` or item assignment."""
    for node in () if isinstance(statement, ast.ClassDef) else ast.walk(statement):
        match node:
            case ast.Dict(keys, values):
                for literal, value in zip(keys, values, strict=True):
                    if isinstance(literal, ast.Constant) and literal.value == key:
                        yield value
            case ast.Call(ast.Name("dict"), _, keywords):
                yield from (keyword.value for keyword in keywords if keyword.arg == key)
            case ast.Assign([ast.Subscript(_, ast.Constant(subscript))], value) if subscript == key:
                yield value


def _is_function(index: CodeIndex, value: ast.expr, scope: Scope) -> bool:
    """Return whether `value` is a lambda, a function or method of the project, or a partial."""
    if isinstance(value, ast.Call):
        return split_attribute_chain(value.func)[-1:] == ["partial"]
    if isinstance(value, ast.Attribute):
        return any(
            isinstance(node, FUNCTIONS) and node.name == value.attr
            for node, *_ in index.iter_statements(value.attr)
        )
    if isinstance(value, ast.Name):
        return any(
            isinstance(node, FUNCTIONS) or isinstance(getattr(node, "value", None), ast.Lambda)
            for owner, name in index.resolve_names(scope, [value.id]).symbols
            for node, *_ in owner.bindings.get(name, ())
        )
    return isinstance(value, ast.Lambda)
