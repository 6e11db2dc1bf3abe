"""Classify test failures, ruling out other causes before attributing one to the diff."""

from collections.abc import Iterator
from dataclasses import replace

from replaygate.gate.source_change.checkout import Checkout
from replaygate.gate.source_change.suite.results import COMMAND_TEST_ID, SuiteRun, SuiteRunner
from replaygate.model.code_report import Failure, Status, Suite
from replaygate.model.text import format_count

_MAX_BISECTIONS = 3  # Each costs about two runs of the suite.
_LIMIT_MESSAGES = {
    "time-limit": "hit a time limit (the gate's own is `code.timeout_s`)",
    "memory-limit": "ran out of memory or was killed by the system",
}


def triage_suite(runner: SuiteRunner, run: SuiteRun, base: Checkout) -> Suite:
    failures = sorted(
        _classify_failures(runner, run, base), key=lambda failure: not failure.is_caused_by_diff
    )
    status: Status = "unverified"
    if failures:
        first = failures[0]
        status = "fail" if first.is_caused_by_diff else "unverified"
        others = f" ({len(failures) - 1} more failed)" if len(failures) > 1 else ""
        summary = f"{first.test} {first.explanation}{others}"
    elif run.report_errors:
        summary = f"the results cannot be read: {run.report_errors[0]}"
    elif run.ran_nothing:
        summary = f"`{runner.command}` ran no test"
    else:
        passed = list(run.outcomes.values()).count("passed")
        status, summary = (
            "pass",
            f"{format_count(passed, 'test')} passed" if passed else f"`{runner.command}` passed",
        )
    outcomes = list(run.outcomes.values())
    tests, skipped = (len(outcomes), outcomes.count("skipped")) if outcomes else (None, None)
    return Suite(status, summary, runner.command, run.result.exit_code, tests, skipped, failures)


def _classify_failures(runner: SuiteRunner, run: SuiteRun, base: Checkout) -> Iterator[Failure]:
    suspects = []
    for test, message in run.failures.items():
        if limit := run.detect_resource_limit(test):
            yield Failure(test, limit, _LIMIT_MESSAGES[limit], message)
        else:
            suspects.append(test)
    if not suspects:
        return
    base_run = replace(runner, checkout=base).run_tests()
    shared = [test for test in suspects if _is_failing_on_base(test, run, base_run)]
    for test in shared:
        yield Failure(test, "fails-on-base", "fails on the base too", run.failures[test])
    if suspects := [test for test in suspects if test not in shared]:
        yield from _classify_new_failures(runner, run, suspects)


def _is_failing_on_base(test: str, run: SuiteRun, base_run: SuiteRun) -> bool:
    # A base whose tests run to completion does not share a startup failure.
    if test == COMMAND_TEST_ID:
        return bool(base_run.failures) and (
            bool(run.outcomes) or not base_run.outcomes or test in base_run.failures
        )
    if test in base_run.outcomes:
        return test in base_run.failures
    # The base never reached this test: its file failed to load, or the run crashed.
    return not base_run.failures.keys().isdisjoint({test, test.partition("::")[0], COMMAND_TEST_ID})


def _classify_new_failures(runner: SuiteRunner, run: SuiteRun, suspects: list[str]) -> Iterator[Failure]:
    selectable = run.is_selectable and COMMAND_TEST_ID not in suspects
    if not selectable:
        rerun = runner.run_tests()
        for test in suspects:
            if test in rerun.failures:
                yield Failure(test, "broken", "fails twice here, and not on the base", run.failures[test])
            else:
                yield Failure(test, "flaky", "failed, then passed when run again", run.failures[test])
        return
    isolated_run = runner.run_tests(suspects)
    bisection_count = 0
    for test in suspects:
        message = run.failures[test]
        if test in isolated_run.failures:
            yield Failure(test, "broken", "fails alone too, and not on the base", message)
        elif (bisection_count := bisection_count + 1) <= _MAX_BISECTIONS and (
            polluter := _find_polluter(runner, run, test)
        ):
            explanation = f"passes alone and on the base, and now fails when run with {polluter}"
            yield Failure(test, "polluted", explanation, message, polluter)
        else:
            yield Failure(test, "flaky", "passes alone, and no test was found to pollute it", message)


def _find_polluter(runner: SuiteRunner, run: SuiteRun, victim: str) -> str | None:
    """Return the test or files that make `victim` fail, bisecting by file and then by test."""

    def is_failing_with(others: list[str]) -> bool:
        return victim in runner.run_tests([*others, victim]).failures

    def bisect_suspects(suspects: list[str]) -> list[str]:
        while len(suspects) > 1:
            halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            if (failing_half := next(filter(is_failing_with, halves), None)) is None:
                break
            suspects = failing_half
        return suspects

    files = list(dict.fromkeys(test.partition("::")[0] for test in run.outcomes))
    if not is_failing_with(files):
        return None
    files = bisect_suspects(files)
    tests = [test for test in run.outcomes if test.partition("::")[0] in files and test != victim]
    tests = bisect_suspects(tests) if len(files) == 1 else []
    culprits = tests if len(tests) == 1 else files
    # Bisecting a flaky test can yield a culprit by chance, so the result must be reproducible.
    is_reproducible = all(is_failing_with(culprits) and not is_failing_with([]) for _ in range(2))
    return " and ".join(culprits) if is_reproducible else None
