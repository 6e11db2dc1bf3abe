"""How `main()` reports errors, as seen through the in-process test helper."""

import gc
from unittest import mock

import click
import pytest

from replaygate.cli.main import cli, main
from replaygate.errors import UsageError

API_KEY = "sk-" + "a1B2" * 10


@pytest.mark.parametrize("error_type", [UsageError, OSError])
def test_an_expected_error_is_redacted_and_printed_as_json(project, error_type):
    with mock.patch.object(cli, "invoke", side_effect=error_type(f"invalid key {API_KEY}")):
        result = project.run_cli("build", "--json")
    assert (result.code, result.err) == (2, f"error: {result.json['error']}\n")
    assert "invalid key" in result.err and API_KEY not in result.err


def test_an_unknown_option_prints_the_usage_and_a_json_error(project):
    result = project.run_cli("build", "--json", "--unknown")
    assert result.code == 2 and "--unknown" in result.json["error"]
    assert result.err.startswith("Usage: replaygate build")


def test_an_interrupt_exits_with_130(project):
    with mock.patch.object(cli, "invoke", side_effect=click.Abort):
        assert project.run_cli("build").code == 130


def test_an_unexpected_exception_does_not_count_as_a_usage_error_in_tests(project):
    with mock.patch.object(cli, "invoke", side_effect=KeyError("bug")), pytest.raises(KeyError, match="bug"):
        project.run_expecting_error("build")


def test_an_unexpected_exception_exits_with_2_and_not_with_the_code_of_block(capsys):
    with (
        mock.patch.object(cli, "main", side_effect=KeyError("bug")),
        mock.patch(f"{main.__module__}.gc"),
        pytest.raises(SystemExit, match=r"^2$"),
    ):
        main()
    assert "error: replaygate failed: KeyError('bug')" in capsys.readouterr().err


def test_garbage_collector_tuning_does_not_leak_into_the_test_process(project):
    threshold, freeze_count = gc.get_threshold(), gc.get_freeze_count()
    project.run_ok("--version")
    assert gc.get_threshold() == threshold
    assert gc.get_freeze_count() <= freeze_count
