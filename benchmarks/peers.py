"""The tools that replaygate is measured against, each installed in an environment of its own."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent

REQUIREMENTS = {"pydantic-evals": ["pydantic-evals"], "vcrpy": ["vcrpy", "openai"]}


def ensure_peer_python(name: str) -> Path:
    """Return an interpreter with the peer's latest release, installing it on first use."""
    venv_directory = BENCHMARKS_DIRECTORY / ".peers" / name
    python, installed = venv_directory / "bin/python", venv_directory / "installed"
    if not installed.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv_directory], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, *REQUIREMENTS[name]]
        subprocess.run([*uv, *install], check=True)
        installed.touch()
    return python


def build_pydantic_evals_command(cases: int) -> list[str]:
    """Return the command that runs the small workload on one build, printing and storing nothing."""
    return [
        str(ensure_peer_python("pydantic-evals")),
        str(BENCHMARKS_DIRECTORY / "workloads/pydantic_evals_run.py"),
        str(cases),
    ]
