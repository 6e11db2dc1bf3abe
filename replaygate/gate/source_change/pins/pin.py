"""The pin model: a generated test, and the adjacent record from which it was generated."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.diff import decode_source
from replaygate.gate.source_change.analysis.modules import ImportNode, parse_source
from replaygate.model.digest import compute_digest
from replaygate.model.trace import Record

PIN_DIRECTORY = "tests/characterization"
RECORD_SUFFIX = ".pin.json"
Seam = Literal["call", "command", "http"]
PinStyle = Literal["unittest", "syrupy", "inline-snapshot"]
Observation = dict[str, str]
PinAction = Literal["pinned", "blessed", "retired"]


class PinExample(Record):
    seam: Seam
    given: str
    expected: Observation = {}
    varies: list[str] = []
    """The parts that differed between runs and are not pinned."""
    note: str | None = None
    permanent: bool = False
    """Whether this is the correct output for a fixed bug, which blessing cannot change."""


class PinHistoryEntry(Record):
    action: PinAction
    reason: str
    old: str | None
    new: str | None
    """The pin's digest after this action."""


class Pin(Record):
    target: str
    commit: str
    module: str
    import_root: str
    mask_dates_from: int
    style: PinStyle
    examples: list[PinExample] = []
    history: list[PinHistoryEntry] = []

    @property
    def stem(self) -> str:
        return get_pin_stem(self.target)

    @property
    def test_path(self) -> str:
        return f"{PIN_DIRECTORY}/{self.stem}.py"

    @property
    def record_path(self) -> str:
        return f"{PIN_DIRECTORY}/{self.stem}{RECORD_SUFFIX}"

    @property
    def snapshot_path(self) -> str:
        return f"{PIN_DIRECTORY}/__snapshots__/{self.stem}.ambr"

    @property
    def recorded_digest(self) -> str | None:
        """The digest after the last recorded action, or None if the pin is retired."""
        return self.history[-1].new if self.history else None

    def compute_digest(self, files: Mapping[str, bytes]) -> str | None:
        """Return the digest of the pin's test in `files`, its snapshots and its record.

        The test is digested as an AST without imports, so formatters and import sorters do not affect it.
        Return None if the test file is missing.
        """
        if self.test_path not in files:
            return None
        test = decode_source(files[self.test_path])
        with suppress(SyntaxError, ValueError):
            test = str(
                [_normalize_ast(node) for node in parse_source(test).body if not isinstance(node, ImportNode)]
            )
        snapshots = decode_source(files.get(self.snapshot_path, b"")).splitlines()
        return compute_digest([test, snapshots, msgspec.structs.replace(self, history=[])])


class PinOutcome(msgspec.Struct):
    action: str
    target: str
    test: str
    examples: list[PinExample] = []
    changes: list[str] = []
    """The old and new results of each blessed input."""
    not_pinned: list[str] = []
    lines_not_reached: list[int] = []


def _normalize_ast(node: object) -> object:
    """Serialize `node` like `ast.dump`, but identically in every Python version."""
    if isinstance(node, ast.AST):
        return type(node).__name__, [
            _normalize_ast(v) for _, v in ast.iter_fields(node) if v is not None and v != []
        ]
    return [_normalize_ast(item) for item in node] if isinstance(node, list) else ascii(node)


def get_pin_stem(target: str) -> str:
    return "test_" + re.sub(r"\W+", "_", target.removeprefix("src/").replace(".py:", ":"))


def is_pin_record(path: str) -> bool:
    return path.startswith(f"{PIN_DIRECTORY}/") and path.endswith(RECORD_SUFFIX)


def read_pin(files: Mapping[str, bytes], path: str) -> Pin:
    try:
        return msgspec.json.decode(decode_source(files[path]), type=Pin)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is no record of a pin ({error}); restore it from git") from None


def format_differences(old: Observation, new: Observation) -> str:
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    descriptions = [
        f"{name} was {old.get(name, 'absent')}, is now {new.get(name, 'absent')}" for name in names[:5]
    ]
    return "; ".join(descriptions) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")
