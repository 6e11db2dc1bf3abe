"""Extract the signature of a callable, and check whether a call binds to it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

from replaygate.gate.source_change.analysis.index import SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import FunctionNode, get_decorator_names, get_last_name

# Any other decorator may change the function's signature.
_SIGNATURE_PRESERVING_DECORATORS = {
    *("staticmethod", "classmethod", "abstractmethod", "override", "final", "tool", "dataclass"),
    *("cache", "lru_cache", "contextmanager", "asynccontextmanager", "total_ordering"),
}
_POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Callee:
    symbol: str
    signature: Signature
    is_certain: bool
    is_async: bool = False

    def find_binding_error(self, call: ast.Call) -> str | None:
        """Return the `TypeError` message from binding `call` to the signature, or None if it binds."""
        arguments = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
        keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
        try:
            self.signature.bind_partial(*arguments, **keywords)
            if not has_unpacking(call):
                self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            return str(error)
        return None

    @property
    def positional(self) -> list[str]:
        return [
            name
            for name, parameter in self.signature.parameters.items()
            if parameter.kind in _POSITIONAL_KINDS
        ]


def has_unpacking(call: ast.Call) -> bool:
    return any(isinstance(a, ast.Starred) for a in call.args) or any(not k.arg for k in call.keywords)


def resolve_callee(index: SymbolIndex, target: SymbolTarget) -> Callee | None:
    """Return the callable that a call of `target` runs, without its implicit `self` or `cls` parameter."""
    node = index.get_node(target)
    if isinstance(node, ast.ClassDef):
        return None if target.is_instance else _resolve_constructor(index, target, node)
    if not isinstance(node, FunctionNode):
        return None
    decorator_names = get_decorator_names(node)
    parameter_list = list(iter_parameters(node))
    is_bound = "classmethod" in decorator_names or (
        target.is_instance and "staticmethod" not in decorator_names
    )
    if is_bound and parameter_list and parameter_list[0].kind in _POSITIONAL_KINDS:
        del parameter_list[0]
    is_certain = target.is_certain and decorator_names <= _SIGNATURE_PRESERVING_DECORATORS
    return Callee(
        target.symbol, _build_signature(parameter_list), is_certain, isinstance(node, ast.AsyncFunctionDef)
    )


def iter_parameters(node: FunctionNode) -> Iterator[Parameter]:
    """Yield the parameters of `node`, with defaults and annotations as source text."""

    def build_parameter(arg: ast.arg, kind: int, default: ast.expr | None = None) -> Parameter:
        parts = {"default": default, "annotation": arg.annotation}
        texts = {key: ast.unparse(value) for key, value in parts.items() if value}
        return Parameter(arg.arg, kind, **texts)  # type: ignore[arg-type]

    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [None] * (len(positional) - len(spec.defaults)) + [*spec.defaults]
    for arg, default in zip(positional, defaults, strict=True):
        yield build_parameter(arg, _POSITIONAL_KINDS[arg not in spec.posonlyargs], default)
    if spec.vararg:
        yield build_parameter(spec.vararg, Parameter.VAR_POSITIONAL)
    for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        yield build_parameter(arg, Parameter.KEYWORD_ONLY, default)
    if spec.kwarg:
        yield build_parameter(spec.kwarg, Parameter.VAR_KEYWORD)


def _build_signature(parameter_list: list[Parameter]) -> Signature:
    return Signature(parameter_list, __validate_parameters__=False)


def _resolve_constructor(index: SymbolIndex, target: SymbolTarget, node: ast.ClassDef) -> Callee | None:
    is_certain = (
        target.is_certain
        and get_decorator_names(node) <= _SIGNATURE_PRESERVING_DECORATORS
        and not node.keywords
    )
    bases = [get_last_name(base) for base in node.bases]
    has_generated_init = "dataclass" in get_decorator_names(node) or bases == ["NamedTuple"]
    if has_generated_init and f"{target.name}.__init__" not in index.get_module(target.path).symbols:
        if bases not in ([], ["NamedTuple"]):
            return None
        return Callee(target.symbol, _build_signature(list(_iter_field_parameters(node))), is_certain)
    init = index.resolve_member(replace(target, is_instance=True), "__init__")
    initializer = resolve_callee(index, init) if init and init.exists else None
    return initializer and replace(initializer, is_certain=initializer.is_certain and is_certain)


def _iter_field_parameters(node: ast.ClassDef) -> Iterator[Parameter]:
    for item in node.body:
        if not isinstance(item, ast.AnnAssign) or get_last_name(item.annotation) in ("ClassVar", "KW_ONLY"):
            continue
        default = {"default": ast.unparse(item.value)} if item.value else {}
        yield Parameter(ast.unparse(item.target), Parameter.POSITIONAL_OR_KEYWORD, **default)


def describe_incompatibility(old: Callee, new: Callee) -> str | None:
    """Return why a call that binds to `old` could fail or change meaning with `new`, or None."""
    before, after = old.signature.parameters, new.signature.parameters
    if old.is_async != new.is_async:
        return "it is now async" if new.is_async else "it is no longer async"
    for name, old_parameter in before.items():
        if old_parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            if all(new_parameter.kind != old_parameter.kind for new_parameter in after.values()):
                return f"it no longer takes `{old_parameter.replace(annotation=Parameter.empty)}`"
        elif name not in after:
            return f"its parameter `{name}` is gone"
        elif name in old.positional and new.positional[old.positional.index(name) :][:1] != [name]:
            return f"its parameter `{name}` moved"
        elif old_parameter.default not in (Parameter.empty, after[name].default):
            return f"`{name}` no longer defaults to {old_parameter.default}"
    named_kinds = (*_POSITIONAL_KINDS, Parameter.KEYWORD_ONLY)
    added = [
        n
        for n, new_parameter in after.items()
        if n not in before
        and new_parameter.kind in named_kinds
        and new_parameter.default is new_parameter.empty
    ]
    return f"it now requires `{added[0]}`" if added else None
