"""Check a diff against the paths and symbols that the architecture pages mention."""

import re
from collections.abc import Iterator
from posixpath import dirname, join, normpath

from replaygate.gate.source_change.analysis.changes import SymbolChange
from replaygate.gate.source_change.analysis.contracts import read_architecture_pages
from replaygate.gate.source_change.analysis.dependents import resolve_in_head
from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.model.code_report import Impact, Level

_MENTION = re.compile(r"`([\w./:-]+)(?:\([^`]*\))?`|\]\(([\w./-]+)[)#]|(?<![\w/`(])(\w[\w.-]*/[\w./:-]*\w)")


def find_architecture_impacts(diff: SourceDiff) -> Iterator[Impact]:
    """Yield an impact for each deleted architecture page and each documented symbol or path that `diff`
    changes.
    """
    changes_by_name: dict[str, list[SymbolChange]] = {}
    for change in diff.changes:
        if change.kind != "added" and not change.is_import:
            dotted = f"{diff.base_index.get_dotted_name(change.path)}.{change.name}"
            for name in {change.name, change.symbol, dotted, ".".join(dotted.split(".")[-2:])}:
                changes_by_name.setdefault(name, []).append(change)
    modules = {
        diff.base_index.get_dotted_name(path): path for path in diff.python_paths if path in diff.before
    }
    pages = read_architecture_pages(diff.after)
    for page, text in read_architecture_pages(diff.before).items():
        if page not in pages:
            yield Impact("at-risk", "architecture", page, 1, "this architecture page was deleted")
        current_mentions = _parse_mentions(page, pages.get(page, ""))
        for name, line in {**_parse_mentions(page, text), **current_mentions}.items():
            impacts = [
                _classify_symbol_mention(diff, name, change) for change in changes_by_name.get(name, ())
            ]
            if not impacts and (
                path_impact := _classify_path_mention(diff, modules.get(name, name) if "." in name else name)
            ):
                impacts = [path_impact]
            for status, message, symbol in impacts:
                # A page that was updated with the code is no longer wrong, but a boundary moved.
                yield Impact(
                    status if name in current_mentions else "at-risk",
                    "architecture",
                    page,
                    line,
                    message,
                    symbol,
                )


def _parse_mentions(page: str, text: str) -> dict[str, int]:
    mention_lines: dict[str, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        for code, link, bare in _MENTION.findall(line):
            name = normpath(join(dirname(page), link)).lstrip("/") if link else code or bare
            mention_lines.setdefault(name.replace("::", ":").removeprefix("./"), line_number)
    return mention_lines


def _classify_symbol_mention(
    diff: SourceDiff, name: str, change: SymbolChange
) -> tuple[Level, str, str | None]:
    is_removed = change.kind == "removed" and resolve_in_head(diff, change) is None
    if is_removed and name == change.name:  # A bare name is still right if the symbol only moved.
        modules = diff.head_index.iter_modules_containing([name.rpartition(".")[2]])
        is_removed = not any(
            f".{symbol}".endswith(f".{name}") for module in modules for symbol in module.symbols
        )
    if is_removed:
        return "violated", f"the architecture names {name}, which the diff removes", change.symbol
    return "at-risk", f"the architecture names {name}, which the diff changes", change.symbol


def _classify_path_mention(diff: SourceDiff, name: str) -> tuple[Level, str, str | None] | None:
    directory = f"{name.rstrip('/')}/"
    if name in diff.deleted or (
        any(path.startswith(directory) for path in diff.deleted)
        and not any(path.startswith(directory) for path in diff.after)
    ):
        return "violated", f"the architecture names {name}, which the diff removes", None
    if name in diff.paths and name in diff.before and not name.startswith("docs/"):
        return "at-risk", f"the architecture names {name}, which the diff changes", None
    return None
