"""Parse a Python file into its symbols: the names bound at module and class level."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import cached_property

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
DefinitionNode = FunctionNode | ast.ClassDef
ImportNode = ast.Import | ast.ImportFrom
MODULE_SYMBOL = "<module>"
BLOCK_FIELDS = ("body", "handlers", "cases", "orelse", "finalbody")

_WORD = re.compile(r"\w+")
_TEST_PATH = re.compile(
    r"(^|/)(tests?/|__tests__/|(test_[^/]*|[^/]*_test|tests?|conftest)\.py$)|\.(test|spec)\.\w+$|_test\.go$"
)


def is_test_path(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def parse_source(source: bytes | str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def get_last_name(node: ast.expr) -> str:
    """Return the last identifier of `node`: `tool` for `tool`, `a.tool`, `a.tool(...)` and `tool[...]`."""
    match node:
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return get_last_name(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def get_decorator_names(node: ast.AST) -> set[str]:
    return {get_last_name(decorator) for decorator in getattr(node, "decorator_list", ())}


def is_tool(node: ast.AST) -> bool:
    return bool(get_decorator_names(node) & {"tool", "function_tool", "tool_plain", "beta_tool"})


def iter_block_children(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield the statements, handlers and cases directly inside `node`, each with its block's name."""
    for block in BLOCK_FIELDS:
        for child in getattr(node, block, ()):
            yield block, child


def iter_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield every statement below `node` in source order, which is much faster than also visiting
    expressions.
    """
    for _, child in iter_block_children(node):
        if isinstance(child, ast.stmt):
            yield child
        yield from iter_statements(child)


def get_alias_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def get_bound_names(node: ast.AST) -> list[str]:
    """Return the names that the statement `node` itself binds."""
    targets: list[ast.expr] = []
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Import() | ast.ImportFrom():
            return [get_alias_name(alias) for alias in node.names]
        case ast.Assign():
            targets = node.targets
        case ast.AnnAssign() | ast.AugAssign() | ast.For():
            targets = [node.target]
        case ast.With():
            targets = [item.optional_vars for item in node.items if item.optional_vars]
        case _ if type(node).__name__ == "TypeAlias":  # Python 3.12
            targets = [vars(node)["name"]]
    names = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


class ParsedModule:
    def __init__(self, path: str, source: bytes) -> None:
        self.path = path
        self.source = source
        self.error: SyntaxError | None = None
        try:
            self.tree = parse_source(source)
        except (SyntaxError, ValueError, RecursionError) as error:
            self.error = error if isinstance(error, SyntaxError) else SyntaxError(str(error))
            self.tree = ast.Module([], [])

    @cached_property
    def symbols(self) -> dict[str, list[ast.stmt]]:
        """The statements that bind each dotted name. Star imports are under `*`."""
        bindings: dict[str, list[ast.stmt]] = {}

        def collect_bindings(parent: ast.AST, prefix: str) -> None:
            for _, node in iter_block_children(parent):
                if isinstance(node, ast.stmt):
                    for name in dict.fromkeys(get_bound_names(node)):
                        bindings.setdefault(prefix + name, []).append(node)
                if not isinstance(node, FunctionNode):
                    collect_bindings(
                        node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
                    )

        collect_bindings(self.tree, "")
        return bindings

    @cached_property
    def exported_names(self) -> list[str] | None:
        """The names in `__all__`, if it is assigned once to a literal list or tuple."""
        match self.symbols.get("__all__"):
            case [ast.Assign(value=ast.List(elts=items) | ast.Tuple(elts=items))]:
                names = [str(item.value) for item in items if isinstance(item, ast.Constant)]
                return names if len(names) == len(items) else None
        return None

    def get_node(self, name: str) -> ast.stmt | None:
        """Return the last statement that binds `name`, which is the one in effect after import."""
        nodes = self.symbols.get(name)
        return nodes[-1] if nodes else None

    def find_lines_containing(self, names: set[str]) -> list[int]:
        lines = (_WORD.findall(line.decode(errors="replace")) for line in self.source.splitlines())
        return [
            line_number
            for line_number, identifiers in enumerate(lines, 1)
            if not names.isdisjoint(identifiers)
        ]

    def may_bind_dynamically(self, name: str) -> bool:
        escaped_name = re.escape(name).encode()
        dynamic_pattern = (
            rb"__getattr(ibute)?__|globals\(\)|setattr\(|sys\.modules\[|exec\(|global .*\b%s\b" % escaped_name
        )
        assignment_pattern = rb"\.%s\s*(:[^=\n]+|,[^=\n()]+)?=(?!=)|\b%s\s*:=" % (escaped_name, escaped_name)
        return self.error is not None or bool(
            re.search(dynamic_pattern + b"|" + assignment_pattern, self.source)
        )
