"""Drive replaygate as a user does: through files in a directory and the command line."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple
from unittest import mock

import pytest
import yaml
from click.testing import CliRunner

from replaygate.cli.main import main
from replaygate.cli.options import EXIT_CODES, EXIT_USAGE


class CliResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_main(*arguments):
    """Call the real `main()` with `arguments`, and return its exit code and output.

    `main()` passes an unexpected exception to `sys.excepthook` and exits with 2, as for a usage error.
    Here the hook raises it again, so that it fails the test. The garbage collector is left untuned.
    """
    with (
        mock.patch.object(sys, "argv", ["replaygate", *map(str, arguments)]),
        mock.patch.object(sys, "excepthook", _reraise_exception),
        mock.patch(f"{main.__module__}.gc"),
        CliRunner().isolation() as (stdout, stderr, _),
    ):
        with pytest.raises(SystemExit) as exit_info:
            main()
        sys.stdout.flush()
        sys.stderr.flush()
        return CliResult(exit_info.value.code or 0, stdout.getvalue().decode(), stderr.getvalue().decode())


def _reraise_exception(exception_type, exception, traceback):
    raise exception


class JsonReport(dict):
    @property
    def verdict(self):
        return self["verdict"]

    def get_codes(self, severity=None):
        return {finding["code"] for finding in self["findings"] if severity in (None, finding["severity"])}

    def get_message(self, code):
        return next(finding["message"] for finding in self["findings"] if finding["code"] == code)

    def filter_by_status(self, status):
        return {result["case_id"] for result in self["results"] if result["status"] == status}

    def get_case(self, case_id=None):
        (match,) = [result for result in self["results"] if case_id in (None, result["case_id"])]
        return match


class ProjectFixture:
    """A project directory with helpers to write its files and run the CLI in it."""

    def __init__(self, root):
        self.root = root
        self.baseline = "none"
        root.mkdir(parents=True, exist_ok=True)

    def write_files(self, files):
        """Write `files` by path.

        Text is dedented, bytes are written unchanged, None deletes, and anything else becomes YAML.
        """
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_text(
                    textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content)
                )
        return self

    def write_json(self, name, value):
        return self.write_files({name: json.dumps(value).encode()})

    def write_agent(self, source, cases=None, **config):
        """Write a project whose `agent.py` defines `reply`. `cases` is one case or a list."""
        config["agent"] = {"entrypoint": "agent:reply"} | config.get("agent", {})
        self.write_files(
            {"agent.py": "import replaygate\n" + textwrap.dedent(source), "replaygate.yaml": config}
        )
        return self.write_files({"cases/all.yaml": cases}) if cases is not None else self

    def allow_probe_writes(self):
        """Let trials really write next to the project, where a test observes what they did."""
        config = yaml.safe_load((self.root / "replaygate.yaml").read_text())
        config["agent"]["writable_paths"] = [str(self.root.parent)]
        return self.write_files({"replaygate.yaml": config})

    def edit_file(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text, f"{name} has no {old!r}"
        (self.root / name).write_text(text.replace(old, new))
        return self

    def run_cli(self, *arguments):
        """Call `main()` in this process, which saves the imports. `process` starts a subprocess."""
        with contextlib.chdir(self.root):
            return run_main(*arguments)

    def run_subprocess(self, *arguments, env=None):
        command = [sys.executable, "-P", "-m", "replaygate", *map(str, arguments)]
        environment = os.environ | (env or {})
        completed = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, text=True, timeout=300
        )
        assert "error: replaygate failed: " not in completed.stderr, completed.stderr
        return CliResult(completed.returncode, completed.stdout, completed.stderr)

    def run_ok(self, *arguments):
        result = self.run_cli(*arguments)
        assert result.code == 0, result
        return result

    def run_expecting_error(self, *arguments):
        """Run a command that must exit with code 2, and return its error output."""
        result = self.run_cli(*arguments)
        assert result.code == EXIT_USAGE, result
        return result.err

    def create_build(self):
        return self.run_ok("build").out.strip()

    def set_baseline(self):
        self.baseline = self.create_build()
        return self

    def run_gate(self, *arguments):
        """Gate against `baseline`, and check that the exit code and the counts agree with the report."""
        result = self.run_cli("run", "--json", "--baseline", self.baseline, *arguments)
        assert result.code != EXIT_USAGE, result.err
        report = JsonReport(result.json)
        assert result.code == EXIT_CODES[report.verdict]
        assert sum(report["counts"].values()) == len(report["results"])
        return report

    def run_git(self, *arguments):
        identity = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "init.defaultBranch=main",
        ]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.root, text=True).strip()

    def commit_all(self):
        if not (self.root / ".git").exists():
            self.run_git("init", "-q")
        self.run_git("add", "-A")
        self.run_git("commit", "-qm", "change", "--allow-empty")
        return self.run_git("rev-parse", "HEAD")
