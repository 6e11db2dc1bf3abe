"""`SERVED_TOOL_CHANGED` covers the code that a served tool reaches, and nothing else."""

import pytest

from replaygate.inputs.builds.build import Build, File
from replaygate.model.agent_metadata import ToolMetadata
from replaygate.verdict.tool_code_changes import ToolCodeChanges

FILES = {
    "replaygate.yaml": "tools: {named: {function: 'shop.rates:convert'}}",
    "limits.json": '{"max": 100}',
    "shop/__init__.py": "from .rates import convert\n",
    "shop/rates.py": "RATE = 1.5\nUNUSED = 'a'\ndef convert(value):\n    return value * RATE\n",
    "shop/lazy.py": "def audit():\n    return 'audited'\n",
    "shop/plugins.py": "from agent import register\n@register\ndef plugin():\n    return 'plugged'\n",
    "agent.py": '''
import functools, json, re, replaygate, shop
from framework import App
app = App(prompt="be brief")
FEE = 0
PATTERN = re.compile("a+")
LIMITS = json.load(open("limits.json"))
HANDLERS = {"card": lambda: "by card"}
HANDLERS["cash"] = lambda: "in cash"
def register(function):
    HANDLERS[function.__name__] = function
def retry(function):
    def wrapper(*args):
        return function(*args) or "retried"
    return wrapper
def cents(amount):
    """Convert to cents."""
    scaled = amount * 100  # comment
    return [digit for digit in str(scaled)] if amount else cents(1)
class Ledger:
    def post(self): return self.sign()
    def sign(self): return "signed"
    def unused(self): return "never"
@app.tool
@replaygate.tool(effect="spend")
@retry
def refund(amount):
    from shop.lazy import audit
    return cents(amount), FEE, PATTERN, LIMITS, shop.convert(1), audit(), HANDLERS[amount](), Ledger().post()
@app.tool
@retry
def sibling(): return "sibling"
class Account:
    def __init__(self, currency):
        self.currency = currency
        self.greeting = "hello"
    @replaygate.tool
    def close(self): return self.format_total()
    def format_total(self): return "total " + self.currency
account = Account("USD")
def create_tool(name, factor):
    def scale(amount): return amount * factor
    return replaygate.tool(scale, name=name)
double, triple = create_tool("double", 2), create_tool("triple", 3)
bound = replaygate.tool(functools.partial(cents, 41), name="bound")
def reply(message): return "ok"
''',
}
TOOLS = {
    "refund": "agent:refund",
    "close": "agent:Account.close",
    "double": "agent:create_tool.<locals>.scale",
    "named": "shop.rates:convert",
    "bound": None,
}


def describe_changes(old, new):
    assert any(old in text for text in FILES.values())
    changes = ToolCodeChanges(
        Build({path: File(text.encode()) for path, text in FILES.items()}),
        Build({path: File(text.replace(old, new).encode()) for path, text in FILES.items()}),
    )
    tools = {name: ToolMetadata(None, "", function) for name, function in TOOLS.items()}
    messages = {name: changes.describe_change(name, tool, tool) for name, tool in tools.items()}
    return {name: message for name, message in messages.items() if message}


@pytest.mark.parametrize(
    ("old", "new", "expected_tools", "label"),
    [
        ("* 100", "* 10", {"refund", "bound"}, "agent.py:cents"),
        ("FEE = 0", "FEE = 7", {"refund"}, "agent.py:FEE"),
        ("a+", "b+", {"refund"}, "agent.py:PATTERN"),
        (": 100", ": 5", {"refund"}, "limits.json"),
        ("1.5", "2.5", {"refund", "named"}, "shop/rates.py:RATE"),
        ("audited", "x", {"refund"}, "shop/lazy.py:audit"),
        ("by card", "x", {"refund"}, "agent.py:HANDLERS"),
        ("in cash", "x", {"refund"}, "agent.py:HANDLERS"),
        ("plugged", "x", {"refund"}, "shop/plugins.py:plugin"),
        ("retried", "x", {"refund"}, "agent.py:retry"),
        ("signed", "x", {"refund"}, "agent.py:Ledger.sign"),
        ("total ", "x", {"close"}, "agent.py:Account.format_total"),
        ("USD", "EUR", {"close"}, "Account(...)"),
        ('"double", 2', '"double", 4', {"double"}, "create_tool(...)"),
        ("41", "42", {"bound"}, "agent.py:bound"),
    ],
)
def test_a_change_to_reachable_code_is_named(old, new, expected_tools, label):
    messages = describe_changes(old, new)
    assert messages.keys() == expected_tools
    assert all(label in message for message in messages.values())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scaled", "product"),
        ("digit", "character"),
        ("factor", "multiplier"),
        ("# comment", "\n\n"),
        ("Convert to cents.", "Other text."),
        ("FEE = 0", "\n\nFEE: int = (\n0)"),
        ("UNUSED = 'a'", "UNUSED = 'b'"),
        ("never", "x"),
        ("hello", "x"),
        ("be brief", "x"),
        ('"sibling"', "1"),
        ('"triple", 3', '"triple", 4'),
        ('"ok"', "1"),
        ('"spend"', '"read"'),
    ],
)
def test_other_changes_give_no_finding(old, new):
    assert describe_changes(old, new) == {}


@pytest.mark.slow
def test_the_gate_reports_a_changed_constant(project):
    source = "FEE = 0\n@replaygate.tool\ndef pay(): return FEE\ndef reply(message): return 'ok'\n"
    project.write_agent(source, {"id": "c", "input": "x", "expect": {"no_error": True}}).set_baseline()
    report = project.edit_file("agent.py", "= 0", "= 7").run_gate()
    assert "(agent.py:FEE)" in report.get_message("SERVED_TOOL_CHANGED")
