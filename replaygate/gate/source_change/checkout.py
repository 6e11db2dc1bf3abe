"""Run commands in a temporary copy of one version of a project.

A new copy has no bytecode or build output that could shadow changed source, contains exactly the files that
were digested, and leaves the working tree unmodified.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replaygate.gate.source_change.injected.sitecustomize import PLAN_VARIABLE
from replaygate.gate.source_change.source import ProjectVersion, get_subprocess_environment
from replaygate.store.temporary_directory import create_temporary_directory

INJECTED_DIRECTORY = Path(__file__).with_name("injected")
StatementLocation = tuple[str, int, int]
StatementHit = tuple[StatementLocation, dict[str, str] | None]
"""An executed statement, with the local variables if they were requested."""
_MAX_OUTPUT_BYTES = 200_000


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    """None if the command timed out."""
    output: str


class StatementTracker:
    """Configures which statements Python subprocesses report, and reads their reports."""

    def __init__(
        self,
        temporary_directory: Path,
        original_root: Path,
        directory: Path | None,
        statements: Iterable[StatementLocation],
        *,
        use_rounds: bool = False,
        capture_arguments: bool = False,
    ) -> None:
        """Write the tracking plan for `statements` to `temporary_directory`.

        `directory` has the code that runs; None means the directory in which the first process starts.
        Set `use_rounds` for processes that outlive a `drain_hits` call. It costs one system call per tracked
        statement executed.
        """
        positions_by_path: dict[str, list[tuple[int, int]]] = {}
        for path, line, column in statements:
            positions_by_path.setdefault(path, []).append((line, column))
        self._log = temporary_directory / "reached.jsonl"
        self._start_round()
        plan = {
            "root": directory and directory.resolve(),
            "original": original_root.resolve(),
            "log": self._log,
            "rounds": use_rounds,
        }
        (temporary_directory / "watch.json").write_text(
            json.dumps({**plan, "watch": positions_by_path, "arguments": capture_arguments}, default=str)
        )
        self.environment = {PLAN_VARIABLE: str(temporary_directory / "watch.json")}

    def drain_hits(self) -> list[StatementHit]:
        """Return the statements executed since the previous call."""
        log_path = self._log.resolve()
        self._start_round()
        return [((path, line, column), values) for path, line, column, values in drain_log(log_path)]

    def _start_round(self) -> None:
        """Point the log symlink at a new file. A process reports each statement once per file."""
        link = self._log.with_suffix(".next")
        link.symlink_to(f"reached-{os.urandom(8).hex()}.jsonl")
        link.replace(self._log)


def is_under_test(root: Path) -> bool:
    """Return whether the gate's own test run of the project at `root` started this process."""
    with suppress(KeyError, OSError):
        plan = json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes())
        return str(root) in (plan["root"], plan["original"])
    return False


def drain_log(path: Path) -> list[Any]:
    """Read and delete a JSON Lines file, dropping a last line that a killed process left incomplete."""
    if not path.exists():
        return []
    lines = path.read_bytes().split(b"\n")[:-1]
    path.unlink()
    return [json.loads(line) for line in lines]


class Checkout:
    """A temporary copy of a project version, in which commands run with a timeout."""

    def __init__(self, source: ProjectVersion, temporary_directory: Path, timeout_s: float) -> None:
        self.source, self.temporary_directory, self.timeout_s = source, temporary_directory, timeout_s
        self.directory = temporary_directory / "project" / source.root.name
        self.python = source.python
        self._is_clean = False
        self.track_statements([])

    def track_statements(self, statements: Iterable[StatementLocation]) -> StatementTracker:
        self._tracker = StatementTracker(
            self.temporary_directory, self.source.root, self.directory, statements
        )
        return self._tracker

    def reset_files(self) -> None:
        """Recreate the copy, discarding the files that earlier commands wrote."""
        if not self._is_clean:
            shutil.rmtree(self.directory, ignore_errors=True)
            self.source.write_to(self.directory)
            self._is_clean = True

    def run_command(
        self, command: str | Sequence[str], environment: Mapping[str, str] | None = None
    ) -> CommandResult:
        self._is_clean = False
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=self.directory,
                env={**self._build_environment(), **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            exit_code = None
            try:
                with suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(self.timeout_s)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES, 0))
            return CommandResult(exit_code, output.read().decode(errors="replace"))

    def _build_environment(self) -> dict[str, str]:
        inherited = get_subprocess_environment()
        roots = [root for root in ("src", "") if not (self.directory / root / "__init__.py").exists()]
        python_path = [
            str(INJECTED_DIRECTORY),
            *(str(self.directory / root) for root in roots),
            inherited.get("PYTHONPATH"),
        ]
        executable_paths = [
            Path(self.python).parent,
            self.directory / "node_modules" / ".bin",
            inherited.get("PATH", ""),
        ]
        return {
            **inherited,
            **self._tracker.environment,
            "PWD": str(self.directory),
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
            "PATH": os.pathsep.join(map(str, executable_paths)),
            "UV_NO_SYNC": "1",  # `uv run` would point the project's environment at this copy.
        }


@contextmanager
def create_checkout(source: ProjectVersion, timeout_s: float) -> Iterator[Checkout]:
    """Yield a `Checkout` of `source`. No files are copied until `reset_files` is called."""
    with create_temporary_directory() as temporary_directory:
        yield Checkout(source, temporary_directory, timeout_s)
