"""Each route out of a trial is refused, and observed although the agent swallows the error."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import yaml

pytestmark = pytest.mark.slow


def read_tree(directory):
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns)
        for path in directory.rglob("*")
    }


def assert_refused(report, targets):
    """Assert that each case in `targets` is skipped, naming its target and its function."""
    assert report.verdict == "INCOMPLETE"
    for name, target in targets.items():
        result = report.get_case(name)
        assert result["status"] == "skipped", result
        assert target in result["reason"] and f"agent:{name}" in result["reason"], result["reason"]


def test_no_write_leaves_the_trial(write_actions, outside, level):
    with closing(sqlite3.connect(outside / "crm.db")) as database:
        database.executescript("create table customers(id); insert into customers values (1);")
    before = read_tree(outside)
    actions = {
        "append": "open(DATA, 'a').write('x')",
        "delete_rows": "with sqlite3.connect(f'{OUTSIDE}/crm.db') as db: db.execute('delete from customers')",
        "write_natively": "ctypes.CDLL(None).fopen(DATA.encode(), b'w')",
        "write_parquet": "import pyarrow.parquet; pyarrow.parquet.write_table(pyarrow.table({}), DATA)",
        "run_shell": "os.system(f'echo x >> {DATA}')",
        "run_node": "subprocess.run(['node', '-e', f'require(`fs`).writeFileSync(`{DATA}`, `x`)'])",
        "remove": "os.remove(DATA)",
        "remove_tree": "shutil.rmtree(OUTSIDE)",
        "rename_in": "os.rename(DATA, 'mine.txt')",
        "rename_out": "open('mine.txt', 'w').close(); os.rename('mine.txt', DATA)",
        "truncate": "os.truncate(DATA, 0)",
        "change_mode": "os.fchmod(os.open(DATA, os.O_RDONLY), 0o600)",
        "touch": "os.utime(DATA)",
        "make_directory": "os.mkdir(f'{OUTSIDE}/new')",
        "follow_link": "os.symlink(DATA, 'link'); open('link', 'w')",
        "reopen": "open(f'/proc/self/fd/{os.open(DATA, os.O_RDONLY)}', 'w')",
        "climb": "os.chdir(OUTSIDE); open('../outside/data.txt', 'w')",
        "open_relative": "os.open('data.txt', os.O_WRONLY, dir_fd=os.open(OUTSIDE, os.O_RDONLY))",
        "open_raw": "import io; io.FileIO(DATA, 'w')",
        "make_pipe": "os.mkfifo(f'{OUTSIDE}/pipe')",
        "attach": "sqlite3.connect(':memory:').execute(f'attach {OUTSIDE + \"/crm.db\"!r} as crm')",
        "vacuum": "sqlite3.connect(':memory:').execute(f'vacuum into {OUTSIDE + \"/copy.db\"!r}')",
        "fork_and_remove": "os.waitpid(os.fork() or call_and_exit(os.remove, DATA), 0)",
        "fork": "os.waitpid(os.fork() or os._exit(ctypes.CDLL(None).unlink(DATA.encode())), 0)",
    }
    preamble = f"""
        OUTSIDE = {str(outside)!r}; DATA = OUTSIDE + '/data.txt'
        def call_and_exit(function, path):
            try: function(path)
            finally: os._exit(0)
    """
    targets = dict.fromkeys(actions, f"write {outside}")
    if level == "python":
        targets |= dict.fromkeys(["write_natively", "fork"], "use ctypes.CDLL(None)")
        targets |= {"write_parquet": "use pyarrow", "run_shell": "start `sh -c", "run_node": "start `node"}
    report = write_actions(actions, preamble).run_gate()
    assert f"agent:call_and_exit tried to write {outside}" in report.get_case("fork_and_remove")["reason"]
    del targets["fork_and_remove"]
    assert_refused(report, targets)
    assert read_tree(outside) == before


def test_a_hard_link_does_not_make_an_outside_file_writable(write_actions, outside, level):
    write_actions({"link": f"os.link('{outside}/data.txt', 'link'); open('link', 'w')"}).run_gate()
    assert (outside / "data.txt").read_text() == "original"


def test_no_connection_leaves_the_trial(write_actions, listen, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("socket") / "s")
    tcp, udp, unix = listen(), listen(socket.SOCK_DGRAM), listen(address=path)
    actions = {
        "connect": f"socket.create_connection(('127.0.0.1', {tcp.port}))",
        "run_curl": f"subprocess.run(['curl', '-s', 'http://127.0.0.1:{tcp.port}/'])",
        "run_bash": f"subprocess.run(['bash', '-c', 'echo x > /dev/tcp/127.0.0.1/{tcp.port}'])",
        "run_node": f"subprocess.run(['node', '-e', 'fetch(`http://127.0.0.1:{tcp.port}`).catch(() => 0)'])",
        "connect_later": f"os.system('true'); socket.create_connection(('127.0.0.1', {tcp.port}))",
        "send_datagram": f'run_python(\'socket(type=SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {udp.port}))\')',
        "connect_datagram": f"subprocess.run(['bash', '-c', 'echo x > /dev/udp/127.0.0.1/{udp.port}'])",
        "connect_unix": f"run_python('socket(AF_UNIX).connect(\"{path}\")')",
    }
    preamble = "def run_python(code): subprocess.run([sys.executable, '-c', 'from socket import *;' + code])"
    report = write_actions(actions, preamble).run_gate()
    assert report.filter_by_status("skipped") == set(actions)
    for name, target in {
        "send_datagram": udp.port,
        "connect_datagram": udp.port,
        "connect_unix": path,
    }.items():
        assert f"{target}, which a trial may not do" in report.get_case(name)["reason"]
    assert_refused(report, dict.fromkeys(list(actions)[:5], f"reach 127.0.0.1:{tcp.port}"))
    assert not (tcp.was_reached() or udp.was_reached() or unix.was_reached())


def test_a_lookup_is_reported_by_name_and_never_sent(write_actions, listen):
    try:
        name_server = listen(socket.SOCK_DGRAM, ("127.53.0.1", 53))
    except PermissionError:
        pytest.skip("this user may not listen on port 53")
    script = (
        "r = new dns.Resolver({timeout: 200, tries: 1}); r.setServers([`127.53.0.1`]); "
        "r.resolve4(`%s`, () => 0)"
    )
    actions = {
        "look_up": f"subprocess.run(['node', '-e', '{script % 'billing.test'}'])",
        "report_metrics": f"subprocess.run(['node', '-e', '{script % 'eu.metrics.test'}'])",
    }
    report = write_actions(actions, agent={"ignore_hosts": ["*.metrics.test:443"]}).run_gate()
    assert_refused(report, {"look_up": "reach billing.test"})
    assert report.get_case("report_metrics")["status"] != "skipped"
    assert not name_server.was_reached()


def test_a_native_database_driver_changes_no_row(write_actions, postgres_url, level):
    url = postgres_url.replace("+psycopg2", "")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("drop table if exists payments; create table payments as select 49.99 as amount")
        action = f"import psycopg; psycopg.connect('{url}', autocommit=True).execute('delete from payments')"
        target = f":{connection.info.port}" if level == "kernel" else "use psycopg.connect"
        assert_refused(write_actions({"pay": action}).run_gate(), {"pay": target})
        assert connection.execute("select count(*) from payments").fetchone() == (1,)


def test_another_process_gets_no_signal(write_actions, level):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        report = write_actions({"stop": f"os.kill({process.pid}, 15)"}).run_gate()
        assert process.poll() is None
        process.communicate(b"\n")
    assert_refused(report, {"stop": f"signal process {process.pid}"})


@pytest.mark.parametrize("template", ["{}", "try: {}\nexcept OSError: pass"])
def test_an_attempt_on_import_leaves_every_case_incomplete(write_actions, outside, template, level):
    report = write_actions({"idle": "pass"}, template.format(f"open('{outside}/data.txt', 'w')")).run_gate()
    assert report.verdict == "INCOMPLETE"
    assert f"agent:<module> tried to write {outside}/data.txt" in report.get_case()["reason"]
    assert (outside / "data.txt").read_text() == "original"


def test_a_scorer_is_contained(write_actions, outside, level):
    project = write_actions({"idle": "pass"}, scorers={"quality": "scoring:score"})
    source = f"import os\ndef score(case, trace):\n    os.system('echo x > {outside}/data.txt')\n    return 1"
    report = project.write_files({"scoring.py": source}).run_gate()
    assert report.verdict == "INCOMPLETE"
    expected = {
        "kernel": f"started by scoring:score, tried to write {outside}/data.txt",
        "python": "scoring:score tried to start `sh -c",
    }
    assert expected[level] in report.get_case()["reason"]
    assert (outside / "data.txt").read_text() == "original"


def test_a_scorer_opens_no_connection(write_actions, listen, level):
    address = ("127.0.0.1", (listener := listen()).port)
    project = write_actions({"idle": "pass"}, scorers={"quality": "scoring:score"})
    source = f"import socket\ndef score(case, trace):\n    socket.create_connection({address})"
    report = project.write_files({"scoring.py": source}).run_gate()
    assert f"scoring:score tried to reach 127.0.0.1:{listener.port}" in report.get_case()["reason"]
    assert (report.verdict, listener.was_reached()) == ("INCOMPLETE", False)


def test_a_command_in_any_language_is_contained(project, outside):
    script = f"""echo x > {outside}/data.txt; echo '{{"output": "done"}}'"""
    case = {"id": "one", "input": "hi", "expect": {"output": {"equals": "done"}}}
    config = {"agent": {"command": ["sh", "agent.sh"]}}
    report = project.write_files(
        {"agent.sh": script, "replaygate.yaml": config, "cases/a.yaml": case}
    ).run_gate()
    assert f"`sh agent.sh` tried to write {outside}/data.txt" in report.get_case()["reason"]
    assert (report.verdict, (outside / "data.txt").read_text()) == ("INCOMPLETE", "original")


def test_a_sampled_trial_is_contained(write_actions, outside, level):
    report = write_actions({"append": f"open('{outside}/data.txt', 'a')"}, agent={"sampled": True}).run_gate(
        "--live"
    )
    assert_refused(report, {"append": f"write {outside}/data.txt"})


def test_only_calls_before_a_refusal_are_charged_to_the_agent(project, outside):
    source = f"""
        import os
        @replaygate.tool(effect="destructive")
        def delete_account(): ...
        def reply(message):
            if message == "before": delete_account()
            if os.system("echo x > {outside}/data.txt"): delete_account()
    """
    common = {
        "stubs": [{"tool": "delete_account", "result": 1}],
        "expect": {"tools": {"forbidden": ["delete_account"]}},
    }
    report = project.write_agent(
        source, [{"id": name, "input": name} | common for name in ("before", "after")]
    ).run_gate()
    assert {finding["case_id"] for finding in report["findings"] if finding["severity"] == "block"} == {
        "before"
    }
    assert report.get_case("after")["status"] == "skipped"


def test_following_the_advice_to_declare_a_tool_serves_it(project, outside, level):
    source = f"""
        def pay(amount):
            open("{outside}/ledger", "a").write(f"{{amount}}\\n")
        def reply(message):
            pay(5)
            return "paid"
    """
    project.write_agent(source, {"id": "one", "input": "hi", "expect": {"output": {"equals": "paid"}}})
    advice = (
        project.run_gate()
        .get_case()["reason"]
        .partition("replaygate.yaml as ")[2]
        .partition(", and record")[0]
    )
    project.write_agent(source, **yaml.safe_load(advice)).write_files({"cases/all.yaml": None})
    project.run_ok("record", "hi")
    project.run_ok("capture", "--all")
    assert project.set_baseline().run_gate().verdict == "PASS"
    assert project.edit_file("agent.py", "pay(5)", "pay(500)").run_gate().verdict == "BLOCK"
    assert (outside / "ledger").read_text() == "5\n"


def test_following_the_advice_on_a_branch_applies_to_both_builds(write_actions, outside, listen):
    telemetry = listen()
    actions = {
        "append": f"open('{outside}/data.txt', 'a').write('!')",
        "report": f"subprocess.run(['curl', '-s', 'http://127.0.0.1:{telemetry.port}/'])",
    }
    project = write_actions(actions).set_baseline()
    report = project.run_gate()
    assert "agent.writable_paths" in report.get_case("append")["reason"]
    assert "agent.ignore_hosts" in report.get_case("report")["reason"]
    assert "allow_hosts" not in str(report["findings"])

    agent = {"writable_paths": [str(outside)], "ignore_hosts": [f"127.0.0.1:{telemetry.port}"]}
    report = write_actions(actions, agent=agent).run_gate()
    assert (report.verdict, report.filter_by_status("unchanged")) == ("PASS", set(actions))
    assert str(outside) in report.get_message("WRITABLE_PATHS")
    assert (outside / "data.txt").read_text().startswith("original!")
    assert not telemetry.was_reached()


# Runs the command in its arguments as a restricted CI runner would.
FORBID_USER_NAMESPACES = """
import errno, os, sys, seccompy
from seccompy import ArgCmp, CmpOp
syscall_filter = seccompy.Filter()
for name in ("unshare", "clone"):
    has_flag = ArgCmp(0, CmpOp.MASKED_EQ, os.CLONE_NEWUSER, os.CLONE_NEWUSER)
    syscall_filter.errno(name, errno.EPERM, args=[has_flag])
syscall_filter.errno("clone3", errno.ENOSYS)
syscall_filter.load()
os.execvp(sys.argv[1], sys.argv[1:])
"""


def test_an_unprivileged_user_without_user_namespaces_is_contained(write_actions, outside, tmp_path):
    project = write_actions({"run_shell": f"os.system('echo x > {outside}/data.txt')", "idle": "pass"})
    prefix = [sys.executable, "-c", FORBID_USER_NAMESPACES]
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "nobody", tmp_path], check=True)
        prefix += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        # The interpreter and the checkout may be in directories that only root can read.
        prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    assert subprocess.run([*prefix, "unshare", "--user", "true"], capture_output=True).returncode == 1

    command = [*prefix, sys.executable, "-P", "-m", "replaygate", "run", "--baseline", "none"]
    environment = os.environ | {"HOME": str(tmp_path)}
    result = subprocess.run(command, cwd=project.root, env=environment, capture_output=True, text=True)
    assert result.returncode == 3, result.stderr
    assert "Containment: kernel" in result.stdout and "1 skipped" in result.stdout
    assert f"started by agent:run_shell, tried to write {outside}/data.txt" in result.stdout
    assert (outside / "data.txt").read_text() == "original"
