"""Test the static analysis. Each parameter set is an edit of a small project."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.gate.source_change.analysis.radius import BlastRadius


def compute_radius(before, after):
    def encode_files(files):
        return {path: text.encode() for path, text in files.items() if text is not None}

    before = {"p/__init__.py": "", **before}
    return BlastRadius(SourceDiff(encode_files(before), encode_files({**before, **after})), 3)


def collect_impacts(result, status="violated"):
    return {(impact.kind, impact.path, impact.line) for impact in result.impacts if impact.status == status}


FUNCTION, RENAMED = "def f(a, b=1): pass", "def f(a, c=1): pass"
CLASS = "class K:\n    def __init__(self, a): pass\n    def m(self, x): pass\n"
DATACLASS = "from dataclasses import dataclass\n@dataclass\nclass D:\n    a: int\n"


@pytest.mark.parametrize(
    ("old", "new", "caller_source"),
    [
        (FUNCTION, RENAMED, "from p.lib import f\nf(1, b=2)"),
        (FUNCTION, RENAMED, "from .lib import f as g\ng(1, b=2)"),
        (FUNCTION, RENAMED, "import p.lib\np.lib.f(1, b=2)"),
        (FUNCTION, RENAMED, "from p import lib as l\nl.f(*[1], b=2)"),
        (FUNCTION, RENAMED, "from p.lib import *\nf(1, b=2)"),
        (FUNCTION, RENAMED, "from p.api import shown\nshown(1, b=2)"),
        (FUNCTION, RENAMED, "def g():\n    from p.lib import f; f(1, b=2)"),
        (FUNCTION, "def f(a, b): pass", "from p.lib import f\nf(1)"),
        (FUNCTION, "def f(a, *, b=1): pass", "from p.lib import f\nf(1, 2)"),
        (FUNCTION, "", "import p.lib\nhandlers = [p.lib.f]"),
        (FUNCTION, None, "pass\nimport p.lib"),
        (FUNCTION, None, "pass\nfrom p import lib"),
        ("__all__ = ['f']\n" + FUNCTION, "__all__ = ['g']\ng = 1\n" + FUNCTION, "from p.lib import *\nf(1)"),
        (CLASS, CLASS.replace("self, a", "self, a, b"), "from p.lib import K\nK(1)"),
        (CLASS, CLASS.replace("self, a", "self"), "from p.lib import K\nclass S(K): pass\nS(1)"),
        (CLASS, CLASS.replace("self, x", "self"), "from p.lib import K\ndef g(k: K): k.m(1)"),
        (CLASS, CLASS.replace("self, x", "self"), "from p.lib import K\ndef g():\n    k = K(1)\n    k.m(1)"),
        (
            CLASS,
            CLASS.replace("def m", "def n"),
            "from p.lib import K\nclass S(K):\n    def g(self): self.m(1)",
        ),
        (DATACLASS, DATACLASS + "    b: int\n", "from p.lib import D\nD(1)"),
    ],
)
def test_a_broken_use_is_violated_at_its_line(old, new, caller_source):
    before = {"p/lib.py": old, "p/api.py": "from p.lib import f as shown", "p/user.py": caller_source}
    locations = {(path, line) for _, path, line in collect_impacts(compute_radius(before, {"p/lib.py": new}))}
    assert ("p/user.py", caller_source.count("\n") + 1) in locations


@pytest.mark.parametrize(
    ("old", "after", "caller_source"),
    [
        (FUNCTION, {"p/lib.py": RENAMED}, "from p.lib import f\nf(1, 2)"),
        (FUNCTION, {"p/lib.py": "def f(a, b=1, c=2): pass"}, "from p.lib import f\nf(1, b=2)"),
        (
            FUNCTION,
            {"p/lib.py": "from p.new import f", "p/new.py": FUNCTION},
            "from p.lib import f\nf(1, b=2)",
        ),
        (FUNCTION, {"p/lib.py": "def g(a, b=1): pass\nf = g"}, "from p.lib import f\nf(1, b=2)"),
        (FUNCTION, {"p/lib.py": None, "p/lib/__init__.py": FUNCTION}, "from p.lib import f\nf(1)"),
        (FUNCTION, {"p/lib.py": "def __getattr__(name): return print"}, "from p.lib import f"),
        (FUNCTION, {"p/lib.py": "@inject\ndef f(db, a, b=1): pass"}, "from p.lib import f\nf(1)"),
        (FUNCTION, {"p/lib.py": ""}, "def g(f): return f(1)\nx = [f for f in ()]\nh = lambda f: f"),
        (FUNCTION, {"p/lib.py": ""}, "from other import f\nf(1)"),
        (FUNCTION, {"p/lib.py": ""}, "try:\n    from p.lib import f\nexcept ImportError:\n    f = None"),
        (FUNCTION, {"p/lib.py": RENAMED}, "from p.lib import f\nwith raises(TypeError):\n    f(b=1)"),
        (CLASS, {"p/lib.py": CLASS.replace("K", "B") + "class K(B): pass"}, "from p.lib import K\nK(1).m(2)"),
        (
            CLASS,
            {"p/lib.py": "class K:\n    def __init__(self, a): self.m = a"},
            "from p.lib import K\nK(1).m(2)",
        ),
        (CLASS, {"p/lib.py": CLASS.replace("def m", "def n")}, "def g(thing): thing.m(1)"),
        ("def sum(a): pass\nsum([1])", {"p/lib.py": "sum([1])"}, ""),
    ],
)
def test_a_compatible_or_ambiguous_change_violates_nothing(old, after, caller_source):
    assert collect_impacts(compute_radius({"p/lib.py": old, "p/user.py": caller_source}, after)) == set()


def test_a_name_that_its_own_module_still_needs():
    before = {"p/lib.py": "import os\ndef h(): pass\ndef g():\n    h()\n    return os.sep"}
    result = compute_radius(before, {"p/lib.py": "def g():\n    h()\n    return os.sep"})
    assert collect_impacts(result) == {("removed", "p/lib.py", 2), ("removed", "p/lib.py", 3)}


def test_swapped_parameters_put_positional_callers_at_risk():
    before = {"p/lib.py": "def _f(a, b): pass\n_f(1, 2)\n_f(a=1, b=2)"}
    result = compute_radius(before, {"p/lib.py": before["p/lib.py"].replace("(a, b)", "(b, a)")})
    assert collect_impacts(result, "at-risk") == {("signature", "p/lib.py", 2)}


def test_comments_layout_and_line_ends_change_nothing():
    after = '\ufeff# why\r\ndef f(a,\r\n      b=1):\r\n    """Doc."""\r\n    pass\r\n'
    assert compute_radius({"p/lib.py": FUNCTION}, {"p/lib.py": after}).symbols == []


PARAMETERS = st.sampled_from(["", "a", "a, b", "a, b=1", "a, /, b", "a, *, b", "*a", "b, **k", "a=1, *, c=2"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(PARAMETERS, PARAMETERS, st.integers(0, 2), st.sets(st.sampled_from("abc"), max_size=2))
def test_a_call_is_violated_exactly_when_python_newly_rejects_it(old, new, positional, keywords):
    call = f"f({', '.join(['0'] * positional + [f'{name}=0' for name in sorted(keywords)])})"
    sources = [f"def f({parameters}): pass\n{call}" for parameters in (old, new)]

    def is_runnable(source):
        try:
            exec(compile(ast.parse(source), "lib", "exec"), {})
        except TypeError:
            return False
        return True

    violated = collect_impacts(compute_radius({"p/lib.py": sources[0]}, {"p/lib.py": sources[1]}))
    assert bool(violated) == (is_runnable(sources[0]) and not is_runnable(sources[1]))


@pytest.mark.parametrize(
    ("path", "old", "new", "kind"),
    [
        ("p/m.py", DATACLASS, DATACLASS.replace("int", "str"), "data-model"),
        ("p/migrations/0002_x.py", None, "x = 1", "migration"),
        ("p/m.py", FUNCTION, RENAMED, "public-interface"),
        ("p/m.py", FUNCTION, "", "public-interface"),
        ("p/m.py", "@tool\ndef f():\n    'One.'", "@tool\ndef f():\n    'Two.'", "tool-schema"),
        (
            "p/m.py",
            CLASS + "class S(K):\n    def m(self, x): 1",
            CLASS + "class S(K): pass",
            "override-removed",
        ),
        ("tests/test_m.py", "def test_a(): pass", "@mark.skip\ndef test_a(): pass", "test-removed"),
        ("p/m.py", "from json import loads", "from pickle import loads", "import-redirected"),
        ("tools.json", "[]", "[{}]", "tool-schema"),
        ("tests/test_m.py", "def test_a(): pass", "", "test-removed"),
    ],
)
def test_an_irreversible_change_is_at_risk(path, old, new, kind):
    assert {
        actual_kind
        for actual_kind, _, _ in collect_impacts(compute_radius({path: old}, {path: new}), "at-risk")
    } == {kind}


LAYERED = {"p/ui.py": "", "p/core.py": "", "p/db.py": "", "p/util.py": "", "p/bridge.py": "import p.ui"}
CONTRACTS = [
    "type = layers\nlayers =\n  p.ui\n  p.core\n  p.db",
    "type = layers\ncontainers = p\nlayers =\n  ui | core\n  db",
    "type = layers\nlayers =\n  p.ui : p.core\n  p.db\nignore_imports =\n  p.db -> p.*\n"
    "unmatched_ignore_imports_alerting = none",
    "type = forbidden\nsource_modules = p.db\nforbidden_modules =\n  p.ui\n  json",
    "type = forbidden\nsource_modules = p.db\nforbidden_modules = p.ui\nallow_indirect_imports = true",
    "type = independence\nmodules =\n  p.ui\n  p.core",
    "type = protected\nprotected_modules = p.core\nallowed_importers = p.ui",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        {"p/db.py": "from p import ui"},
        {"p/db.py": "def f():\n    from . import bridge"},
        {"p/db.py": "import json"},
        {"p/ui.py": "from p.core import x"},
        {"p/core.py": "import p.util", "p/util.py": "import p.ui"},
    ],
)
def test_contracts_agree_with_import_linter(tmp_path, edit):
    sections = "".join(
        f"[importlinter:contract:{n}]\nname = rule{n}\n{text}\n" for n, text in enumerate(CONTRACTS)
    )
    before = {
        **LAYERED,
        ".importlinter": "[importlinter]\nroot_package = p\ninclude_external_packages = true\n" + sections,
    }
    (tmp_path / "p").mkdir()
    for path, text in {"p/__init__.py": "", **before, **edit}.items():
        (tmp_path / path).write_text(text)
    linter = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    output = subprocess.run(linter, cwd=tmp_path, capture_output=True, text=True).stdout
    violations = " ".join(
        impact.message for impact in compute_radius(before, edit).impacts if impact.status == "violated"
    )
    broken = [n for n in range(len(CONTRACTS)) if f"rule{n} BROKEN" in output]
    assert broken
    assert [n for n in range(len(CONTRACTS)) if f'"rule{n}"' in violations] == broken


TOML = """[tool.importlinter]
root_package = "p"
[[tool.importlinter.contracts]]
name = "db stays low"
type = "forbidden"
source_modules = ["p.db"]
forbidden_modules = ["p.ui"]
"""


def test_a_diff_cannot_delete_the_contract_that_it_breaks():
    result = compute_radius(
        {**LAYERED, "pyproject.toml": TOML}, {"pyproject.toml": "", "p/db.py": "\nimport p.ui"}
    )
    assert collect_impacts(result) == {("boundary", "p/db.py", 2)}


def test_a_contract_about_no_module_is_not_clear():
    result = compute_radius(
        {**LAYERED, "pyproject.toml": TOML.replace("p.db", "p.bd")}, {"p/db.py": "import p.ui"}
    )
    assert collect_impacts(result, "at-risk") == {("boundary", "pyproject.toml", 4)}


def test_an_existing_violation_is_not_attributed_to_the_diff():
    before = {**LAYERED, "pyproject.toml": TOML, "p/db.py": "import p.ui"}
    result = compute_radius(before, {"p/db.py": "import p.util\nimport p.ui"})
    assert collect_impacts(result) == set()
    assert ("boundary", "pyproject.toml", 4) in collect_impacts(result, "clear")


def test_the_architecture_pages_are_enforced():
    page = "docs/architecture/map.md"
    text = "Pay through `p.lib.f`.\nSee [db](../../p/db.py).\n`p/core.py` must not import `p.ui`.\n"
    before = {**LAYERED, "p/lib.py": FUNCTION, page: text}
    assert collect_impacts(compute_radius(before, {"p/lib.py": ""})) == {("architecture", page, 1)}
    assert collect_impacts(compute_radius(before, {"p/db.py": None})) == {("architecture", page, 2)}
    assert collect_impacts(compute_radius(before, {"p/core.py": "import p.ui"})) == {
        ("boundary", "p/core.py", 1)
    }
    assert collect_impacts(compute_radius(before, {"p/lib.py": "def f(a, b=1): return 1"}), "at-risk") == {
        ("architecture", page, 1)
    }
    assert collect_impacts(compute_radius(before, {"p/lib.py": "", page: "Nothing."})) == set()
