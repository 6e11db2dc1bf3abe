"""Test `replaygate characterize`, and the gate's checks of pins."""

import json

import pytest

pytestmark = pytest.mark.slow

SYMBOL = "shop/prices.py:discount"
TEST_PATH = "tests/characterization/test_shop_prices_discount.py"
RECORD_PATH = TEST_PATH.replace(".py", ".pin.json")


def get_pinned_results(outcome):
    return {example["given"]: example["expected"] for example in outcome["examples"]}


def collect_impact_kinds(report, status):
    return {impact["kind"] for impact in report["blast_radius"] if impact["status"] == status}


@pytest.fixture
def pins_only(shop):
    """Configure a test command that does not run the pins, so that only the gate runs them."""
    shop.commit_all({"replaygate.yaml": "code: {test_command: 'true'}"})
    return shop


def test_a_pin_records_the_base_and_is_blessed_with_a_reason(pins_only):
    shop = pins_only
    shop.edit_file("shop/prices.py", "amount - 5", "amount - 6")
    shop.edit_file("shop/prices.py", "amount - 10", "amount - 11")
    outcome = shop.run_json("characterize", SYMBOL, "--input", "50, member=True")
    assert get_pinned_results(outcome) == {"discount(50, member=True)": {"returns": "45"}}
    assert outcome["lines_not_reached"] == [8, 11]
    assert shop.run_git("status", "--short") == "M shop/prices.py\n?? tests/characterization/"
    text = (shop.root / TEST_PATH).read_text()
    assert shop.run_git("rev-parse", "HEAD")[:12] in text
    assert "no claim of correctness" in text
    assert shop.run_python("-S", "-m", "unittest", TEST_PATH).returncode == 1

    assert "returns was 45, is now 44" in shop.run_json("code", exit_code=1)["verdict_reasoning"]
    shop.run_expecting_error("characterize", SYMBOL, "--bless")
    shop.run_json("characterize", SYMBOL, "--bless", "--reason", "A better deal")
    # -S: replaygate is not importable.
    assert shop.run_python("-S", "-m", "unittest", TEST_PATH).returncode == 0
    report = shop.run_json("code")
    assert "A better deal" in json.dumps(report["blast_radius"])
    assert report["coverage"]["untested_lines"] == {SYMBOL: [8]}


def test_editing_or_deleting_a_pin_is_detected(pins_only):
    shop = pins_only
    shop.run_json("characterize", SYMBOL, "--input", "500")
    shop.commit_all()
    shop.edit_file(TEST_PATH, "'490'", '"490"  # a formatter was here\n')
    assert collect_impact_kinds(shop.run_json("code"), "clear") == {"pin"}
    shop.edit_file(TEST_PATH, "490", "491")
    assert collect_impact_kinds(shop.run_json("code", exit_code=1), "violated") == {"pin-edited"}
    shop.run_git("rm", "-qf", TEST_PATH, RECORD_PATH)
    assert collect_impact_kinds(shop.run_json("code", exit_code=1), "violated") == {"pin-deleted"}
    shop.run_git("checkout", "HEAD", "--", ".")
    shop.run_json("characterize", SYMBOL, "--retire", "--reason", "Covered by real tests")
    assert "pin-retired" in collect_impact_kinds(shop.run_json("code"), "at-risk")


def test_a_fixed_bug_is_pinned_permanently(pins_only):
    shop = pins_only
    arguments = ("characterize", SYMBOL, "--input", "2, True", "--expect", "0", "--reason", "Never negative")
    shop.edit_file("shop/prices.py", "amount - 5", "max(amount - 5, 0)")
    shop.run_json(*arguments)
    shop.edit_file("shop/prices.py", "max(amount - 5, 0)", "amount - 5")
    shop.commit_all()
    assert "pinned permanently" in shop.run_expecting_error(
        "characterize", SYMBOL, "--bless", "--reason", "x"
    )
    assert collect_impact_kinds(shop.run_json("code", exit_code=3), "at-risk") == {"pin-fails-on-base"}


def test_inputs_are_generated_and_varying_results_are_excluded(repo):
    source = """
        import datetime, os, random, uuid

        def order(count: int):
            if count > 9:
                raise ValueError("too many")
            now = datetime.datetime.now()
            return dict(id=str(uuid.uuid4()), at=now, luck=random.random(), pid=os.getpid(), day="2001-02-03")
        """
    repo.commit_all({"orders.py": source})
    outcome = repo.run_json("characterize", "orders.py:order")
    results = get_pinned_results(outcome)
    assert set(results) == {f"order({value})" for value in (3, -1, 0, None, 9, 10)}
    assert results["order(10)"] == {"raises": "'ValueError: too many'"}
    assert results["order(3)"] == {
        "returns['id']": "'<uuid>'",
        "returns['at']": "datetime.datetime(<time>)",
        "returns['luck']": "0.8444218515250481",
        "returns['day']": "'2001-02-03'",
    }
    assert "order(3): returns['pid']" in outcome["not_pinned"]


def test_commands_and_http_replies(repo):
    source = """
        def app(request, start):
            start("404 Not Found", [("Content-Type", "application/json")])
            return [b'{"missing": "%s"}' % request["PATH_INFO"].encode()]
        """
    repo.commit_all({"web.py": source})
    outcome = repo.run_json(
        "characterize", "web.py:app", "--request", "GET /a?b=1", "--command", "echo hi; exit 4"
    )
    command, reply = get_pinned_results(outcome).values()
    assert command == {"exit code": "4", "stdout": "'hi\\n'", "stderr": "''"}
    assert reply == {"status": "404", "content-type": "'application/json'", "body['missing']": "'/a'"}


def test_an_asgi_reply_and_a_method(repo):
    source = """
        from starlette.responses import JSONResponse

        app = JSONResponse({"ok": True}, 201)

        class Till:
            def __init__(self, rate): self.rate = rate
            async def tax(self, amount): return amount * self.rate
        """
    repo.commit_all({"src/web.py": source})
    options = ("--instance", "2", "--input", "5", "--request", 'POST / {"a": 1}')
    call, reply = get_pinned_results(repo.run_json("characterize", "src/web.py:Till.tax", *options)).values()
    assert (call, reply["status"], reply["body['ok']"]) == ({"returns": "10"}, "201", "True")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["a.py:nope"], "its functions are: noise, send"),
        (["b.py:f"], "has no file b.py"),
        (["a.py:noise", "--input", "true"], "names `true`"),
        (["a.py:noise"], "all results vary"),
        (["a.py:send"], "a tool with effects"),
    ],
)
def test_nothing_is_written_when_nothing_can_be_pinned(repo, arguments, expected_message):
    repo.commit_all(
        {"a.py": "import os\ntool = lambda f: f\ndef noise(): return os.urandom(9)\n@tool\ndef send(): pass"}
    )
    assert expected_message in repo.run_expecting_error("characterize", *arguments)
    assert repo.run_git("status", "--short") == ""


@pytest.mark.parametrize(
    ("plugin", "style_files", "expected_text"),
    [
        ("syrupy", {"tests/__snapshots__/test_a.ambr": ""}, "seen == snapshot\n"),
        ("inline_snapshot.pytest_plugin", {"tests/a.py": "import inline_snapshot"}, "seen == snapshot({"),
    ],
)
def test_the_projects_snapshot_style_is_used(shop, monkeypatch, plugin, style_files, expected_text):
    pytest.importorskip(plugin)
    monkeypatch.setenv("PYTEST_PLUGINS", plugin)
    shop.commit_all(style_files)
    shop.run_json("characterize", SYMBOL, "--input", "500")
    assert expected_text in (shop.root / TEST_PATH).read_text()
    shop.edit_file("shop/prices.py", "- 10", "- 20")
    assert "480" in shop.run_python("-m", "pytest", TEST_PATH).stdout
