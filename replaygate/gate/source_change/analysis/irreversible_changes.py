"""Find changes that are costly to revert, because stored data or external code comes to depend on them."""

import ast
import re
from collections.abc import Iterator

from replaygate.gate.source_change.analysis.changes import SymbolChange
from replaygate.gate.source_change.analysis.dependents import resolve_in_base, resolve_in_head
from replaygate.gate.source_change.analysis.diff import SourceDiff, decode_source
from replaygate.gate.source_change.analysis.index import INIT_FILE_NAME, SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import (
    MODULE_SYMBOL,
    FunctionNode,
    get_decorator_names,
    get_last_name,
    is_test_path,
    is_tool,
)
from replaygate.gate.source_change.analysis.signatures import describe_incompatibility, resolve_callee
from replaygate.model.code_report import Impact

IRREVERSIBLE_KINDS = ("data-model", "migration", "public-interface", "tool-schema")
_PATH_PATTERNS = {
    "migration": re.compile(r"(^|/)(migrations?|migrate|alembic/versions)/(?!__init__)"),
    "tool-schema": re.compile(r"(^|/)(tools?|[^/]*[._-]tools?|tool[._-][^/]*|tools/[^/]*)\.(json|ya?ml)$"),
    "data-model": re.compile(r"\.(avsc|prisma)$|schema\.(sql|json|rb)$"),
    "public-interface": re.compile(r"\.(proto|graphql)$|(^|/)(openapi|swagger)[^/]*\.(json|ya?ml)$"),
}
_MODEL_BASES = {
    *("BaseModel", "Model", "SQLModel", "DeclarativeBase", "Document", "Schema", "Struct"),
    *("TypedDict", "NamedTuple", "Enum", "IntEnum", "StrEnum"),
}
_MODEL_DECORATORS = {"dataclass", "define", "frozen"}
_DISABLING_DECORATORS = {"skip", "skipif", "skipIf", "skipUnless", "xfail", "expectedFailure"}
_SCHEMA_KEY = re.compile(r"'(input_schema|inputSchema|parameters)': \{")


def find_irreversible_impacts(diff: SourceDiff) -> Iterator[Impact]:
    for path in diff.paths:
        kind = next((kind for kind, pattern in _PATH_PATTERNS.items() if pattern.search(path)), None)
        if kind and not is_test_path(path):
            message = f"a {kind.replace('-', ' ')} file changed; that is costly to undo"
            yield Impact("at-risk", kind, path, _find_first_changed_line(diff, path), message)
    removed = {change.symbol for change in diff.changes if change.kind == "removed"}
    for change in diff.changes:
        if change.name == MODULE_SYMBOL or f"{change.path}:{change.name.rpartition('.')[0]}" in removed:
            continue
        if classification := _classify_change(diff, change):
            yield Impact(
                "at-risk", classification[0], change.path, change.line, classification[1], change.symbol
            )


def _find_first_changed_line(diff: SourceDiff, path: str) -> int:
    old, new = (decode_source(files.get(path, b"")).splitlines() for files in (diff.before, diff.after))
    pairs = enumerate(zip(old, new, strict=False), 1)
    return next(
        (line for line, (old_line, new_line) in pairs if old_line != new_line),
        min(len(old) + 1, len(new)) or 1,
    )


def _classify_change(diff: SourceDiff, change: SymbolChange) -> tuple[str, str] | None:
    owner, _, member_name = change.name.rpartition(".")
    if is_test_path(change.path):
        is_removed = member_name.lower().startswith("test") and _is_test_removed_or_disabled(diff, change)
        return ("test-removed", f"the test {change.name} was removed or disabled") if is_removed else None
    if change.is_import and change.kind == "modified" and _is_redirected(diff, change):
        return (
            "import-redirected",
            f"{change.name} is now imported from elsewhere, and may behave differently",
        )
    if _extract_tool_schema(change.old) != _extract_tool_schema(change.new):
        return (
            "tool-schema",
            f"the tool schema {change.name} was {change.kind}; models and recordings rely on it",
        )
    is_field = isinstance(change.new or change.old, ast.Assign | ast.AnnAssign)
    if owner and is_field and _is_model(diff.base_index, SymbolTarget(change.path, owner)):
        return "data-model", f"the field {change.name} was {change.kind}; stored data may not fit"
    if _is_public(diff, change) and (reason := _describe_interface_break(diff, change)):
        return "public-interface", f"{change.name} is public, and {reason}; callers elsewhere may break"
    if owner and change.kind == "removed" and _was_possible_override(diff, change):
        return "override-removed", f"{change.name} was removed; a base class's version may now run instead"
    return None


def _is_test_removed_or_disabled(diff: SourceDiff, change: SymbolChange) -> bool:
    if change.old is None or change.is_import:
        return False
    if change.new:
        return bool(
            (get_decorator_names(change.new) - get_decorator_names(change.old)) & _DISABLING_DECORATORS
        )
    return not any(other.kind == "added" and other.name == change.name for other in diff.changes)


def _is_redirected(diff: SourceDiff, change: SymbolChange) -> bool:
    base_target, head_target = (
        resolve_in_base(diff, SymbolTarget(change.path, change.name)),
        resolve_in_head(diff, change),
    )
    old, new = (
        base_target and diff.base_index.get_node(base_target),
        head_target and diff.head_index.get_node(head_target),
    )
    return not (isinstance(old, ast.AST) and isinstance(new, ast.AST) and ast.dump(old) == ast.dump(new))


def _was_possible_override(diff: SourceDiff, change: SymbolChange) -> bool:
    if head_target := resolve_in_head(diff, change):
        return diff.base_index.get_node(head_target) is not None  # Otherwise it has just moved to the base.
    return None in diff.head_index.resolve_bases(SymbolTarget(change.path, change.name.rpartition(".")[0]))


def _extract_tool_schema(node: ast.stmt | None) -> object:
    if isinstance(node, FunctionNode) and is_tool(node):
        return ast.dump(node.args), ast.get_docstring(node), [ast.dump(d) for d in node.decorator_list]
    if isinstance(node, ast.Assign | ast.AnnAssign) and _SCHEMA_KEY.search(text := ast.unparse(node)):
        return text
    return None


def _is_model(index: SymbolIndex, target: SymbolTarget, depth: int = 0) -> bool:
    node = index.get_node(target)
    if not isinstance(node, ast.ClassDef) or depth > 10:
        return False
    return (
        bool(
            get_decorator_names(node) & _MODEL_DECORATORS
            or _MODEL_BASES.intersection(map(get_last_name, node.bases))
        )
        or f"{target.name}.__tablename__" in index.get_module(target.path).symbols
        or any(base and _is_model(index, base, depth + 1) for base in index.resolve_bases(target))
    )


def _is_public(diff: SourceDiff, change: SymbolChange) -> bool:
    parts = change.name.split(".")
    if change.old is None or any(part.startswith("_") and not part.endswith("__") for part in parts):
        return False
    if parts[0] in (diff.base_index.get_module(change.path).exported_names or ()):
        return True
    if change.is_import:
        return change.path.endswith(INIT_FILE_NAME) and resolve_in_base(
            diff, SymbolTarget(change.path, change.name)
        ) != SymbolTarget(change.path, change.name)
    return True


def _describe_interface_break(diff: SourceDiff, change: SymbolChange) -> str | None:
    if change.name == "__all__":
        current_exports = diff.head_index.get_module(change.path).exported_names or ()
        removed_exports = [
            name
            for name in diff.base_index.get_module(change.path).exported_names or ()
            if name not in current_exports
        ]
        return f"no longer lists {', '.join(removed_exports)}" if removed_exports else None
    base_target, head_target = (
        resolve_in_base(diff, SymbolTarget(change.path, change.name)),
        resolve_in_head(diff, change),
    )
    if head_target is None:
        return "was removed" if change.new is None else None
    old, new = (
        base_target and resolve_callee(diff.base_index, base_target),
        resolve_callee(diff.head_index, head_target),
    )
    return describe_incompatibility(old, new) if old and new else None
