"""Seed breaking changes and harmless refactorings into real projects, and count the gate's outcomes.

    python benchmarks/code_seeded.py DIRECTORY=PACKAGE[=TEST_COMMAND]...

DIRECTORY is an unpacked sdist or a checkout, and is copied. PACKAGE is the subdirectory to change. Functions
are drawn at random, whether or not a test reaches them.
"""

import ast
import json
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from code_analysis import commit_all, run_gate

SEEDS_PER_BREAKING_EDIT, SEEDS_PER_HARMLESS_EDIT, TARGET = 4, 1, 0.95
BANNED = "xmlrpc"

# An edit mutates a function of a module in place, and returns whether it applied. Its name seeds the RNG, so
# renaming an edit changes the results.
Edit = Callable[[ast.Module, ast.FunctionDef, random.Random], bool]


def rename_identifier(function: ast.FunctionDef, name: str) -> bool:
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id == name:
            node.id += "_renamed"
        elif isinstance(node, ast.arg) and node.arg == name:
            node.arg += "_renamed"
    return True


def renamed_parameter(_, function, rng):
    """Rename a parameter of a public function, which any caller may pass by keyword."""
    names = [
        arg.arg for arg in function.args.args + function.args.kwonlyargs if arg.arg not in ("self", "cls")
    ]
    return (
        bool(names) and not function.name.startswith("_") and rename_identifier(function, rng.choice(names))
    )


def removed_function(module, function, _):
    block = next(node.body for node in (module, *module.body) if function in getattr(node, "body", ()))
    block[block.index(function)] = ast.Pass()
    return True


def changed_return(_, function, rng):
    returns = [node for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
    if returns:
        chosen = rng.choice(returns)
        chosen.value = ast.Constant(0 if ast.unparse(chosen.value) == "None" else None)
    return bool(returns)


def crossed_boundary(_, function, __):
    function.body.insert(bool(ast.get_docstring(function)), ast.parse(f"import {BANNED}").body[0])
    return True


def reformatted(*_):
    """Change nothing: unparsing the tree already drops comments and reformats every line."""
    return True


def renamed_local(_, function, rng):
    nodes = list(ast.walk(function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names = sorted(stored - {node.arg for node in nodes if isinstance(node, ast.arg)})
    shared = any(isinstance(node, ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom) for node in nodes)
    return bool(names) and not shared and rename_identifier(function, rng.choice(names))


def named_result(_, function, __):
    if not isinstance(last := function.body[-1], ast.Return) or not last.value:
        return False
    function.body[-1:] = ast.parse(f"outcome_ = {ast.unparse(last.value)}\nreturn outcome_").body
    return True


def extracted_helper(module, function, _):
    spec = function.args
    suspends = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    if function not in module.body or spec.vararg or spec.kwarg or suspends:
        return False
    names = ", ".join(arg.arg for arg in spec.posonlyargs + spec.args + spec.kwonlyargs)
    helper = ast.parse(f"def _do_{function.name}({names}): pass").body[0]
    start = bool(ast.get_docstring(function))
    helper.body, function.body[start:] = (
        function.body[start:],
        ast.parse(f"return {helper.name}({names})").body,
    )
    module.body.insert(module.body.index(function), helper)
    return True


def renamed_private_function(module, function, _):
    """Rename a private function and its uses. The seed is skipped if another file refers to it."""
    if function not in module.body or not function.name.startswith("_") or function.name.endswith("__"):
        return False
    rename_identifier(module, function.name)
    function.name += "_renamed"
    return True


BREAKING: list[Edit] = [renamed_parameter, removed_function, changed_return, crossed_boundary]
HARMLESS: list[Edit] = [reformatted, renamed_local, named_result, extracted_helper, renamed_private_function]


def collect_functions(module: ast.Module) -> dict[str, ast.FunctionDef]:
    owners = [
        ("", module),
        *((f"{node.name}.", node) for node in module.body if isinstance(node, ast.ClassDef)),
    ]
    return {
        p + node.name: node for p, owner in owners for node in owner.body if isinstance(node, ast.FunctionDef)
    }


def generate_seeds(root: Path, package: str, edit: Edit, count: int) -> Iterator[tuple[Path, str, str]]:
    rng = random.Random(f"{package} {edit.__name__}")
    sources = {path: path.read_text() for path in sorted(root.rglob("*.py"))}
    paths = [path for path in sources if path.is_relative_to(root / package) and "tests" not in path.parts]
    locations = [(path, name) for path in paths for name in collect_functions(ast.parse(sources[path]))]
    for path, name in rng.sample(locations, len(locations)):
        module = ast.parse(sources[path])
        if edit is renamed_private_function and sum(name in text for text in sources.values()) > 1:
            continue
        if count and edit(module, collect_functions(module)[name], rng):
            count -= 1
            yield path, f"{path.relative_to(root)}:{name}", ast.unparse(module)


def classify_outcome(report: dict, symbol: str) -> str:
    if report["status"] == "fail":
        return "failed"
    at_risk = [impact["symbol"] for impact in report["blast_radius"] if impact["status"] == "at-risk"]
    return "named" if symbol in at_risk + report["coverage"]["changed_untested"] else "silent"


def evaluate_project(root: Path, package: str, test_command: str | None = None) -> Iterator[tuple[Edit, str]]:
    dotted = package.removeprefix("src/").replace("/", ".")
    (root / ".importlinter").write_text(
        f"[importlinter]\nroot_package = {dotted.split('.')[0]}\ninclude_external_packages = true\n"
        f"[importlinter:contract:1]\nname = No RPC\ntype = forbidden\n"
        f"source_modules = {dotted}\nforbidden_modules = {BANNED}\n"
    )
    if test_command:
        (root / "replaygate.yaml").write_text(json.dumps({"code": {"test_command": test_command}}))
    commit_all(root)
    if (clean := run_gate(root)).get("status") != "pass":
        sys.exit(f"{package} does not pass unchanged: {clean}")
    for edit in BREAKING + HARMLESS:
        for path, symbol, text in generate_seeds(
            root, package, edit, SEEDS_PER_BREAKING_EDIT if edit in BREAKING else SEEDS_PER_HARMLESS_EDIT
        ):
            original = path.read_bytes()
            path.write_text(text)
            report = run_gate(root)
            path.write_bytes(original)
            print(
                edit.__name__,
                symbol,
                classify_outcome(report, symbol),
                f"(suite: {report['suite']['status']})",
                flush=True,
            )
            yield edit, classify_outcome(report, symbol)


def main() -> int:
    breaking, harmless = Counter(), Counter()
    for argument in sys.argv[1:]:
        source_directory, *settings = argument.split("=", 2)
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = Path(temporary_directory, "project")
            shutil.copytree(source_directory, root, symlinks=True, ignore=shutil.ignore_patterns(".*"))
            for edit, result in evaluate_project(root, *settings):
                (breaking if edit in BREAKING else harmless)[result] += 1
    caught = 1 - breaking["silent"] / breaking.total()
    print(f"breaking: {caught:.1%} of {breaking.total()} caught {dict(breaking)}; the target is {TARGET:.0%}")
    print(f"harmless: {harmless['failed']} of {harmless.total()} failed")
    return caught < TARGET or harmless["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
