"""Detect a project's test command from its files."""

import json
import re
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from posixpath import dirname

from replaygate.gate.source_change.analysis.diff import decode_source

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_COMMAND_BY_FILE = {
    "go.mod": "go test ./...",
    "Cargo.toml": "cargo test",
    "mvnw": "./mvnw -B test",
    "pom.xml": "mvn -B test",
    "gradlew": "./gradlew test",
    "build.gradle": "gradle test",
    "build.gradle.kts": "gradle test",
    "mix.exs": "mix test",
    ".rspec": "bundle exec rspec",
}


def find_test_command(files: Mapping[str, bytes], python: str) -> str | None:
    """Return a command that runs each detected language's suite, or else `make test`, or None."""
    other_command = next((command for name, command in _COMMAND_BY_FILE.items() if name in files), None)
    commands = [
        command
        for command in (_find_python_command(files, python), _find_node_command(files), other_command)
        if command
    ]
    if not commands and re.search(r"^test\s*:(?!=)", decode_source(files.get("Makefile", b"")), re.MULTILINE):
        return "make test"
    return " && ".join(commands) or None


def _find_python_command(files: Mapping[str, bytes], python: str) -> str | None:
    tests = sorted(filter(_PYTHON_TEST.search, files), key=lambda path: path.count("/"))
    configured = "pytest.ini" in files or b"[tool.pytest" in files.get("pyproject.toml", b"")
    if "manage.py" in files and not configured:
        return "python manage.py test"
    if not tests and not configured:
        return None
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    if configured or subprocess.run([python, "-I", "-c", probe], check=False).returncode == 0:
        return "python -m pytest"
    return f"python -m unittest discover -s {shlex.quote(dirname(tests[0]) or '.')}"


def _find_node_command(files: Mapping[str, bytes]) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
        if "no test specified" not in json.loads(decode_source(files["package.json"]))["scripts"]["test"]:
            return "npm test"
    return None
