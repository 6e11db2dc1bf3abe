"""Run every check of the source-change gate on two versions of a project."""

import shlex
import subprocess
from collections.abc import Iterator

import msgspec

from replaygate.gate.source_change.analysis.diff import SourceDiff
from replaygate.gate.source_change.analysis.modules import is_test_path
from replaygate.gate.source_change.analysis.radius import BlastRadius
from replaygate.gate.source_change.checkout import Checkout, create_checkout
from replaygate.gate.source_change.coverage import collect_tracked_statements, measure_coverage
from replaygate.gate.source_change.judge_review import review_diff, select_code_judge
from replaygate.gate.source_change.pins.validation import check_pins
from replaygate.gate.source_change.replay_coverage import replay_with_coverage
from replaygate.gate.source_change.source import ProjectVersion
from replaygate.gate.source_change.suite.discovery import find_test_command
from replaygate.gate.source_change.suite.results import SuiteRunner
from replaygate.gate.source_change.suite.triage import triage_suite
from replaygate.gate.source_change.verdict import decide_code_status, sort_impacts
from replaygate.model.code import CodeConfig
from replaygate.model.code_report import CodeReport, Impact, Suite
from replaygate.model.config import CONFIG_FILE

NO_TEST_COMMAND_MESSAGE = (
    f"no test command was found, so nothing was tested; set `code.test_command` in {CONFIG_FILE}"
)
_STATUSES = ("pass", "unverified", "fail")


def get_code_config(source: ProjectVersion) -> CodeConfig:
    return source.build.config.code or CodeConfig()


def check_source_change(
    base: ProjectVersion, candidate: ProjectVersion, *, allow_judge_requests: bool = True
) -> CodeReport:
    """Return the redacted report of the pins, test suite, coverage, static analysis and judge review."""
    project, config = candidate.project, get_code_config(candidate)
    judge = select_code_judge(base.build.config) or select_code_judge(candidate.build.config)
    radius = BlastRadius(SourceDiff(base.files, candidate.files), config.high_blast_radius)
    tracked_statements = collect_tracked_statements(radius)
    with (
        create_checkout(candidate, config.timeout_s) as candidate_checkout,
        create_checkout(base, config.timeout_s) as base_checkout,
    ):
        tracker = candidate_checkout.track_statements(tracked_statements)
        pins = list(check_pins(radius.diff, candidate_checkout, base_checkout))
        suite = max(
            _run_suites(candidate_checkout, base_checkout), key=lambda suite: _STATUSES.index(suite.status)
        )
        reached = {statement for statement, _ in tracker.drain_hits()}
    replayed = replay_with_coverage(candidate, tracked_statements)
    coverage = measure_coverage(radius, reached, replayed.statements, config.max_candidates)
    coverage.notes += replayed.notes
    probe, claims = review_diff(project, judge, radius, allow_judge_requests)
    impacts = sort_impacts(
        [*radius.impacts, *_find_syntax_impacts(radius.diff, candidate.python), *pins, *claims]
    )
    status, reasoning = decide_code_status(suite, impacts, coverage, probe)
    digests = base.build.source_digest, candidate.build.source_digest
    label = base.commit or base.label
    report = CodeReport(status, reasoning, suite, impacts, coverage, radius.symbols, probe, label, *digests)
    return msgspec.convert(project.redactor.redact_value(msgspec.to_builtins(report)), CodeReport)


def _run_suites(candidate_checkout: Checkout, base_checkout: Checkout) -> Iterator[Suite]:
    """Run the test commands of both versions in `candidate_checkout`, and yield the results.

    The base's command also runs, so a diff cannot substitute one that always passes.
    """
    config, base_config = get_code_config(candidate_checkout.source), get_code_config(base_checkout.source)
    command = _format_test_command(config) or find_test_command(
        candidate_checkout.source.files, candidate_checkout.python
    )
    if command is None:
        yield Suite("unverified", NO_TEST_COMMAND_MESSAGE)
    for line, junit in {_format_test_command(base_config): base_config.junit, command: config.junit}.items():
        if line:
            runner = SuiteRunner(candidate_checkout, line, junit)
            yield triage_suite(runner, runner.run_tests(), base_checkout)


def _format_test_command(config: CodeConfig) -> str | None:
    command = config.test_command
    return (shlex.join(command) if isinstance(command, list) else (command or "").strip()) or None


def _find_syntax_impacts(diff: SourceDiff, python: str) -> Iterator[Impact]:
    """Yield an impact for each non-test file that the diff makes unparsable.

    The project's interpreter `python` decides, because it may support newer syntax than this one.
    """
    for path in diff.unparsable_paths:
        error, was_broken = (
            diff.head_index.get_module(path).error,
            diff.base_index.get_module(path).error is not None,
        )
        if error is None or was_broken or is_test_path(path):
            continue
        script = "import ast, sys; ast.parse(sys.stdin.buffer.read())"
        if subprocess.run(
            [python, "-I", "-c", script], input=diff.after[path], capture_output=True
        ).returncode:
            yield Impact("violated", "syntax", path, error.lineno or 1, f"does not parse: {error.msg}")
        else:
            message = "was not analysed: run replaygate on a Python as new as the project's"
            yield Impact("at-risk", "unparsed", path, error.lineno or 1, message)
