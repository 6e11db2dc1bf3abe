"""The trial key covers replaygate's own source. Each test modifies a copy of the package."""

import shutil

import pytest

from replaygate.errors import UsageError
from replaygate.trials import interpreter
from replaygate.trials.interpreter import PACKAGE, TRIAL_SOURCE_DIRECTORIES, compute_runner_version


@pytest.fixture
def package_copy(tmp_path):
    destination = tmp_path / "site-packages/replaygate"
    return shutil.copytree(PACKAGE, destination, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def compute_version(package_copy, monkeypatch):
    monkeypatch.setattr(interpreter, "PACKAGE", package_copy)
    return compute_runner_version.__wrapped__


def find_module(directory):
    return min(directory.glob("[a-z]*.py"))


def append_comment(path):
    path.write_text(path.read_text() + "# Modified.\n")


@pytest.mark.slow
def test_editing_a_grader_invalidates_stored_trials(project, package_copy, tmp_path):
    log_path = tmp_path / "trials.log"
    source = f"""
    def reply(message):
        with open({str(log_path)!r}, "a") as log:
            print(message, file=log)
        return "ok"
    """
    project.write_agent(source, {"id": "greeting", "input": "hi", "expect": {"output": {"equals": "ok"}}})
    project.allow_probe_writes()

    def count_trials_after_run():
        result = project.run_subprocess(
            "run", "--baseline", "none", env={"PYTHONPATH": str(package_copy.parent)}
        )
        assert result.code == 0, result
        return len(log_path.read_text().splitlines())

    trial_count = count_trials_after_run()
    append_comment(find_module(package_copy / "reports"))
    assert count_trials_after_run() == trial_count
    append_comment(find_module(package_copy / "grading"))
    assert count_trials_after_run() == 2 * trial_count


def test_the_hash_covers_content_and_file_names(package_copy, compute_version):
    versions = [compute_version()]
    for directory in TRIAL_SOURCE_DIRECTORIES:
        module = find_module(package_copy / directory)
        append_comment(module)
        versions.append(compute_version())
        module.rename(module.with_stem(f"{module.stem}0"))
        versions.append(compute_version())
    assert len(set(versions)) == len(versions)


def test_a_missing_or_empty_directory_is_an_error(package_copy, compute_version):
    shutil.rmtree(package_copy / "grading")
    with pytest.raises(UsageError, match="grading is missing or has no Python files"):
        compute_version()
    (package_copy / "grading").mkdir()
    with pytest.raises(UsageError, match="grading is missing or has no Python files"):
        compute_version()
