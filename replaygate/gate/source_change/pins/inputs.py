"""Generate calls of a function from user input, replayed calls or its signature."""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from inspect import Parameter

from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.index import SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import FunctionNode, get_decorator_names, parse_source
from replaygate.gate.source_change.analysis.signatures import resolve_callee

MAX_INPUTS = 8
# Typical, boundary and empty values. No value is a path or a command that could cause damage.
_SAMPLE_VALUES = {
    "bool": ("True", "False", "False"),
    "int": ("3", "-1", "0"),
    "float": ("2.5", "-1.0", "0.0"),
    "str": ("'Sample text'", "'é'", "''"),
    "bytes": ("b'sample'", "b'\\xff'", "b''"),
    "dict": ("{'a': 1, 'b': 2}", "{'a': 0}", "{}"),
    "list": ("[3, 1, 2]", "[0]", "[]"),
    "words": ("['b', 'a']", "['']", "[]"),
}
_TYPE_HINT_PATTERNS = {
    "dict": r"^(dict|mapping|\{)",
    "words": r"^(list|sequence|iterable|collection|tuple|set)\[str",
    "list": r"^(list|sequence|iterable|collection|tuple|set|\[|\()",
    "bool": r"^(bool|true|false)",
    "int": r"^(int|-?\d+$)",
    "float": r"^(float|-?\d+\.)",
    "bytes": r"^(bytes|b')",
    "str": r"^(str|')",
}


class CallGenerator:
    """Formats calls of one symbol as Python expressions."""

    def __init__(self, index: SymbolIndex, target: SymbolTarget, instance: str | None) -> None:
        self._module = index.get_module(target.path)
        self.node = index.get_node(target)
        owner, _, name = target.name.rpartition(".")
        on_instance = bool(owner) and not get_decorator_names(self.node or ast.Pass()) & {
            "staticmethod",
            "classmethod",
        }
        resolved = resolve_callee(index, SymbolTarget(target.path, target.name, is_instance=on_instance))
        self._parameters = list(resolved.signature.parameters.values()) if resolved else []
        self._callable = owner if name == "__init__" else target.name
        if on_instance and name != "__init__":
            constructor = CallGenerator(index, SymbolTarget(target.path, owner), None)
            receiver = (
                constructor.generate_calls()[0] if instance is None else constructor.parse_input(instance)
            )
            self._callable = f"{receiver}.{name}"

    def _format_call(self, arguments: str) -> str:
        is_value = not isinstance(self.node, FunctionNode | ast.ClassDef) and not arguments
        if is_value or get_decorator_names(self.node or ast.Pass()) & {"property", "cached_property"}:
            return self._callable
        return f"{self._callable}({arguments})"

    def parse_input(self, arguments: str) -> str:
        """Return the call expression for the user's `arguments`, or raise `UsageError` if invalid."""
        advice = "write the arguments as in a Python call, such as --input '\"abc\", limit=3'"
        try:
            names = list(ast.walk(parse_source(f"print({arguments})")))
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"the input `{arguments}` is not Python ({error.args[0]}); {advice}") from None
        known = {*self._module.symbols, *dir(builtins), *(n.arg for n in names if isinstance(n, ast.arg))}
        known |= {n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        if unknown := [n.id for n in names if isinstance(n, ast.Name) and n.id not in known]:
            raise UsageError(f"the input names `{unknown[0]}`, which {self._module.path} lacks; {advice}")
        return self._format_call(arguments)

    def select_observed_calls(self, calls: list[Mapping[str, str]]) -> list[str]:
        """Return up to four of `calls` whose arguments are all literals, shortest first.

        Each item of `calls` maps parameter names to the `repr` of their values.
        """
        expressions = set()
        for values in calls:
            bindings = [(p, values[p.name]) for p in self._parameters if p.name in values]
            if all(_is_literal(text) for _, text in bindings):
                expressions.add(self._format_call(self._format_arguments(bindings)))
        ranked = sorted(expressions, key=lambda call: (len(call), call))
        return list(dict.fromkeys(ranked[i * (len(ranked) - 1) // 3] for i in range(4))) if ranked else []

    def generate_calls(self) -> list[str]:
        named_parameters = [p for p in self._parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [p for p in named_parameters if p.default is p.empty]
        typical = {p.name: self._get_sample_values(p)[0] for p in required}
        rows = [
            typical,
            *({p.name: self._get_sample_values(p)[column] for p in named_parameters} for column in (1, 2)),
        ]
        rows += [{**typical, parameter.name: "None"} for parameter in required[:1]]
        rows += [{**typical, name: value} for name, value in self._iter_boundary_values()]
        calls = (
            self._format_call(
                self._format_arguments([(p, row[p.name]) for p in named_parameters if p.name in row])
            )
            for row in rows
        )
        return list(dict.fromkeys(calls))[:MAX_INPUTS]

    def _format_arguments(self, bindings: list[tuple[Parameter, str]]) -> str:
        starred = any(parameter.kind == parameter.VAR_POSITIONAL for parameter, _ in bindings)

        def format_argument(p: Parameter, value: str) -> str:
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                return ("*" if p.kind == p.VAR_POSITIONAL else "**") + value
            # Pass by position where possible, so that renaming a parameter fails no pin.
            by_name = p.kind == p.KEYWORD_ONLY or (p.default is not p.empty and not starred)
            return f"{p.name}={value}" if by_name and p.kind != p.POSITIONAL_ONLY else value

        return ", ".join(format_argument(*item) for item in bindings)

    def _get_sample_values(self, parameter: Parameter) -> tuple[str, str, str]:
        hints = [
            re.sub(r"^(\w+\.|optional\[)+", "", str(h).lower())
            for h in (parameter.annotation, parameter.default)
        ]
        for hint in hints:
            if kind := next(
                (kind for kind, pattern in _TYPE_HINT_PATTERNS.items() if re.search(pattern, hint)), None
            ):
                return _SAMPLE_VALUES[kind]
        if parameter.default is not parameter.empty:
            return (parameter.default,) * 3
        body, name = ast.unparse(self.node or ast.Pass()), parameter.name
        uses = {
            "dict": rf"\b{name}(\['|\.(get|items|keys|values)\()",
            "list": rf"( in |sum\(|sorted\(){name}\b(?!\.)",
            "int": rf"\b{name} ([-*/%<>]|[+=!]=? \d)|([-*/<>]=?|\d \+) {name}\b(?![.\[])",
        }
        return _SAMPLE_VALUES[
            next((kind for kind, pattern in uses.items() if re.search(pattern, body)), "str")
        ]

    def _iter_boundary_values(self) -> Iterator[tuple[str, str]]:
        """Yield the constants that the body compares a parameter with, which are its branch boundaries."""
        for node in ast.walk(self.node or ast.Pass()):
            match node:
                case ast.Compare(left=ast.Name(id=name), ops=[op], comparators=[ast.Constant(value=value)]):
                    yield name, repr(value)
                    if type(value) in (int, float) and isinstance(value, int | float):
                        yield name, repr(value + (1 if isinstance(op, ast.Gt | ast.LtE) else -1))


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except SyntaxError, ValueError:
        return False
    return "..." not in text
