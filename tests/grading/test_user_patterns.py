"""Each consumer of user-supplied patterns has a timeout, and the recorder's redactor installs no handler."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from replaygate.model.config import Config, RedactConfig
from replaygate.model.patterns import UndecidedError, matches_pattern
from replaygate.sdk.patterns import SlowPatternError

# Takes seconds without a timeout, so that a missing timeout fails the test instead of hanging it.
SLOW_PATTERN, BACKTRACKING_INPUT = r"(a|aa)+$", "a" * 38 + "!"


def match_expectation(text):
    return matches_pattern(SLOW_PATTERN, text)


def match_tool_error(text):
    return Config(tool_errors=SLOW_PATTERN).build_tool_rules().is_failed_call(text, None)


def match_redaction(text):
    return RedactConfig(patterns=[SLOW_PATTERN]).create_redactor().redact_text(text) != text


@pytest.mark.slow
@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize(
    ("match_text", "expected_error"),
    [
        (match_expectation, UndecidedError),
        (match_tool_error, SlowPatternError),
        (match_redaction, SlowPatternError),
    ],
)
def test_a_pattern_matches_and_times_out_on_any_thread(monkeypatch, match_text, expected_error, in_thread):
    monkeypatch.setattr("replaygate.sdk.patterns.MATCH_TIMEOUT_S", 0.1)

    def run_match(text):
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(match_text, text).result() if in_thread else match_text(text)

    assert (run_match("baa"), run_match("aab")) == (True, False)
    with pytest.raises(expected_error, match="simplify it"):
        run_match(BACKTRACKING_INPUT)


def test_importing_the_gate_does_not_make_the_default_redactor_install_a_signal_handler():
    code = """
import signal, replaygate.model.patterns
from replaygate.sdk.redaction import Redactor
assert Redactor(["acme"]).redact_text("acme").startswith("[redacted:custom:")
assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL
"""
    subprocess.run([sys.executable, "-c", code], check=True)
