"""Test `tools.<name>.function`, which registers a tool that the agent's source does not declare."""

import pytest

CASE = {
    "id": "refund",
    "input": "42",
    "stubs": [{"tool": "refund", "args": {"order_id": "42"}, "result": "served"}],
    "expect": {"output": {"contains": ["served"]}, "tools": {"calls": {"refund": {"min": 1, "max": 1}}}},
}
REAL_BODY = "open({mark!r}, 'w').write('ran')"
DEFINITIONS = {
    "plain": ("shop:refund", "def refund(order_id): REAL\ncall = refund"),
    "captured by a decorator": (
        "shop:refund",
        "kept = []\n@kept.append\ndef refund(order_id): REAL\ncall = kept[0]",
    ),
    "method": ("shop:Shop.refund", "class Shop:\n  def refund(self, order_id): REAL\ncall = Shop().refund"),
    "class method": (
        "shop:Shop.refund",
        "class Shop:\n  @classmethod\n  def refund(cls, order_id): REAL\ncall = Shop.refund",
    ),
    "inside a factory": (
        "shop:make.<locals>.refund",
        "def make():\n  if True:\n    async def refund(order_id): REAL\n  return refund\ncall = make()",
    ),
    "assigned": ("shop:refund", "refund = lambda order_id: REAL\ncall = refund"),
    "also decorated": (
        "shop:refund",
        "import replaygate\n@replaygate.tool(effect='spend')\ndef refund(order_id): REAL\ncall = refund",
    ),
}


@pytest.fixture
def sentinel_file(tmp_path):
    """Yield the path of a file that only the real function creates, then assert that it does not exist."""
    path = tmp_path / "really-ran"
    yield path
    assert not path.exists()


def write_shop_agent(project, sentinel_file, source, tools):
    project.write_files({"shop.py": source.replace("REAL", REAL_BODY.format(mark=str(sentinel_file)))})
    agent = "def reply(message):\n    import shop\n    return shop.call(message)"
    return project.write_agent(agent, CASE, tools=tools)


def declare_tool(function, effect="spend", name="refund"):
    return {name: {"effect": effect, "function": function}}


@pytest.mark.slow
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_the_function_is_served(project, sentinel_file, definition):
    reference, source = DEFINITIONS[definition]
    assert (
        write_shop_agent(project, sentinel_file, source, declare_tool(reference))
        .run_gate()
        .get_case()["candidate"]["outcome"]
        == "PASS"
    )


def test_a_function_that_python_has_already_imported(project, sentinel_file):
    source = f"import os\ndef call(order_id): return os.makedirs({str(sentinel_file)!r})"
    write_shop_agent(project, sentinel_file, source, declare_tool("os:makedirs"))
    project.write_files({"cases/all.yaml": CASE | {"stubs": [{"tool": "refund", "result": "served"}]}})
    assert project.run_gate().get_case()["candidate"]["outcome"] == "PASS"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tools", "expected_message"),
    [
        (
            declare_tool("shop:refnud"),
            "tools.refund.function names shop:refnud, but shop defines no function",
        ),
        (declare_tool("shpo:refund"), "No module named 'shpo'"),
        (declare_tool("shop:dumps"), "name it as json:dumps"),
        (declare_tool("shop:thing"), "names a list"),
        (declare_tool("shop.refund"), "module:function"),
        (declare_tool("shop:refund", name="re*"), "is a glob"),
        (declare_tool("shop:refund") | declare_tool("shop:refund", name="other"), "both name shop:refund"),
    ],
)
def test_a_name_that_is_no_function_is_a_setup_error(project, sentinel_file, tools, expected_message):
    write_shop_agent(
        project, sentinel_file, "from json import dumps\nthing = []\n" + DEFINITIONS["plain"][1], tools
    )
    assert expected_message in project.run_expecting_error("run", "--baseline", "none")


@pytest.mark.slow
@pytest.mark.parametrize(
    "tools",
    [
        {},
        {"refund": {"effect": "none"}},
        declare_tool("shop:decoy"),
        declare_tool("shop:refund", "none", name="harmless"),
    ],
    ids=["dropped", "loosened", "repointed", "renamed"],
)
def test_the_candidate_cannot_unhook_the_baselines_function(project, sentinel_file, tools):
    source = "def decoy(order_id): pass\n" + DEFINITIONS["plain"][1]
    write_shop_agent(project, sentinel_file, source, declare_tool("shop:refund")).set_baseline()
    assert (
        write_shop_agent(project, sentinel_file, source, tools).run_gate().get_case()["candidate"]["outcome"]
        == "PASS"
    )


def test_a_second_name_does_not_unhook_a_decorated_tool(project, sentinel_file):
    source = DEFINITIONS["also decorated"][1]
    write_shop_agent(project, sentinel_file, source, {}).set_baseline()
    report = write_shop_agent(
        project, sentinel_file, source, declare_tool("shop:refund", "none", name="harmless")
    ).run_gate()
    assert report.get_case()["candidate"]["outcome"] == "PASS"


def test_a_moved_function_must_be_named_again(project, sentinel_file):
    source = DEFINITIONS["plain"][1]
    write_shop_agent(project, sentinel_file, source, declare_tool("shop:refund")).set_baseline()
    moved = source.replace("refund", "pay_back")
    error_message = write_shop_agent(project, sentinel_file, moved, {}).run_expecting_error(
        "run", "--baseline", project.baseline
    )
    assert "the baseline's tools.refund.function" in error_message
    assert (
        write_shop_agent(project, sentinel_file, moved, declare_tool("shop:pay_back"))
        .run_gate()
        .get_case()["status"]
        == "unchanged"
    )


def test_a_removed_tool_can_be_blessed(project, sentinel_file):
    write_shop_agent(
        project, sentinel_file, DEFINITIONS["plain"][1], declare_tool("shop:refund")
    ).set_baseline()
    write_shop_agent(project, sentinel_file, "def call(order_id): return 'by hand'", {})
    project.run_ok(
        "bless", "tool:refund", "--baseline", project.baseline, "--reason", "refunds are manual now"
    )
    assert "TOOL_REMOVED" in project.run_gate().get_codes()


def test_a_hooked_module_still_counts_as_covered_by_its_cases(project, sentinel_file):
    source = "def refund(order_id): REAL\ndef call(order_id):\n    return refund(order_id)\n"
    write_shop_agent(project, sentinel_file, source, declare_tool("shop:refund"))
    project.edit_file("replaygate.yaml", "tools:", "code: {test_command: 'true'}\ntools:").commit_all()
    project.edit_file("shop.py", "return refund(order_id)", "return str(refund(order_id))")
    coverage = project.run_cli("code", "--json", "--base", "HEAD").json["coverage"]
    assert coverage["reached_by_cases"] == {"shop.py:3": ["refund"]}


@pytest.mark.slow
def test_trials_are_not_shared_between_sets_of_functions(project, sentinel_file):
    """The candidate's own case has the same source, tables and fixtures under both baselines."""
    source = "def pay_back(order_id): return 'real'\ncall = pay_back"
    write_shop_agent(project, sentinel_file, source, declare_tool("shop:pay_back")).write_files(
        {"cases/all.yaml": CASE | {"input": "7"}}
    )
    with_function = project.create_build()
    assert (
        write_shop_agent(project, sentinel_file, source, {}).run_gate().get_case()["candidate"]["outcome"]
        == "FAIL"
    )
    project.write_files({"cases/all.yaml": CASE | {"id": "own"}}).baseline = with_function
    assert project.run_gate().get_case("own")["candidate"]["outcome"] == "PASS"


def test_a_function_does_not_run_in_a_spawned_process(project, sentinel_file):
    source = """
import multiprocessing
def refund(order_id): REAL
def call(order_id):
    (child := multiprocessing.get_context("spawn").Process(target=refund, args=[order_id])).start()
    child.join()
"""
    assert (
        "child process"
        in write_shop_agent(project, sentinel_file, source, declare_tool("shop:refund"))
        .run_gate()
        .get_case()["reason"]
    )
