"""Run a test command, and collect the outcome of each test."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from replaygate.gate.source_change.checkout import Checkout, CommandResult, drain_log
from replaygate.gate.source_change.injected.replaygate_pytest import (
    RESULTS_VARIABLE,
    SELECTION_VARIABLE,
    STARTED,
)
from replaygate.model.code_report import Cause

SuiteTestResult = tuple[str, str, str]
"""A test's id, then `passed`, `failed` or `skipped`, then its message."""

COMMAND_TEST_ID = "(the test command)"
_OUT_OF_MEMORY = re.compile(
    r"^(E +)?\S*MemoryError\b|heap out of memory|runtime: out of memory|Cannot allocate memory"
    r"|memory allocation of \d+ bytes failed|java\.lang\.OutOfMemoryError",
    re.MULTILINE,
)
_TIMED_OUT = re.compile(r"Timeout \(?>[\d.]+s|Exceeded timeout of|panic: test timed out|\++ Timeout \++")
_KILLED_EXIT_CODES, _CPU_LIMIT_EXIT_CODES = (-9, 137), (-24, 152, 124)
_NONE_RAN = re.compile(r"^(Ran 0 tests|No tests found|[#\u2139] pass 0$)", re.MULTILINE)
_UNITTEST = re.compile(
    r"^(?:FAIL|ERROR): \S+ \((\S+)\).*?\n-{70}\n(.*?)\n\n(?=[=-]{70})", re.MULTILINE | re.DOTALL
)


@dataclass
class SuiteRun:
    result: CommandResult
    is_selectable: bool = False
    """Whether single tests can be run again."""
    outcomes: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """The message of each failed test."""
    report_errors: list[str] = field(default_factory=list)

    def add_results(self, results: Iterable[SuiteTestResult]) -> None:
        """Record `results`. A test that is listed more than once fails if any of its entries failed."""
        for test, outcome, message in results:
            if outcome == "failed":
                self.failures.setdefault(test, message)
            if self.outcomes.get(test, "skipped") == "skipped" or outcome == "failed":
                self.outcomes[test] = outcome

    @property
    def ran_nothing(self) -> bool:
        if self.outcomes:
            return set(self.outcomes.values()) == {"skipped"}
        return (self.result.exit_code == 5 and "no tests ran" in self.result.output) or (
            self.result.exit_code in (0, 5)
            and (self.is_selectable or bool(_NONE_RAN.search(self.result.output)))
        )

    def detect_resource_limit(self, test: str) -> Cause | None:
        """Return the resource limit that made `test` fail, or None."""
        code = self.result.exit_code if test == COMMAND_TEST_ID else 1
        if code in _KILLED_EXIT_CODES or _OUT_OF_MEMORY.search(self.failures[test]):
            return "memory-limit"
        if code is None or code in _CPU_LIMIT_EXIT_CODES or _TIMED_OUT.search(self.failures[test]):
            return "time-limit"
        return None


@dataclass(frozen=True)
class SuiteRunner:
    checkout: Checkout
    command: str
    junit: str | None = None

    def run_tests(self, test_ids: Sequence[str] | None = None) -> SuiteRun:
        checkout_copy = self.checkout
        checkout_copy.reset_files()
        log, selection = (
            checkout_copy.temporary_directory / "results.jsonl",
            checkout_copy.temporary_directory / "selection.json",
        )
        plugins = ",".join(filter(None, (os.environ.get("PYTEST_PLUGINS"), "replaygate_pytest")))
        environment = {"PYTEST_PLUGINS": plugins, RESULTS_VARIABLE: str(log)}
        if test_ids is not None:
            selection.write_text(json.dumps(list(test_ids)))
            environment[SELECTION_VARIABLE] = str(selection)
        old_reports = self._scan_report_mtimes()
        command = re.sub(
            re.escape(str(checkout_copy.source.root)) + r"(?![\w.-])",
            lambda _: str(checkout_copy.directory),
            self.command,
        )
        run = SuiteRun(checkout_copy.run_command(command, environment), is_selectable=log.exists())
        logged = drain_log(log)
        run.add_results((test, outcome, message) for test, outcome, message in logged if outcome != STARTED)
        unfinished = [test for test, _, _ in logged if test not in run.outcomes]
        self._add_reports(
            run,
            [
                path
                for path, mtime_ns in self._scan_report_mtimes().items()
                if old_reports.get(path) != mtime_ns
            ],
        )
        if not run.outcomes:
            matches = _UNITTEST.findall(run.result.output) if run.result.exit_code else ()
            run.failures.update((test, trace.splitlines()[-1]) for test, trace in matches)
        # Test runners exit with a small positive code when tests fail; any other code means an interrupted
        # run.
        was_interrupted = run.result.exit_code is None or not 0 <= run.result.exit_code < 124
        if was_interrupted or (run.result.exit_code and not run.failures and not run.ran_nothing):
            run.failures[COMMAND_TEST_ID] = run.result.output[-2000:].strip()
        elif unfinished:
            run.failures[COMMAND_TEST_ID] = f"the run ended in the middle of {unfinished[0]}"
        return run

    def _add_reports(self, run: SuiteRun, reports: list[Path]) -> None:
        expected = bool(self.junit)
        for path in reports:
            head = path.read_bytes()[:1000]
            if (b"<testsuite" not in head and not self.junit) or (
                run.is_selectable and b'name="pytest' in head
            ):
                continue
            try:
                run.add_results(read_junit(path))
            except ElementTree.ParseError as error:
                run.report_errors.append(f"{path.name} is not JUnit XML ({error})")
            expected = True
        if expected and not run.outcomes:
            run.report_errors.append(
                f"the command wrote no file with a test in it ({self.junit or 'JUnit XML'})"
            )

    def _scan_report_mtimes(self) -> dict[Path, int]:
        directory = self.checkout.directory
        if self.junit:
            paths: Iterable[Path] = directory.glob(self.junit)
        else:
            paths = (
                Path(parent, name)
                for parent, _, names in os.walk(directory)
                for name in names
                if name.endswith(".xml")
            )
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


def read_junit(path: Path) -> Iterator[SuiteTestResult]:
    from junitparser import TestCase

    # Iterate over test cases, not suites: Node.js writes cases outside any suite.
    for case in map(TestCase.fromelem, ElementTree.parse(path).iter("testcase")):
        test = "::".join(filter(None, (case.classname, case.name)))
        if case.is_failure or case.is_error:
            yield (
                test,
                "failed",
                "\n".join(problem.message or problem.text or "" for problem in case.result)[:1000],
            )
        else:
            yield test, "skipped" if case.is_skipped else "passed", ""
