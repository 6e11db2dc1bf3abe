"""The code that runs in the agent's interpreter imports only itself and the standard library."""

import ast
import sys
from pathlib import Path

PACKAGE_ROOT = Path(__file__).parents[2] / "replaygate"


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_sdk_imports_only_the_standard_library():
    paths = [*(PACKAGE_ROOT / "sdk").rglob("*.py"), PACKAGE_ROOT / "errors.py"]
    imports = {(path, module) for path in paths for module in iter_imported_modules(path)}
    assert any(module.startswith("replaygate.sdk.") for _, module in imports)
    # The layers contract in pyproject.toml checks the imports from replaygate itself.
    allowed_packages = {*sys.stdlib_module_names, "replaygate"}
    assert not {
        (path, module) for path, module in imports if module.partition(".")[0] not in allowed_packages
    }
