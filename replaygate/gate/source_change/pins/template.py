"""Render a pin as a standalone test file."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import cache

from replaygate.gate.source_change.analysis.diff import decode_source
from replaygate.gate.source_change.analysis.modules import get_bound_names, parse_source
from replaygate.gate.source_change.checkout import INJECTED_DIRECTORY
from replaygate.gate.source_change.pins.pin import PIN_DIRECTORY, Pin, PinExample, PinStyle
from replaygate.model.text import to_single_line

HEADER = """\
# Characterization test: pins what {target} did as of commit {commit}.
# It records behaviour and is no claim of correctness.
# If it fails and the change is intended, do not edit it. Run:
#   replaygate characterize {target} --bless --reason "..."
# ruff: noqa
"""
_IMPORTS = {"unittest": ["import unittest"], "inline-snapshot": ["from inline_snapshot import snapshot"]}


def detect_pin_style(files: Mapping[str, bytes]) -> PinStyle:
    """Return the snapshot library that the project's tests use, or `unittest` if there is none."""
    project_files = {path: data for path, data in files.items() if not path.startswith(PIN_DIRECTORY)}
    if any(path.endswith(".ambr") for path in project_files):
        return "syrupy"
    python = (
        decode_source(data)
        for path, data in project_files.items()
        if path.endswith(".py") and b"inline_snapshot" in data
    )
    used = any(re.search(r"^(from|import) inline_snapshot\b", text, re.MULTILINE) for text in python)
    return "inline-snapshot" if used else "unittest"


def render_pin_test(pin: Pin, *, recorded: bool = False) -> str:
    """Return the source of the test file for `pin`.

    With `recorded`, the tests assert their expected values, so that a snapshot library can store them.
    """
    imports, helpers = _extract_helpers(frozenset(example.seam for example in pin.examples))
    header = HEADER.format(target=to_single_line(pin.target), commit=pin.commit[:12])
    settings = (
        f"ROOT = Path(__file__).resolve().parents[{PIN_DIRECTORY.count('/') + 1}]\n"
        f"IMPORT_ROOT = {pin.import_root!r}\nMODULE = {pin.module!r}\nMASK_DATES_FROM = {pin.mask_dates_from}"
    )
    tests = [
        "\n".join(_render_test_function(pin.style, n, example, recorded))
        for n, example in enumerate(pin.examples, 1)
    ]
    if pin.style == "unittest":
        methods = re.sub("(?m)^(?=.)", "    ", "\n\n".join(tests))
        tests = [f"class TestPinnedBehaviour(unittest.TestCase):\n    maxDiff = None\n\n{methods}"]
    preamble = "\n".join([header, *imports, *_IMPORTS.get(pin.style, ()), "", settings])
    return "\n\n\n".join(
        [preamble, *tests, *helpers, 'if __name__ == "__main__":\n    main(*sys.argv[1:])\n']
    )


def _render_test_function(style: PinStyle, number: int, example: PinExample, recorded: bool) -> Iterator[str]:
    ignore = f", ignore={tuple(example.varies)!r}" if example.varies else ""
    entries = "".join(f"        {name!r}: {value!r},\n" for name, value in example.expected.items())
    expected = f"{{\n{entries}    }}"
    parameter = {"unittest": "self", "syrupy": "snapshot"}.get(style, "")
    yield f"def test_input_{number}({parameter}):"
    if example.note:
        yield f"    # {to_single_line(example.note)}"
    yield f"    seen = {expected if recorded else f'observe({example.seam!r}, {example.given!r}{ignore})'}"
    yield {
        "unittest": f"    expected = {expected}\n    self.assertEqual(expected, seen)",
        "syrupy": "    assert seen == snapshot",
        "inline-snapshot": f"    assert seen == snapshot({expected})",
    }[style]


@cache
def _extract_helpers(seams: frozenset[str]) -> tuple[list[str], list[str]]:
    """Return the imports and the functions of `observe.py` that `seams` require."""
    source = (INJECTED_DIRECTORY / "observe.py").read_text(encoding="utf-8")
    nodes = {get_bound_names(node)[0]: node for node in parse_source(source).body if get_bound_names(node)}
    needed = ["observe", "main", *(f"seam_{seam}" for seam in seams)]
    for name in needed:
        used = {part.id for part in ast.walk(nodes[name]) if isinstance(part, ast.Name)}
        needed += used.intersection(nodes).difference(needed)
    needed_nodes = [
        node for name, node in nodes.items() if name in needed and not isinstance(node, ast.Assign)
    ]
    texts = [ast.get_source_segment(source, node) or "" for node in needed_nodes]
    imports = [text for text in texts if text.startswith(("import ", "from "))]
    return imports, texts[len(imports) :]
