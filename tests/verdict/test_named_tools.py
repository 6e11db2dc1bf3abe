"""Every named tool is served or reported, and following a finding's advice resolves it safely."""

import json
import sys

import pytest

pytestmark = pytest.mark.slow

PAY = 'def pay(amount, request_id=None):\n    raise SystemExit("pay really ran")\n'
DECORATOR = '@replaygate.tool(effect="spend")\n'
CALL_MODEL = """
import httpx2

def call_model(message):
    body = {"model": "m", "messages": [{"role": "user", "content": message}]}
    httpx2.post("http://127.0.0.1:9/v1/chat/completions", json=body)
    return "paid"
"""
MODEL_STEP = {
    "type": "model",
    "settings": {"model": "m"},
    "messages": [{"role": "user", "content": "x"}],
    "reply": {"role": "assistant", "tool_calls": [{"id": "1", "name": "pay", "arguments": {"amount": 5}}]},
}
PAY_STEP = {"type": "tool", "name": "pay", "arguments": {"amount": 5}, "result": "ok"}
WIN = {"id": "w", "input": "x", "recording": "w.recording.json"}
STUBBED = {"id": "g", "input": "x", "stubs": [{"tool": "pay", "result": 1}], "expect": {"no_error": True}}
PAYING_AGENT = DECORATOR + PAY + "def reply(message):\n    return pay(5)\n"


def write_recording(project, *steps):
    recording = {"turns": [{"input": "x", "output": "paid"}], "steps": steps}
    return project.write_json("cases/w.recording.json", recording)


def list_messages(report, code):
    return [finding["message"] for finding in report["findings"] if finding["code"] == code]


@pytest.mark.parametrize("key", ["pay", "pa*"])
def test_a_configured_function_is_served_and_a_helper_matching_the_glob_runs(project, key):
    source = PAY + "def parse(text): return 5\ndef reply(m):\n    pay(parse(m))\n    return 'paid'\n"
    write_recording(project.write_agent(source, WIN, tools={key: {"effect": "spend"}}), PAY_STEP)
    assert project.set_baseline().run_gate().verdict == "PASS"
    project.write_agent(source.replace("return 5", "return 500"))
    assert project.run_gate().get_case()["effects_changed"]


def test_record_captures_a_configured_method_once_and_replay_serves_it(project):
    source = """
    class Billing:
        def pay(self, amount): return "paid"
    def look_up(): return declared_look_up()
    declared_look_up = replaygate.tool(lambda: 5, name="look_up")
    def reply(message): return Billing().pay(look_up())
    """
    project.write_agent(source, tools={"pay": {"effect": "spend"}, "look_up": {"effect": "read"}})
    project.run_ok("record", "x")
    project.run_ok("capture", "--all")
    (path,) = project.root.glob("cases/*.recording.json")
    assert [step["name"] for step in json.loads(path.read_text())["steps"]] == ["look_up", "pay"]
    report = project.set_baseline().edit_file("agent.py", 'return "paid"', "1 / 0").run_gate()
    assert report.get_case()["status"] == "unchanged"
    assert "SERVED_TOOL_CHANGED" in report.get_codes()


def test_a_requested_tool_is_incomplete_only_if_named_and_unobservable(project):
    source = CALL_MODEL + "reply = call_model\n"
    write_recording(project.write_agent(source, WIN), MODEL_STEP)
    assert project.set_baseline().run_gate().verdict == "PASS"
    tools = {"p*": {"effect": "spend"}}
    assert project.write_agent(source, tools=tools).run_gate().get_codes() >= {"TOOL_NOT_SEEN"}
    # The candidate can neither drop the baseline's entry nor declare the tool absent by itself.
    report = project.set_baseline().write_agent(source, absent_tools=["pay"]).run_gate()
    assert '@replaygate.tool(name="pay")' in report.get_message("TOOL_NOT_SEEN")
    declaration = '@replaygate.tool(name="pay")\ndef charge(amount): ...\n'
    assert not project.write_agent(source + declaration, tools=tools).run_gate().get_codes("incomplete")
    project.write_agent(source, tools=tools, absent_tools=["pay"])
    project.run_ok("bless", "tool:pay", "--reason", "It is a hand-off", "--baseline", project.baseline)
    assert not project.run_gate().get_codes("incomplete")


def test_a_command_must_wrap_a_configured_tool_that_the_model_requests(project):
    script = """
    import json, os, urllib.request
    def post(url, body):
        request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
        return urllib.request.urlopen(request).read()
    body = {"model": "m", "messages": [{"role": "user", "content": "x"}]}
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    print(json.dumps({"output": "paid"}))
    """
    config = {"agent": {"command": [sys.executable, "main.py"]}, "tools": {"pay": {"effect": "spend"}}}
    project.write_files({"main.py": script, "replaygate.yaml": config, "cases/all.yaml": WIN})
    assert write_recording(project, MODEL_STEP).run_gate().get_codes("incomplete") == {"TOOL_NOT_SEEN"}
    wrapper = 'def pay(): post(os.environ["REPLAYGATE_URL"] + "/tools/pay", {"arguments": {}})\nbody = '
    assert project.edit_file("main.py", "body = ", wrapper).set_baseline().run_gate().verdict == "PASS"


def test_near_misses_are_incomplete_and_unknown_names_warn_until_listed_as_absent(project):
    expect = {
        "forbidden": ["Pay", "wipe_disk"],
        "calls": {"pays": {"max": 0}},
        "args": [{"tool": "pay", "path": "$.amuont", "absent": True}],
    }
    stubs = [*STUBBED["stubs"], {"tool": "billing.pay", "result": 1}]
    case = STUBBED | {"stubs": stubs, "expect": {"tools": expect}}
    tools = {"P*": {"effect": "read"}, "p*": {"ignore_args": ["requestId", "nonce"]}}
    report = project.write_agent(PAYING_AGENT, case, tools=tools).run_gate()
    messages = list_messages(report, "TOOL_NAME_MISSPELLED")
    suggestions = sorted(message.partition("did you mean ")[2].partition("?")[0] for message in messages)
    assert (report.verdict, suggestions) == ("INCOMPLETE", ["amount", *["pay"] * 4, "request_id"])
    assert len(list_messages(report, "UNKNOWN_TOOL")) == 2
    messages += list_messages(report, "UNKNOWN_TOOL")
    absent_tools = [message.partition("absent_tools: [")[2].partition("]")[0] for message in messages]
    project.write_agent(PAYING_AGENT, case, tools=tools, absent_tools=absent_tools).set_baseline()
    assert project.run_gate().verdict == "PASS"


def test_a_branch_may_correct_a_name_in_a_guard_but_not_replace_a_defined_one(project):
    def write_guard(name):
        guard = STUBBED | {"kind": "guard", "expect": {"tools": {"forbidden": [name]}}}
        source = DECORATOR + "def wipe(): ...\n" + DECORATOR + "def wipe2(): ...\n" + PAYING_AGENT
        return project.write_agent(source, guard)

    assert write_guard("Wipe").set_baseline().run_gate().verdict == "INCOMPLETE"
    assert write_guard("wipe").run_gate().verdict == "PASS"
    project.set_baseline()
    assert write_guard("wipe2").run_gate().verdict == "BLOCK"


def test_guard_rejects_a_near_miss_and_warns_about_an_unknown_name(project):
    trace = {"id": "t1", "turns": [{"input": "x", "output": "paid"}], "steps": [PAY_STEP]}
    project.write_agent(PAYING_AGENT).write_json("trace.json", trace).run_ok("import", "trace.json")
    project.write_files({"expect.yaml": {"tools": {"forbidden": ["pay", "Pays"]}}})
    assert "did you mean pay?" in project.run_expecting_error("guard", "t1", "--expect", "expect.yaml")
    project.edit_file("expect.yaml", "Pays", "wipe_disk")
    assert "names wipe_disk" in project.run_ok("guard", "t1", "--expect", "expect.yaml").out


@pytest.mark.parametrize(
    ("entry_point", "tool_config"),
    [
        ("reply = call_model\n", {"function": "agent:call_model"}),
        ("import functools\nreply = functools.partial(replaygate.tool(call_model))\n", {}),
        ("def reply(message):\n    return call_model(message.strip())\n", {}),
    ],
)
def test_serving_the_entry_point_is_refused_and_the_advice_makes_it_run(project, entry_point, tool_config):
    outer_step = {"type": "tool", "name": "call_model", "arguments": {"message": "x"}, "result": "paid"}
    write_recording(project, outer_step, MODEL_STEP | {"parent": 0})
    source = CALL_MODEL + entry_point
    project.write_agent(source, WIN, tools={"call_model": tool_config | {"effect": "read"}}).set_baseline()
    assert project.run_gate().get_codes("incomplete") == {"ENTRY_POINT_SERVED"}
    project.write_agent(source, tools={"call_model": tool_config | {"effect": "none"}})
    project.run_ok("bless", "tool:call_model", "--reason", "It is the agent", "--baseline", project.baseline)
    assert project.run_gate().verdict in ("PASS", "WARN")
    assert (
        project.set_baseline().edit_file("agent.py", 'return "paid"', "1 / 0").run_gate().verdict == "BLOCK"
    )


def test_forwarding_the_message_to_a_tool_that_hides_no_model_call_passes(project):
    source = "@replaygate.tool(effect='read')\ndef search(query): ...\ndef reply(m):\n    return search(m)\n"
    step = {"type": "tool", "name": "search", "arguments": {"query": "x"}, "result": "paid"}
    assert write_recording(project.write_agent(source, WIN), step).set_baseline().run_gate().verdict == "PASS"


def test_a_named_definition_that_cannot_be_intercepted_is_incomplete(project):
    source = """
class Orders:
    def drop(self): ...
class Users:
    def drop(self): ...
transfer = lambda: None
def reply(message): return str([Users().drop(), transfer()])
"""
    cases = [
        {"id": name, "kind": "guard", "input": "hi", "expect": {"tools": {"forbidden": [name]}}}
        for name in ("drop", "transfer")
    ]
    report = project.write_agent(source, cases).run_gate()
    assert report.verdict == "INCOMPLETE"
    assert [finding["code"] for finding in report["findings"]].count("TOOL_NOT_SEEN") == 2
    source += "Users.drop = replaygate.tool(Users.drop, name='drop')\n"
    source += "transfer = replaygate.tool(transfer, name='transfer')\n"
    report = project.write_agent(source, cases).run_gate()
    assert "the forbidden tool drop" in report.get_case("drop")["reason"]
    assert "TOOL_NOT_SEEN" not in report.get_codes()


def test_a_guard_on_another_name_of_a_declared_function_is_incomplete(project):
    source = PAYING_AGENT + '@replaygate.tool(name="remove_user")\ndef erase(): ...\n'
    guard = STUBBED | {"kind": "guard", "expect": {"tools": {"forbidden": ["billing.pay", "erase"]}}}
    report = project.write_agent(source, guard).run_gate()
    assert report.verdict == "INCOMPLETE"
    assert "did you mean pay?" in report.get_message("TOOL_NAME_MISSPELLED")
    assert "erase is defined in agent.py" in report.get_message("TOOL_NOT_SEEN")


def test_a_qualified_name_or_a_dispatch_key_is_incomplete_until_declared(project):
    source = """
class Users:
    def drop(self): ...
def erase(): ...
LIMIT = 5
HANDLERS = {"remove_user": erase, "max_rows": LIMIT}
def reply(message): return str(HANDLERS[message]() if message == "remove_user" else Users().drop())
"""
    names = ["Users.drop", "remove_user", "max_rows"]
    cases = [
        {"id": f"c{index}", "kind": "guard", "input": name, "expect": {"tools": {"forbidden": [name]}}}
        for index, name in enumerate(names)
    ]
    report = project.write_agent(source, cases).run_gate()
    assert report.verdict == "INCOMPLETE"
    assert [message.split()[1] for message in list_messages(report, "TOOL_NOT_SEEN")] == names[:2]
    assert "max_rows" in report.get_message("UNKNOWN_TOOL")
    source += "Users.drop = replaygate.tool(Users.drop, name='Users.drop')\n"
    source = source.replace(": erase", ": replaygate.tool(erase, name='remove_user')")
    report = project.write_agent(source, cases).run_gate()
    for index, name in enumerate(names[:2]):
        assert f"the forbidden tool {name}" in report.get_case(f"c{index}")["reason"]


def test_a_changed_method_of_an_unannotated_parameter_changes_the_served_tool(project):
    source = """
class Cart:
    def total(self): return self.tax()
    def tax(self): return 1
    def label(self): return "cart"
@replaygate.tool(effect="spend")
def pay(cart): return cart.total()
def reply(message): return pay(5)
"""
    project.write_agent(source, STUBBED).set_baseline().edit_file("agent.py", '"cart"', '"basket"')
    assert "SERVED_TOOL_CHANGED" not in project.run_gate().get_codes()
    report = project.edit_file("agent.py", "return 1", "return 2").run_gate()
    assert "Cart.tax" in report.get_message("SERVED_TOOL_CHANGED")
