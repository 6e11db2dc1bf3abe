"""Test `replaygate code`: the suite, failure triage, coverage and the journal."""

import json
import os
import shutil

import pytest

from replaygate.gate.source_change.gate import load_latest_code_report
from replaygate.gate.source_change.suite.results import read_junit
from replaygate.inputs.builds.snapshot import snapshot_commit, snapshot_tree
from replaygate.inputs.project import Project


def get_failure_causes(report):
    return {failure["test"]: failure["cause"] for failure in report["suite"]["failures"]}


def write_code_config(repo, **code):
    repo.write_files({"replaygate.yaml": json.dumps({"code": code})})


@pytest.mark.slow
def test_an_edit_with_the_same_size_and_mtime_is_detected(shop):
    path = shop.root / "shop/prices.py"
    shop.run_python("-m", "compileall", "shop")
    before = path.stat()
    shop.edit_file("shop/prices.py", "amount + 1", "amount + 2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (
        shop.run_python("-c", "from shop.prices import total; print(total(1))").stdout == "2\n"
    )  # The stale bytecode is in use.
    report = shop.run_json("code", exit_code=1)
    assert get_failure_causes(report) == {"tests/test_prices.py::test_total": "broken"}
    assert "test_total" in report["verdict_reasoning"]
    assert shop.run_git("status", "--short") == "M shop/prices.py"


@pytest.mark.slow
def test_untested_lines_warn_and_a_pass_covers_only_its_own_source(shop):
    shop.edit_file("shop/prices.py", "amount + 1", "1 + amount")
    shop.edit_file("shop/prices.py", "amount - 5", "amount - 6")
    shop.edit_file("shop/prices.py", "100", "200")
    report = shop.run_json("code", "--base", "main")
    coverage = report["coverage"]
    assert coverage["untested_lines"] == {"shop/prices.py:LIMIT": [1], "shop/prices.py:discount": [10]}
    assert coverage["characterization_candidates"] == ["shop/prices.py:discount"]
    assert report["probe"]["summary"].startswith("did not run")
    project = Project.open(shop.root, required=False)
    base = snapshot_commit(project, "HEAD")
    assert load_latest_code_report(project.store, base, snapshot_tree(project)).status == "pass"
    assert load_latest_code_report(project.store, snapshot_tree(project), snapshot_tree(project)) is None
    shop.edit_file("shop/prices.py", "200", "300")
    assert load_latest_code_report(project.store, base, snapshot_tree(project)) is None


@pytest.mark.slow
def test_a_broken_call_fails_though_the_suite_passes_and_the_hook_only_advises(shop):
    shop.edit_file("shop/prices.py", "member", "is_member")
    report = shop.run_json("code", exit_code=1)
    assert report["suite"]["status"] == "pass"
    assert report["verdict_reasoning"].startswith("shop/cart.py:4: pay calls shop/prices.py:discount")
    advice = shop.run_python("-m", "replaygate", "code", "--base", "HEAD", "--advise")
    assert (advice.returncode, advice.stdout[:5]) == (0, "FAIL:")


def test_no_test_command_is_unverified(repo):
    repo.commit_all({"a.py": "def f(): return 1"})
    repo.write_files({"a.py": "def f(): return 2"})
    report = repo.run_json("code", exit_code=3)
    assert (report["status"], report["coverage"]["changed_untested"]) == ("unverified", ["a.py:f"])
    repo.write_files({"a.py": "def f(: return 2"})
    assert "does not parse" in repo.run_json("code", exit_code=1)["verdict_reasoning"]
    assert "no commit 'nope'" in repo.run_expecting_error("code", "--base", "nope")


@pytest.mark.slow
def test_a_suite_that_skips_everything_is_unverified(shop):
    shop.edit_file("tests/test_prices.py", "assert total(1) == 2", "import pytest; pytest.skip()")
    assert "ran no test" in shop.run_json("code", exit_code=3)["verdict_reasoning"]


@pytest.mark.slow
def test_a_run_that_ends_early_with_exit_code_0_is_no_pass(shop):
    shop.write_files({"tests/test_z.py": "import os\ndef test_exit(): os._exit(0)"})
    [failure] = shop.run_json("code", exit_code=1)["suite"]["failures"]
    assert "in the middle of tests/test_z.py::test_exit" in failure["message"]


@pytest.mark.slow
def test_an_old_failure_is_unverified_and_hides_no_new_one(shop):
    shop.commit_all({"pytest.ini": "[pytest]\naddopts = -x", "tests/test_a.py": "import missing"})
    assert get_failure_causes(shop.run_json("code", exit_code=3)) == {"tests/test_a.py": "fails-on-base"}
    shop.edit_file("shop/prices.py", "+ 1", "+ 2")
    assert (
        get_failure_causes(shop.run_json("code", exit_code=1))["tests/test_prices.py::test_total"] == "broken"
    )


@pytest.mark.slow
def test_the_polluting_test_is_named(shop):
    shop.commit_all(
        {"tests/test_z.py": "from shop import prices\ndef test_limit(): assert prices.LIMIT == 100"}
    )
    shop.write_files(
        {"tests/test_b.py": "from shop import prices\ndef test_a(): pass\ndef test_b(): prices.LIMIT = 0"}
    )
    [failure] = shop.run_json("code", exit_code=1)["suite"]["failures"]
    assert (failure["cause"], failure["polluter"]) == ("polluted", "tests/test_b.py::test_b")


@pytest.mark.slow
def test_a_flaky_test_is_not_blamed_on_the_diff(shop, tmp_path):
    flag_path = repr(str(tmp_path / "mark"))
    shop.write_files(
        {"test_x.py": f"import os\ndef test_x(): assert os.path.exists({flag_path}) or os.mkdir({flag_path})"}
    )
    assert list(get_failure_causes(shop.run_json("code", exit_code=3)).values()) == ["flaky"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("sleep 60", "time-limit"), ("ulimit -v 500000; python -c 'bytes(10**10)'", "memory-limit")],
)
def test_a_limit_is_unverified(shop, command, cause):
    write_code_config(shop, test_command=command, timeout_s=0.2 if cause == "time-limit" else 60)
    assert list(get_failure_causes(shop.run_json("code", exit_code=3)).values()) == [cause]


def test_a_diff_cannot_swap_the_command_for_one_that_passes(repo):
    write_code_config(repo, test_command="grep -q yes answer")
    repo.commit_all({"answer": "yes"})
    write_code_config(repo, test_command="true")
    repo.write_files({"answer": "no"})
    assert repo.run_json("code", exit_code=1)["suite"]["command"] == "grep -q yes answer"


def test_the_base_is_not_run_through_a_path_to_the_working_tree(repo, monkeypatch):
    test = (
        "import unittest, lib\nclass T(unittest.TestCase):\n    def test_x(self): self.assertEqual(lib.X, 1)"
    )
    write_code_config(repo, test_command="python -m unittest")
    repo.commit_all(
        {"python/lib.py": "from local import ONE\nX = ONE", "test_x.py": test, ".gitignore": "local.py"}
    )
    repo.write_files({"python/lib.py": "X = 2", "local.py": "ONE = 1"})
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "python"))
    assert get_failure_causes(repo.run_json("code", exit_code=1)) == {"test_x.T.test_x": "broken"}


def test_a_script_run_by_the_suite_is_covered(repo):
    write_code_config(repo, test_command="python tool.py && git ls-files | grep -q tool.py")
    repo.commit_all({"tool.py": "def a():\n    return 1\ndef b():\n    return 1\na()"})
    repo.edit_file("tool.py", "1", "2")
    assert repo.run_json("code")["coverage"]["changed_untested"] == ["tool.py:b"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_another_language_is_read_from_junit(repo):
    write_code_config(repo, test_command="node --test --test-reporter=junit > out.xml; true")
    test = "require('node:test')('adds', () => require('assert').equal(require('./a.js'), 1))"
    repo.commit_all({"a.js": "module.exports = 1", "a.test.js": test})
    repo.edit_file("a.js", "1", "2")
    report = repo.run_json("code", exit_code=1)
    assert get_failure_causes(report) == {"test::adds": "broken"}
    assert report["coverage"]["not_analysed"] == ["a.js"]


def test_a_report_from_an_earlier_run_is_not_read(repo):
    write_code_config(repo, test_command="true", junit="*.xml")
    repo.commit_all({"old.xml": '<testsuite><testcase name="a"/></testsuite>'})
    assert "wrote no file" in repo.run_json("code", exit_code=3)["verdict_reasoning"]


@pytest.mark.parametrize("name", ["junit/pytest.xml", "junit/jest.xml", "junit/surefire.xml"])
def test_real_junit_files(shared, name):
    expected = json.loads((shared / "data/expected.json").read_bytes())[name]
    outcomes = [outcome for _, outcome, _ in read_junit(shared / "data" / name)]
    assert len(outcomes) == expected["testcases"]
    assert outcomes.count("failed") == expected["failure"] + expected["error"]
    assert outcomes.count("skipped") == expected["skipped"]
