"""Find the module-level variables that a tool reads and that the agent sets at run time."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from replaygate.sdk.state.access import MUTATING_METHODS, Reference, StateAccess
from replaygate.sdk.state.code_uses import Use, list_uses, parse_file
from replaygate.sdk.state.objects import KeyPath, is_project_module, list_project_files
from replaygate.sdk.values import ABSENT, SCALARS

_MAX_FUNCTION_COUNT = 200


@lru_cache(maxsize=1024)
def find_module_variables(tool: FunctionType) -> dict[FunctionType, set[KeyPath]]:
    """Return the variables that `tool` and its helpers use, by function, as `(name,)` or `(module, name)`."""
    variables: dict[FunctionType, set[KeyPath]] = {}
    functions = [tool]
    for function in functions:
        code = function.__code__
        local_names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        uses = list_uses(code) or []
        # A variable that its reader tests and assigns is lazily initialized, and outlives a trial.
        local_names |= {
            use.path[0]
            for use in uses
            if use.kind == "assign" and len(use.path) == 1 and Use(use.path, "test") in uses
        }
        for use in uses:
            for path in (use.path, *(argument for _, argument in use.arguments)):
                value: Any = ABSENT if path[0] in local_names else function.__globals__.get(path[0], ABSENT)
                is_qualified = issubclass(type(value), ModuleType) and len(path) > 1
                if is_qualified:
                    value = vars(value).get(path[1], ABSENT) if is_project_module(value.__name__) else ABSENT
                names = path[: 2 if is_qualified else 1]
                if type(value) is FunctionType:
                    helper = inspect.unwrap(value)
                    is_new = helper not in functions and len(functions) < _MAX_FUNCTION_COUNT
                    if is_new and type(helper) is FunctionType and is_project_module(helper.__module__):
                        functions.append(helper)
                elif type(value) is ContextVar or (value is not ABSENT and _is_written(names[-1])):
                    variables.setdefault(function, set()).add(names)
    return variables


def read_module_variables(tool: FunctionType, parameters: dict[str, Any]) -> dict[KeyPath, Any]:
    """Return the current values that `tool` reads from module variables. `parameters` resolve subscripts."""
    values: dict[KeyPath, Any] = {}
    for function, paths in find_module_variables(tool).items():
        roots: dict[str, Any] = {}
        for name, *attributes in sorted(paths):
            value = function.__globals__.get(name, ABSENT)
            if attributes:
                namespace = roots.setdefault(name, SimpleNamespace())
                setattr(namespace, attributes[0], vars(value).get(attributes[0], ABSENT))
            else:
                roots[name] = value
        scalars = {name: value for name, value in parameters.items() if type(value) in SCALARS}
        bindings = (scalars if function is tool else {}) | roots
        access = StateAccess()
        access.follow_function(
            function, {name: Reference((name,), value) for name, value in bindings.items()}
        )
        values |= {
            path: value for path, value in (access.summaries | access.reads).items() if path[0] in roots
        }
    return values


def _is_written(name: str) -> bool:
    return any(name in _collect_written_names(filename) for filename in list_project_files())


@lru_cache(maxsize=4096)
def _collect_written_names(filename: str) -> set[str]:
    """Return the non-local names that the functions of `filename`, other than tools, rebind or mutate."""
    names: set[str] = set()
    for function in ast.walk(parse_file(filename) or ast.Pass()):
        if isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)) and not any(
            "tool" in ast.unparse(decorator) for decorator in function.decorator_list
        ):
            names.update(_iter_written_names(list(ast.walk(function))))
    return names


def _iter_written_names(nodes: list[Any]) -> Iterator[str]:
    global_names = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    yield from global_names
    targets = [node for node in nodes if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))]
    local_names = {node.id for node in targets if isinstance(node, ast.Name)}
    local_names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    targets += [node.value for node in nodes if getattr(node, "attr", None) in MUTATING_METHODS]
    for target in targets:
        node, attributes = target, []
        while isinstance(node, (ast.Attribute, ast.Subscript)):
            attributes += [node.attr] if isinstance(node, ast.Attribute) else []
            node = node.value
        if isinstance(node, ast.Name) and node.id not in local_names:
            yield from (node.id, *attributes[-1:])  # `node.id` may be a module
