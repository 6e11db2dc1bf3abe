"""What the `python` level cannot contain does not run until `agent.allow_uncontained` lists it."""

import os
import re
import subprocess
import sys

import pytest
import yaml

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def force_python_level(monkeypatch):
    monkeypatch.setenv("REPLAYGATE_CONTAINMENT", "python")


def parse_advice(report, case_id=None):
    """Return the `allow_uncontained` list that the reason of a skipped case suggests."""
    reason = report.get_case(case_id)["reason"]
    assert "really makes its writes and connections" in reason
    return yaml.safe_load(re.search(r"agent: \{.*?\}", reason)[0])["agent"]["allow_uncontained"]


def test_a_refusal_names_the_program_or_driver_to_list(write_actions, listen, outside):
    listener = listen()
    expected = {
        "run_program": ("touch", "subprocess.run(['touch', NEW])"),
        "run_shell": ("sh", "os.popen(f'touch {NEW}').read()"),
        "replace_process": ("touch", "os.execvp('touch', ['touch', NEW])"),
        "spawn": ("touch", "os.spawnlp(os.P_WAIT, 'touch', 'touch', NEW)"),
        "posix_spawn": ("touch", "os.posix_spawnp('touch', ['touch', NEW], os.environ)"),
        "start_pool": ("multiprocessing", "multiprocessing.get_context('spawn').Pool(1)"),
        "connect": ("psycopg2", "import psycopg2; psycopg2.connect(host='127.0.0.1', port=PORT)"),
        "open_channel": ("grpc", "import grpc; grpc.insecure_channel(f'127.0.0.1:{PORT}')"),
        "start_loop": ("uvloop", "import uvloop; uvloop.new_event_loop()"),
        "write_frame": ("polars", "import polars; polars.DataFrame({'a': [1]}).write_csv(file=NEW)"),
        "attach": ("sqlite3", "sqlite3.connect(':memory:').execute('attach ? as new', [NEW])"),
    }
    preamble = f"import multiprocessing; NEW, PORT = '{outside}/new', {listener.port}"
    report = write_actions({name: action for name, (_, action) in expected.items()}, preamble).run_gate()
    assert (report.verdict, report["evaluation"]["containment"]) == ("INCOMPLETE", "python")
    for case_id, (name, _) in expected.items():
        assert parse_advice(report, case_id) == [name]
    assert not listener.was_reached() and not (outside / "new").exists()


def test_following_the_advice_runs_only_what_it_names(write_actions, outside):
    # `mkdir` fails unless the previous trial's directory was removed.
    actions = {f"create_{index}": "subprocess.run(['mkdir', 'output'], check=True)" for index in range(5)}
    actions["load"] = "assert ctypes.CDLL(None).abs(-1) == 1"
    report = write_actions(actions, swallow_errors=False).set_baseline().run_gate()
    assert "RAN_UNCONTAINED" not in report.get_codes()
    agent = {
        "allow_uncontained": [*parse_advice(report, "create_0"), *parse_advice(report, "load"), "unused*"]
    }
    report = write_actions(actions, swallow_errors=False, agent=agent).run_gate()
    assert (report.verdict, report.filter_by_status("unchanged")) == ("PASS", set(actions))
    assert report.get_message("RAN_UNCONTAINED").startswith("ctypes, mkdir ran uncontained")

    report = write_actions(actions | {"load": f"os.system('touch {outside}/new')"}, agent=agent).run_gate()
    assert parse_advice(report, "load") == ["sh"] and not (outside / "new").exists()


def test_a_command_does_not_run_until_it_is_listed(project, outside):
    agent = {"command": ["sh", "agent.sh"]}
    files = {
        "agent.sh": f"""touch {outside}/new; echo '{{"output": "done"}}'""",
        "cases/a.yaml": {"id": "one", "input": "hi", "expect": {"output": {"equals": "done"}}},
    }
    report = project.write_files(files | {"replaygate.yaml": {"agent": agent}}).run_gate()
    assert report.verdict == "INCOMPLETE" and not (outside / "new").exists()
    agent["allow_uncontained"] = parse_advice(report, "one")
    report = project.write_files({"replaygate.yaml": {"agent": agent}}).run_gate()
    assert report.get_codes() == {"NO_BASELINE", "RAN_UNCONTAINED"} and (outside / "new").exists()


def test_the_report_names_a_program_that_a_scorer_ran(write_actions):
    config = {"scorers": {"quality": "scoring:score"}, "agent": {"allow_uncontained": ["tr*"]}}
    source = "import subprocess\ndef score(case, trace):\n    return 1 - subprocess.call(['true'])"
    report = write_actions({"idle": "pass"}, **config).write_files({"scoring.py": source}).run_gate()
    assert report.get_message("RAN_UNCONTAINED").startswith("true ran uncontained")


RUN_WITHOUT_LINUX_MODULES = """
import os, runpy, select, sys
sys.modules["seccompy"] = None
del os.eventfd, os.getxattr, os.O_TMPFILE, os.O_PATH, select.epoll
runpy.run_module("replaygate", run_name="__main__")
"""


def test_the_gate_falls_back_without_seccompy(write_actions, outside, tmp_path):
    project = write_actions({"append": f"open('{outside}/data.txt', 'a')", "idle": "pass"})
    (long_directory := tmp_path / ("long" * 30)).mkdir()  # too long for the address of a Unix socket
    environment = os.environ | {"REPLAYGATE_CONTAINMENT": "", "TMPDIR": str(long_directory)}
    command = [sys.executable, "-P", "-c", RUN_WITHOUT_LINUX_MODULES, "run", "--baseline", "none"]
    result = subprocess.run(command, cwd=project.root, env=environment, capture_output=True, text=True)
    assert "Containment: python" in result.stdout and "1 skipped" in result.stdout, result.stderr
    assert f"agent:append tried to write {outside}/data.txt" in result.stdout
