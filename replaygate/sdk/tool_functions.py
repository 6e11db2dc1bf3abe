"""Implement `tools.<name>.function`: register an undecorated function as a tool.

A framework's decorator retains the function that it receives, so replacing the module attribute would be too
late. Instead, the module is compiled with an additional, innermost decorator.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from replaygate.sdk.import_hooks import rewrite_on_import
from replaygate.sdk.tools import declared_tools, tool

_HOOK = "__replaygate_tool__"
_VARIABLE = "REPLAYGATE_TOOL_FUNCTIONS"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class ToolFunctions:
    """Registers tools from names keyed by `module:function`. Install it before those modules are imported."""

    def __init__(
        self,
        names: dict[str, str],
        warn: Callable[[str], None] | None = None,
        monitored: Collection[str] = (),
        inferred: Collection[str] = (),
    ) -> None:
        """If `warn` is given, report invalid references to it instead of failing an import.

        `monitored` lists the references in `names` that the build itself does not declare. Those in
        `inferred` are tools only while the agent has no other declaration of their name.
        """
        self._inferred = inferred
        self._warn = warn
        self._monitored = {reference.replace(".<locals>", "") for reference in monitored}
        self._modules: dict[str, dict[str, str]] = {}
        self._bound: set[str] = set()
        self._errors: dict[str, str] = {}
        for reference, name in names.items():
            module, _, path = reference.partition(":")
            self._modules.setdefault(module, {})[path.replace(".<locals>", "")] = name

    def install_hooks(self) -> None:
        for module in self._modules:
            rewrite_on_import(
                module,
                functools.partial(self._insert_decorators, module),
                after_import=functools.partial(self._patch_remaining_attributes, module),
            )

    def find_error(self, reference: str) -> str | None:
        """Return why `reference` names no function, or None. Import its module if the agent has not."""
        module = reference.partition(":")[0]
        try:
            importlib.import_module(module)
        except ImportError as error:
            return str(error)
        reference = reference.replace(".<locals>", "")
        return None if reference in self._bound else self._errors.get(reference, "it was not loaded")

    def _insert_decorators(self, module_name: str, tree: ast.Module, module: ModuleType) -> None:
        names = self._modules[module_name]
        for path, node in iter_bindings(tree, ""):
            if path not in names:
                continue
            hook = ast.Call(ast.Name(_HOOK, ast.Load()), [ast.Constant(path)], [])
            if isinstance(node, _DEFINITIONS):
                node.decorator_list.append(hook)
            else:
                node.value = ast.Call(hook, [node.value], [])
            ast.fix_missing_locations(node)
            self._bound.add(f"{module_name}:{path}")
        setattr(module, _HOOK, lambda path: functools.partial(self._wrap_as_tool, module_name, path))

    def _patch_remaining_attributes(self, module_name: str, module: ModuleType) -> None:
        """Replace module attributes: the only option if the module has no source or is already imported."""
        for path, name in self._modules[module_name].items():
            if (reference := f"{module_name}:{path}") in self._bound:
                continue
            *owners, attribute = path.split(".")
            owner: Any = module
            for owner_name in owners:
                owner = getattr(owner, owner_name, None)
            function = getattr(owner, attribute, None)
            if not inspect.isroutine(function):
                self._errors[reference] = f"{module_name} defines no function {path}"
            elif _HOOK in vars(module):
                # Callers that import it from its defining module would get the unwrapped function.
                definition = f"{function.__module__}:{function.__qualname__}"
                self._errors[reference] = f"it is defined elsewhere; name it as {definition}"
            else:
                stored = inspect.getattr_static(owner, attribute)
                if isinstance(stored, (staticmethod, classmethod)):
                    setattr(owner, attribute, type(stored)(tool(stored.__func__, name=name)))
                else:
                    setattr(owner, attribute, tool(function, name=name))
                self._bound.add(reference)
            if self._warn:
                fallback = "it was imported before the recorder was made, so some calls may be missed"
                self._warn(f"the tool {name} names {reference}, but {self._errors.get(reference, fallback)}")

    def _wrap_as_tool(self, module_name: str, path: str, function: Any) -> Any:
        name, is_monitored = self._modules[module_name][path], f"{module_name}:{path}" in self._monitored
        if inspect.isroutine(function) or isinstance(function, functools.partial):
            existing_spec = declared_tools.get(name)
            wrapper = tool(function, name=name)
            if is_monitored and declared_tools[name] is not existing_spec:
                declared_tools[name].is_monitored = True
                if existing_spec and not existing_spec.is_monitored:
                    declared_tools[name] = existing_spec  # keep reporting the build's own declaration
            if f"{module_name}:{path}" in self._inferred and wrapper is not function:
                return _defer_to_declaration(name, function, wrapper)
            return wrapper
        if is_monitored:
            return function
        message = f"the tool {name} names a {type(function).__name__}; name the function that it calls"
        if self._warn is None:
            raise TypeError(message)
        self._warn(message)
        return function


def _defer_to_declaration(name: str, function: Any, wrapper: Any) -> Any:
    """Return a function that calls the tool `wrapper`, or `function` once the agent declares `name`."""

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return (wrapper if declared_tools[name].is_monitored else function)(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call_sync(*args, **kwargs)

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)


def iter_bindings(node: ast.AST, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each `def` and each assignment to a single name, with its dotted path."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (*_DEFINITIONS, ast.ClassDef)):
            if not isinstance(child, ast.ClassDef):
                yield prefix + child.name, child
            yield from iter_bindings(child, f"{prefix}{child.name}.")
        elif isinstance(child, (ast.Assign, ast.AnnAssign)):
            targets = child.targets if isinstance(child, ast.Assign) else [child.target]
            if child.value and not isinstance(child.value, ast.Constant):
                yield from ((prefix + target.id, child) for target in targets if isinstance(target, ast.Name))
        elif not isinstance(child, ast.expr):
            yield from iter_bindings(child, prefix)


def install_parent_hooks() -> None:
    ToolFunctions(json.loads(os.environ.get(_VARIABLE, "{}"))).install_hooks()


@contextmanager
def register_tool_functions(
    build_functions: dict[str, str],
    baseline_functions: dict[str, str],
    monitored: dict[str, str],
    inferred: dict[str, str],
) -> Iterator[None]:
    """Register tool functions while the agent is loaded in the `with` block, then validate them.

    Names in `baseline_functions` take precedence. `monitored` contains the functions that the gate treats as
    tools although no configuration gives their `function`, and `inferred` those that `record` treats so.
    """
    names = inferred | monitored | build_functions | baseline_functions
    functions = ToolFunctions(
        names, monitored=names.keys() - build_functions.keys() - baseline_functions.keys(), inferred=inferred
    )
    functions.install_hooks()
    os.environ[_VARIABLE] = json.dumps(names)
    yield
    for reference, name in build_functions.items():
        if message := functions.find_error(reference):
            raise LookupError(f"tools.{name}.function names {reference}, but {message}")
    for reference, name in baseline_functions.items():
        # If renamed and no longer declared, the function would really run, unobserved by any trial.
        if (message := functions.find_error(reference)) and name not in (
            *build_functions.values(),
            *declared_tools,
        ):
            raise LookupError(
                f"the baseline's tools.{name}.function names {reference}, but {message}. Set its new "
                f"location there, or if no code runs the tool any more, run "
                f"`replaygate bless tool:{name} --reason TEXT`"
            )
