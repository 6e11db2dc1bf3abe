"""The base and head versions of a project's files, and their differences."""

from collections.abc import Mapping

from replaygate.gate.source_change.analysis.changes import SymbolChange, diff_modules
from replaygate.gate.source_change.analysis.index import SymbolIndex


class SourceDiff:
    def __init__(self, before: Mapping[str, bytes], after: Mapping[str, bytes]) -> None:
        self.before, self.after = before, after
        self.paths = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        self.deleted = [path for path in self.paths if path not in after]
        self.base_index = SymbolIndex(before)
        self.head_index = SymbolIndex(after, self.deleted, shared_index=self.base_index)
        self.python_paths = [path for path in self.paths if path.endswith(".py")]
        self.unparsable_paths = [path for path in self.python_paths if self.head_index.get_module(path).error]
        self.changes: list[SymbolChange] = [
            change
            for path in self.python_paths
            if path not in self.unparsable_paths
            for change in diff_modules(self.base_index.get_module(path), self.head_index.get_module(path))
        ]


def decode_source(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")
