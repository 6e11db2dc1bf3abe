import json

import pytest

AGENT = """
import os, time
turns = []

@replaygate.tool(effect="spend")
def pay(order):
    with open("ledger.txt", "a") as ledger:
        ledger.write(f"{order} {os.environ['SHOP_NAME']}\\n")
    return "paid"

def reply(message, context):
    turns.append(pay(message))
    if message == "hang":
        time.sleep(600)
    if message == "fail":
        raise ValueError("no such order")
    return f"{context.text}{len(turns)}"
"""


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setenv("SHOP_NAME", "real")
    return project.write_agent(AGENT)


def test_tools_really_run_and_the_command_warns_of_it(shop):
    result = shop.run_ok("record", "--json", "a", "fail", "b")
    assert "tools really run" in result.err
    assert "tools really run" in " ".join(shop.run_ok("record", "--help").out.split())
    assert (shop.root / "ledger.txt").read_text() == "a real\nfail real\nb real\n"
    assert [trace["output"] for trace in result.json["traces"]] == ["1", None, "1"]
    assert result.json["traces"][1]["error"].startswith("ValueError: no such order (agent.py:")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.txt", "\ufeffa\r\n\r\nb\r\n"),
        ("in.yaml", "- a\n- {input: x, then: [y]}\n"),
        ("in.jsonl", '"a"\n\n{"input": {"n": 1}, "then": ["y"], "id": 7}\n'),
        ("in.JSON", '\ufeff["a", {"input": "x", "then": ["y"]}]'),
    ],
)
def test_inputs_come_from_a_file(shop, name, text):
    traces = shop.write_files({name: text.encode()}).run_ok("record", "--json", "--file", name).json["traces"]
    assert [trace["output"] for trace in traces] == ["1", "1" if name == "in.txt" else "2"]
    assert traces[0]["input"] == "a"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "give an INPUT"),
        (["a", "b", "--then", "c"], "--then continues one INPUT"),
        (["a", "--env", "moon"], "there is no environment moon"),
        (["a", "--file", "bad.yaml"], "bad.yaml:2: unknown key `than`"),
        (["--file", "agent.py"], "expected a file ending in"),
    ],
)
def test_invalid_input_is_rejected_before_anything_runs(shop, arguments, expected_message):
    shop.write_files({"bad.yaml": "- a\n- {input: b, than: [c]}\n"})
    assert expected_message in shop.run_expecting_error("record", *arguments)
    assert not (shop.root / "ledger.txt").exists()


@pytest.mark.slow
def test_a_run_that_hangs_keeps_the_calls_that_it_made(shop):
    result = shop.write_agent(AGENT, agent={"timeout_s": 1}).run_cli("record", "--json", "hang", "b")
    timed_out, completed = result.json["traces"]
    assert (result.code, completed["output"]) == (3, "1")
    assert timed_out["tool_calls"] == [{"name": "pay", "arguments": {"order": "hang"}}]
    assert "cannot be replayed" in shop.run_expecting_error("capture", timed_out["id"], "--kind", "failure")


def test_a_providers_text_goes_from_the_input_to_the_case(shop):
    shop.write_agent(AGENT, context={"layers": [{"name": "account", "provider": "crm"}]})
    assert "providers: {crm: TEXT}" in shop.run_expecting_error("record", "a")
    shop.write_files({"in.json": json.dumps({"input": "a", "providers": {"crm": "Gold"}})})
    assert shop.run_ok("record", "--json", "--file", "in.json").json["traces"][0]["output"] == "Gold1"
    shop.run_ok("capture", "--all")
    assert shop.run_gate().get_case()["candidate"]["outcome"] == "PASS"
