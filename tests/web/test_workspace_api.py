"""The workspace over HTTP: its API, who may use it, and the command that serves it."""

import json
import socket
import subprocess
import sys

import httpx
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pages import build_conversation, create_shop_project

from replaygate.errors import UsageError
from replaygate.model.case import ArgumentRule, CallCount, ToolExpectation
from replaygate.web.auth import PASSWORD_VARIABLE, TOKEN_HEADER
from replaygate.web.tool_form import build_form_context, parse_tool_form

GRADE = "/api/cases/limit/grade"


@pytest.mark.slow
def test_the_api_grades_and_recaptures_as_the_command_line_does(project, serve):
    client = serve(create_shop_project(project, build_conversation("again", amount=900)))
    assert client.post(GRADE, json={"run_id": "again"}).json()["verdict"] == "FAIL"
    receipt = client.post(GRADE, json={"run_id": "good"}).json()
    assert (receipt["verdict"], receipt["verifies"]) == ("PASS", True)
    assert client.get("/api/cases/limit").json() == project.run_ok("case", "show", "limit", "--json").json
    assert (
        client.get("/api/cases/limit/runs").json() == project.run_ok("case", "runs", "limit", "--json").json
    )
    assert client.get("/api/cases").json() == project.run_ok("case", "list", "--json").json
    assert client.post("/api/cases/limit/recapture", json={"trace_id": "again"}).json()["version"] == 2
    assert "trace_id: again" in (project.root / "cases/limit.yaml").read_text()


@pytest.mark.slow
def test_bad_requests_name_their_cause(project, serve):
    client = serve(create_shop_project(project))
    for path, body, status, cause in [
        ("/api/cases/limt/grade", b'{"run_id": "good"}', 404, "did you mean limit"),
        (GRADE, b'{"run_id": "nope"}', 400, "no trace 'nope'"),
        (GRADE, b'{"run": "good"}', 400, "unknown field `run`"),
        (GRADE, b"\xff{", 400, "JSON"),
        (GRADE, b" " * (2**20 + 1), 413, "at most"),
        ("/api/nothing", b"", 404, "nothing at"),
    ]:
        response = client.post(path, content=body)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    before = (project.root / "cases/limit.yaml").read_text()
    assert client.post("/cases/limit", data={"action": "save", "required": "refund"}).status_code == 409
    assert (project.root / "cases/limit.yaml").read_text() == before
    project.write_files({"cases/broken.yaml": "id: [unclosed"})
    assert "cases/broken.yaml" in client.get("/cases").text


def test_the_case_form_rejects_a_misspelled_tool_name(project, serve):
    client = serve(create_shop_project(project))
    form = {"action": "save", "file_version": client.get("/api/cases/limit").json()["file_version"]}
    assert "did you mean refund?" in client.post("/cases/limit", data=form | {"forbidden": "Refunds"}).text
    assert "Refunds" not in (project.root / "cases/limit.yaml").read_text()


def test_a_write_needs_the_token_and_the_right_origin_and_host(project, serve):
    client = serve(create_shop_project(project))
    foreign_headers = {"Host": "shop.example", "Origin": "http://shop.example"}
    for path in (
        GRADE,
        "/api/cases/limit/recapture",
        "/cases/limit",
        "/traces/bad",
        "/clusters/a",
        "/builds",
    ):
        for invalid_headers in (
            {TOKEN_HEADER: "guess"},
            {TOKEN_HEADER: ""},
            {"Origin": "http://127.0.0.1"},
            foreign_headers,
        ):
            assert client.post(path, json={"run_id": "good"}, headers=invalid_headers).status_code == 403
    for missing in (TOKEN_HEADER, "Origin"):
        request = client.build_request("POST", GRADE, json={"run_id": "good"})
        del request.headers[missing]
        assert client.send(request).status_code == 403
    assert client.get("/api/cases/limit").json()["receipts"] == []
    rejected = client.get("/cases/limit", headers=foreign_headers)
    assert rejected.status_code == 403 and client.headers[TOKEN_HEADER] not in rejected.text


def test_beyond_loopback_needs_a_password_which_then_guards_every_page(project, serve, monkeypatch):
    assert PASSWORD_VARIABLE in project.write_agent("").run_expecting_error(
        "ui", "--host", "0.0.0.0", "--no-dagster"
    )
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    client = serve(project)
    statuses = [
        client.get("/builds", auth=auth).status_code for auth in (None, ("me", "no"), ("me", "sésame"))
    ]
    assert statuses == [401, 401, 200]


def test_a_taken_port_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        message = project.write_agent("").run_expecting_error(
            "ui", "--no-dagster", "--workspace-port", listener.getsockname()[1]
        )
    assert "--workspace-port" in message


@pytest.mark.slow
def test_ui_serves_the_workspace_until_it_is_stopped(project):
    command = [sys.executable, "-m", "replaygate", "ui", "--no-dagster", "--workspace-port", "0", "--json"]
    with subprocess.Popen(command, cwd=project.write_agent("").root, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["workspace"]
            assert "No reports yet" in httpx.get(f"{url}/reports", trust_env=False, timeout=60).text
        finally:
            process.terminate()
        assert process.wait(60) == 0


names = st.sampled_from(["refund", "look_up", "a.b"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from(["", "42", " a ", "null"]),
    st.lists,
    max_leaves=3,
)
rule = {"tool": names, "path": st.just("$.a")}
rules = st.one_of(
    st.builds(ArgumentRule, equals=values, **rule),
    st.builds(ArgumentRule, one_of=st.lists(values, min_size=1), matches=st.just(r" \d"), **rule),
    st.builds(ArgumentRule, min=st.just(0), max=st.just(0.5), **rule),
    st.builds(ArgumentRule, absent=st.booleans(), **rule),
)
counts = st.sampled_from([CallCount(max=0), CallCount(min=1), CallCount(min=1, max=2)])
sequences = st.sampled_from([(None, "in_order"), ([], "strict"), (["a", "a"], "in_order"), (["a"], "subset")])


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(names), sequences, st.dictionaries(names, counts), st.lists(rules), st.none() | st.booleans())
def test_an_untouched_form_saves_the_same_expectation(required, sequence, calls, args, tolerate):
    tools = ToolExpectation(
        required=required, forbidden=["x"], sequence=sequence[0], mode=sequence[1],
        calls=calls, args=args, tolerate_errors=tolerate,
    )  # fmt: skip
    assert msgspec.json.encode(
        parse_tool_form(build_form_context({}, tools, None)["fields"])
    ) == msgspec.json.encode(tools)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"calls.0.tool": "refund", "calls.0.max": "one"}, "Expected `int | null`"),
        ({"calls.0.tool": "", "calls.0.max": "1"}, "empty or duplicated"),
        ({"args.0.tool": "refund", "args.0.path": "amount", "args.0.max": "1"}, "not a JSONPath"),
    ],
)
def test_a_bad_form_is_rejected_with_its_cause(fields, cause):
    with pytest.raises(UsageError) as raised:
        parse_tool_form(fields)
    assert cause in str(raised.value)
