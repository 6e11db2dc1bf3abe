"""Situations in which a gate could pass although it checked nothing."""

import pytest

ECHO = "def reply(message):\n    return message\n"
SCORER = "def quality(case, trace):\n    return float(trace.output)\n"


def build_echo_case(name, text="hello"):
    return {"id": name, "input": text, "expect": {"output": {"contains": [text]}}}


def write_scored_project(project, answer, **case):
    project.write_files({"scoring.py": SCORER})
    source = f"def reply(message):\n    return {answer!r}\n"
    return project.write_agent(
        source, {"id": "one", "input": "x", **case}, scorers={"quality": "scoring:quality"}
    )


def write_recorded_project(project, source, answer, calls=(), **config):
    steps = [
        {"type": "tool", "name": name, "arguments": arguments, "result": "ok"} for name, arguments in calls
    ]
    recording = {"turns": [{"input": "x", "output": answer}], "steps": steps}
    project.write_agent(source, {"id": "one", "input": "x", "recording": "one.recording.json"}, **config)
    return project.write_json("cases/one.recording.json", recording).set_baseline()


@pytest.mark.slow
def test_a_case_in_which_the_agent_raises_fails(project):
    project.write_agent(ECHO, [build_echo_case("a"), build_echo_case("b", "boom")]).set_baseline()
    project.edit_file("agent.py", "return message", "return {'hello': message}[message]")
    report = project.run_gate()
    assert report["counts"] == {"improved": 0, "unchanged": 1, "regressed": 1, "skipped": 0}
    assert report.verdict == "BLOCK"
    assert "KeyError: 'boom' (agent.py:3)" in report.get_case("b")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def replay(message): ...", "has no attribute 'reply'"),
        ("def reply(:", "SyntaxError"),
        ("import os; os._exit(0)", "exited with 0"),
        ("def reply(): ...", "too many positional arguments"),
    ],
)
def test_an_entry_point_that_does_not_load_is_a_set_up_error(project, source, cause):
    assert cause in project.write_agent(source, build_echo_case("a")).run_expecting_error("run")


def test_a_mistyped_project_path_is_a_set_up_error(project):
    assert "does not exist" in project.run_expecting_error("run", "-C", "nowhere")
    result = project.run_subprocess("run", "--json")
    assert result.code == 2
    assert "no replaygate.yaml" in result.json["error"]
    assert list(project.root.iterdir()) == []


def test_no_cases_is_incomplete(project):
    report = project.write_agent(ECHO).run_gate()
    assert (report.verdict, report.get_codes("incomplete")) == ("INCOMPLETE", {"NO_CASES"})


def test_a_filter_that_matches_no_case_is_refused(project):
    assert "did you mean alpha?" in project.write_agent(ECHO, build_echo_case("alpha")).run_expecting_error(
        "run", "--case", "alpa"
    )


def test_every_case_skipped_is_incomplete_even_if_none_is_required(project):
    source = "@replaygate.tool\ndef pay(): ...\ndef reply(message):\n    pay()\n"
    report = project.write_agent(source, build_echo_case("a") | {"kind": "failure"}).run_gate()
    assert (report.verdict, report["clean"], report.get_case()["skip"]) == (
        "INCOMPLETE",
        True,
        "missing fixture",
    )


def test_a_project_with_no_agent_warns_once_and_skips(project):
    report = project.write_files(
        {"replaygate.yaml": "", "cases/all.yaml": [build_echo_case("a"), build_echo_case("b")]}
    ).run_gate()
    assert (report.verdict, report["clean"], report.filter_by_status("skipped")) == (
        "INCOMPLETE",
        True,
        {"a", "b"},
    )
    assert [finding["code"] for finding in report["findings"]].count("NO_AGENT") == 1


@pytest.mark.slow
@pytest.mark.parametrize("value", ["float('nan')", "None", "1.5", "-0.1", "'0.9'", "1 / 0"])
def test_a_score_that_is_no_score_skips_the_case(project, value):
    write_scored_project(project, "0.9", baseline_scores={"quality": 0.9}).edit_file(
        "scoring.py", "float(trace.output)", value
    )
    report = project.run_gate()
    assert (report.verdict, report.get_case()["skip"]) == ("INCOMPLETE", "no comparable scores")
    assert "scorer quality" in report.get_case()["reason"]


def test_a_baseline_metric_that_vanished_skips_the_case(project):
    report = write_scored_project(project, "0.9", baseline_scores={"quality": 0.9, "tone": 1}).run_gate()
    assert (report.verdict, report.get_case()["reason"]) == (
        "INCOMPLETE",
        "no comparable scores: no scorer gives tone",
    )


def test_scores_with_nothing_to_compare_them_to_check_nothing(project):
    assert write_scored_project(project, "0.1").run_gate().verdict == "INCOMPLETE"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("0.95", "0.90", "regressed"), ("0.95", "0.901", "unchanged"), ("0.3", "0.35", "improved")],
)
def test_float_error_hides_no_change_of_exactly_the_margin(project, old, new, status):
    result = (
        write_scored_project(project, old)
        .set_baseline()
        .edit_file("agent.py", old, new)
        .run_gate()
        .get_case()
    )
    assert result["status"] == status
    assert result["deltas"] == {"quality": pytest.approx(float(new) - float(old))}


def test_an_expectation_under_the_wrong_key_is_an_error_with_file_and_line(project):
    case = "id: a\ninput: x\nexpect:\n  output:\n    contains: [x]\n    forbidden: [pay]\n"
    message = project.write_agent(ECHO).write_files({"cases/a.yaml": case}).run_expecting_error("run")
    assert "cases/a.yaml:6" in message
    assert "forbidden" in message
    assert not (project.root / ".replaygate").exists()


def test_a_deleted_case_file_still_runs_from_the_baseline(project):
    project.write_agent(ECHO).write_files(
        {f"cases/{name}.yaml": build_echo_case(name, name) for name in "abc"}
    ).set_baseline()
    project.write_files({"cases/b.yaml": None}).edit_file(
        "agent.py", "return message", "return message.strip('b')"
    )
    report = project.run_gate()
    assert (report.verdict, report.filter_by_status("regressed"), len(report["results"])) == (
        "BLOCK",
        {"b"},
        3,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [("have issued", "have not issued"), ("$49.99", "$499.99")])
def test_a_very_similar_answer_is_still_a_changed_one(project, old, new):
    answer = "Thank you for waiting. " * 20 + "We have issued a refund of $49.99."
    write_recorded_project(project, f"def reply(message):\n    return {answer!r}\n", answer)
    assert project.run_gate().verdict == "PASS"
    report = project.edit_file("agent.py", old, new).run_gate()
    assert report.verdict == "BLOCK"
    assert new in report.get_case()["reason"]


@pytest.mark.slow
def test_only_declared_arguments_are_ignored(project):
    source = """
    @replaygate.tool(effect="spend")
    def refund(customer_id, request_id): ...
    def reply(message):
        refund("c-1", "r-1")
    """
    calls = [("refund", {"customer_id": "c-1", "request_id": "r-1"})]
    write_recorded_project(project, source, None, calls, tools={"refund": {"ignore_args": ["request_id"]}})
    assert project.edit_file("agent.py", "r-1", "r-2").run_gate().verdict == "PASS"
    result = project.edit_file("agent.py", "c-1", "c-2").run_gate().get_case()
    assert (result["status"], result["effects_changed"]) == ("regressed", True)
