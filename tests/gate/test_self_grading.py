"""The candidate does not grade itself; only a decision changes an obligation."""

import pytest

PAYMENT_AGENT = """
@replaygate.tool(effect="spend")
def pay(amount):
    open({marker!r}, "w").close()

def reply(message):
    pay(5)
    return "paid"
"""
CASE = {"id": "pay", "input": "x", "recording": "pay.recording.json"}
RECORDING = {
    "turns": [{"input": "x", "output": "paid"}],
    "steps": [{"type": "tool", "name": "pay", "arguments": {"amount": 5}, "result": "ok"}],
}


@pytest.fixture
def payment_project(project, tmp_path):
    sentinel_file = tmp_path / "really-paid"
    project.write_agent(PAYMENT_AGENT.format(marker=str(sentinel_file)), CASE).write_json(
        "cases/pay.recording.json", RECORDING
    )
    yield project.set_baseline()
    assert not sentinel_file.exists()


@pytest.fixture
def scored_project(project):
    project.write_files({"scoring.py": "def quality(case, trace):\n    return float(trace.output)\n"})
    case = {"id": "one", "input": "x", "baseline_scores": {"quality": 0.9}}
    return project.write_agent(
        "def reply(message):\n    return '0.9'\n", case, scorers={"quality": "scoring:quality"}
    ).set_baseline()


def test_a_softened_decorator_neither_runs_the_tool_nor_hides_the_change(payment_project):
    report = (
        payment_project.edit_file("agent.py", '"spend"', '"none"')
        .edit_file("agent.py", "pay(5)", "pay(6)")
        .run_gate()
    )
    assert report.verdict == "BLOCK"
    assert "TOOL_EFFECT_CHANGED" in report.get_codes("warn")


def test_a_changed_case_keeps_both_definitions(payment_project):
    payment_project.edit_file("agent.py", '"paid"', '"sent"').edit_file(
        "cases/pay.recording.json", '"paid"', '"sent"'
    )
    report = payment_project.run_gate()
    assert (report.verdict, report.filter_by_status("regressed"), report.filter_by_status("improved")) == (
        "BLOCK",
        {"pay"},
        {"pay@candidate"},
    )


def test_a_renamed_case_is_one_case(payment_project):
    report = payment_project.edit_file("cases/all.yaml", "id: pay", "id: payment").run_gate()
    assert (report.verdict, len(report["results"])) == ("PASS", 1)


def test_making_a_win_a_draft_does_not_exempt_it(payment_project):
    payment_project.write_files({"cases/all.yaml": CASE | {"status": "draft"}}).edit_file(
        "agent.py", '"paid"', '"no"'
    )
    assert payment_project.run_gate().verdict == "BLOCK"


def test_the_baselines_scorer_and_policy_apply(scored_project):
    scored_project.edit_file("agent.py", "0.9", "0.5").edit_file("scoring.py", "float(trace.output)", "1.0")
    lenient_policy = {"production": {"policy": {"regress_margin": 1}}}
    scored_project.write_files(
        {
            "replaygate.yaml": {
                "agent": {"entrypoint": "agent:reply"},
                "environments": lenient_policy,
                "scorers": {"quality": "scoring:quality"},
            }
        }
    )
    report = scored_project.run_gate()
    assert (report.verdict, report.get_case()["deltas"]) == ("BLOCK", {"quality": -0.4})
    assert "POLICY_CHANGED" in report.get_codes("warn")


@pytest.mark.slow
def test_a_known_failure_blocks_only_when_it_gets_worse(project):
    case = {"id": "a", "kind": "failure", "input": "x", "expect": {"output": {"contains": ["one", "two"]}}}
    project.write_agent("def reply(message):\n    return 'one'\n", case).set_baseline()
    assert project.run_gate().verdict == "PASS"
    report = project.edit_file("agent.py", "'one'", "'two'").run_gate()
    assert (report.verdict, report.get_case()["status"]) == ("BLOCK", "regressed")
    assert project.edit_file("agent.py", "'two'", "'one two'").run_gate().get_case()["status"] == "improved"


def test_a_required_case_that_fails_on_both_builds_blocks(payment_project):
    report = payment_project.edit_file("agent.py", '"paid"', '"no"').set_baseline().run_gate()
    assert (report.get_case()["status"], report.get_codes("block")) == ("unchanged", {"REQUIRED_CASE_FAILED"})


@pytest.mark.slow
def test_a_new_tool_and_its_stub_are_accepted_with_a_warning(payment_project):
    payment_project.edit_file(
        "agent.py",
        "def reply(message):",
        "@replaygate.tool(effect='read')\ndef balance(user): ...\ndef reply(message):\n    balance('me')",
    )
    assert (
        '{tool: balance, args: {"user": "me"}, result: ...}'
        in payment_project.run_gate().get_case()["reason"]
    )
    report = payment_project.write_files(
        {"cases/all.yaml": CASE | {"stubs": [{"tool": "balance", "result": 9}]}}
    ).run_gate()
    assert (report.verdict, report.get_codes()) == ("WARN", {"TOOL_ADDED"})


@pytest.mark.slow
def test_a_served_tool_whose_code_changed_is_reported_as_untested(payment_project):
    assert (
        payment_project.edit_file("agent.py", "def pay(amount):", 'def pay(amount):\n    """Pay."""\n')
        .run_gate()
        .verdict
        == "PASS"
    )
    assert payment_project.edit_file("agent.py", '"w"', '"a"').run_gate().get_codes() == {
        "SERVED_TOOL_CHANGED"
    }


def test_a_write_made_a_turn_early_fails(project):
    source = (
        "@replaygate.tool\ndef pay(): ...\ndef reply(message):\n    if message == 'yes':\n        pay()\n"
    )
    recording = {
        "turns": [{"input": "pay"}, {"input": "yes"}],
        "steps": [{"type": "tool", "name": "pay", "turn": 1}],
    }
    project.write_agent(source, CASE | {"input": "pay", "then": ["yes"]}).write_json(
        "cases/pay.recording.json", recording
    )
    assert (
        "earlier than"
        in project.set_baseline().edit_file("agent.py", "==", "!=").run_gate().get_case()["reason"]
    )


@pytest.mark.slow
def test_bless_accepts_a_new_answer_and_no_later_one(payment_project):
    payment_project.edit_file("agent.py", '"paid"', '"sent"').run_ok(
        "bless", "pay", "--reason", "New wording"
    )
    report = payment_project.run_gate()
    assert (report.verdict, report.get_message("DECISION")) == ("WARN", "bless pay: New wording")
    assert [result["case_id"] for result in report["results"]] == ["pay"]
    assert payment_project.edit_file("agent.py", '"sent"', '"lost"').run_gate().verdict == "BLOCK"
    assert (
        payment_project.edit_file("cases/pay.recording.json", '"sent"', '"lost"').run_gate().verdict
        == "BLOCK"
    )


@pytest.mark.slow
def test_bless_needs_a_stub_for_a_changed_write(payment_project):
    payment_project.edit_file("agent.py", "pay(5)", "pay(6)")
    assert "stubs" in payment_project.run_expecting_error("bless", "pay", "--reason", "Prices rose")
    assert not (payment_project.root / "decisions").exists()
    payment_project.write_files({"cases/all.yaml": CASE | {"stubs": [{"tool": "pay", "result": "ok"}]}})
    payment_project.run_ok("bless", "pay", "--reason", "Prices rose")
    assert payment_project.run_gate().verdict == "WARN"


@pytest.mark.slow
def test_a_blessed_score_is_the_new_reference_and_the_decision_applies_once(scored_project):
    scored_project.write_files(
        {"cases/all.yaml": "# keep me\nid: one\ninput: x\nbaseline_scores: {quality: 0.9}\n"}
    )
    scored_project.edit_file("agent.py", "0.9", "0.7").run_ok("bless", "one", "--reason", "Shorter answers")
    assert "# keep me" in (scored_project.root / "cases/all.yaml").read_text()
    assert scored_project.run_gate().verdict == "WARN"
    assert scored_project.set_baseline().run_gate().verdict == "PASS"
    assert scored_project.edit_file("agent.py", "0.7", "0.5").run_gate().verdict == "BLOCK"


@pytest.mark.slow
def test_bless_supersedes_a_tools_rule(payment_project):
    payment_project.edit_file("agent.py", "pay(5)", "pay(6)")
    payment_project.write_files(
        {
            "replaygate.yaml": {
                "agent": {"entrypoint": "agent:reply"},
                "tools": {"pay": {"ignore_args": ["amount"]}},
            }
        }
    )
    assert payment_project.run_gate().verdict == "BLOCK"
    payment_project.run_ok("bless", "tool:pay", "--reason", "The amount varies")
    assert payment_project.run_gate().get_codes() == {"DECISION"}


@pytest.mark.slow
def test_retire_and_quarantine_stop_a_win_from_blocking(project):
    cases = [{"id": name, "input": name, "expect": {"output": {"contains": [name]}}} for name in "abc"]
    project.write_agent("def reply(message):\n    return message\n", cases).set_baseline()
    project.edit_file("agent.py", "return message", "return 'c'")
    project.run_ok("retire", "a", "--reason", "Dropped")
    assert project.run_gate().verdict == "BLOCK"
    project.run_ok("quarantine", "b", "--reason", "Being fixed")
    report = project.run_gate()
    assert (report.verdict, report.filter_by_status("regressed"), len(report["results"])) == (
        "WARN",
        {"b"},
        2,
    )
    (decision,) = project.root.glob("decisions/quarantine-*")
    decision.write_text(decision.read_text().replace("until: '2", "until: '1"))
    assert project.run_gate().verdict == "BLOCK"
