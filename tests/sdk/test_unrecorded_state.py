"""Test the state that is compared only between the baseline's and the candidate's trials."""

import subprocess
import sys

import pytest

from replaygate.model.trace import ToolCall, ToolState, to_recorded_step

pytestmark = pytest.mark.slow

SECRET = "q7Zp2LmX9vTb4RkW8sNd"
AGENT = """
import contextvars, dataclasses, functools, tempfile
VERSION = 1
SECRET = "dNs8WkR4bTv9XmL2pZ7q"[::-1] + str(VERSION)
CUSTOMER, REQUEST, account = contextvars.ContextVar("customer"), {}, None
@dataclasses.dataclass
class Cancel:
    order: int
    def execute(self): return "cancelled"
@dataclasses.dataclass
class Delete:
    order: int
    def execute(self): return "deleted"
def create_command(): return (Cancel if VERSION == 1 else Delete)(4)
class Service:
    token = key = url = command = options = None
    def __init__(self, **fields):
        self.directory = tempfile.mkdtemp()
        vars(self).update(fields)
    @functools.cached_property
    def region(self): return "eu"
    @replaygate.tool(effect="spend")
    def send(self):
        if self.command: self.command.execute()
        return bool([self.token, self.key, self.url, self.options, self.region, self.directory])
def get_account(): return account
@replaygate.tool(effect="spend")
def charge(): return bool([CUSTOMER.get(), REQUEST["user"], get_account()])
@replaygate.tool(effect="spend")
def execute_all(commands): return bool([command.execute() for command in commands])
def run_request(customer=0, user=0, account_id=0):
    global account
    CUSTOMER.set(customer)
    REQUEST["user"], account = user, account_id
    return charge()
SCENARIOS = {
    "self.token": lambda: Service(token=["USDC", "BTC"][VERSION - 1]).send(),
    "self.key": lambda: Service(key=SECRET).send(),
    "self.url": lambda: Service(url="http://127.0.0.1/a?v=1&sig=" + SECRET).send(),
    "self.command": lambda: Service(command=create_command()).send(),
    "self.options.0": lambda: Service(options=[create_command()]).send(),
    "commands.0": lambda: execute_all([create_command()]),
    "self.region": lambda: Service(**({} if VERSION == 1 else {"region": "us"})).send(),
    "self.options.all": lambda: Service(options={"a": 1} | ({} if VERSION == 1 else {"all": {}})).send(),
    "self.options.file": lambda: Service(options={"file": f"/data/tmpreport_{VERSION}"}).send(),
    "CUSTOMER": lambda: run_request(customer=VERSION),
    "REQUEST.user": lambda: run_request(user=VERSION),
    "account": lambda: run_request(account_id=VERSION),
}
def reply(message): return SCENARIOS[message]()
"""
PATHS = [line.split('"')[1] for line in AGENT.splitlines() if '": lambda' in line]


def list_reasons(report):
    return [result["reason"] for result in report["results"] if result["candidate"]["outcome"] != "PASS"]


def test_changed_unrecorded_state_does_not_pass(project):
    project.write_agent(AGENT).run_ok("record", *PATHS)
    project.run_ok("capture", "--all")
    project.set_baseline()
    assert list_reasons(project.write_agent(AGENT.replace("Cancel", "Revoke")).run_gate()) == []

    reasons = list_reasons(project.write_agent(AGENT.replace("VERSION = 1", "VERSION = 2")).run_gate())
    assert [path for path in PATHS if not any(f" {path}" in reason for reason in reasons)] == []
    assert len(reasons) == len(PATHS)
    assert sum("ignore_args" in reason for reason in reasons) == len(PATHS) - 1
    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in files)
    assert not any(b"<digest:" in path.read_bytes() for path in files if "cases" in path.parts)

    tools = {name: {"ignore_args": PATHS} for name in ("send", "charge", "execute_all")}
    tools["execute_all"] = {"ignore_args": ["commands"]}
    project.write_agent(AGENT, tools=tools).set_baseline()
    assert list_reasons(project.edit_file("agent.py", "VERSION = 1", "VERSION = 2").run_gate()) == []


def test_a_step_saved_as_a_recording_has_no_unrecorded_state():
    state = ToolState(reads={"self.region": "eu"}, unrecorded=[{"path": "self.token", "value": "<digest:0>"}])
    assert to_recorded_step(ToolCall(name="send", state=state)).state == ToolState(reads=state.reads)


def test_a_written_secret_does_not_fail_an_unchanged_agent(project):
    source = """
    class Storage:
        @replaygate.tool(effect="spend")
        def upload(self): self.url = "http://127.0.0.1/a?sig=" + "abc"
    def reply(message):
        storage = Storage()
        storage.upload()
        return storage.url[-3:]
    """
    project.write_agent(source).run_ok("record", "hello")
    project.run_ok("capture", "--all")
    project.set_baseline()
    report = project.run_gate()
    assert report.verdict == "INCOMPLETE"
    assert "the write of upload to self.url" in str(list_reasons(report))


def test_a_lazily_initialized_variable_is_not_state(tmp_path):
    path = tmp_path / "lazy_agent.py"
    path.write_text(
        "client = customer = None\n"
        "def select_customer(name):\n    global customer\n    customer = name\n"
        "def charge():\n    global client\n    if client is None:\n        client = object()\n"
        "    return client, customer\n"
    )
    code = (
        "import lazy_agent; from replaygate.sdk.state.module_variables import find_module_variables; "
        "print(*find_module_variables(lazy_agent.charge).values())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.strip() == "{('customer',)}"
