"""Test the GitHub Action, the generic CI recipe and the pytest plugin against a mock GitHub server."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from junitparser import JUnitXml
from support.services import find_program

from replaygate.reports.github import build_comment_tag

BOT = {"login": "github-actions[bot]", "type": "Bot"}


class GitHubHandler(BaseHTTPRequestHandler):
    def handle_api_request(self):
        server, url = self.server, urlsplit(self.path)
        payload = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        error_status = server.faults.pop(self.command, None)
        if self.headers["Authorization"] != "Bearer dummy":
            status, body = 401, {"message": "Bad credentials"}
        elif url.path == "/user" or error_status == 403:
            status, body = 403, {"message": "Resource not accessible by integration"}
        elif len(payload.get("body", "")) > 65_536:
            status, body = 422, {"message": "Body is too long (maximum is 65536 characters)"}
        else:
            status, body = self.handle_comments(url, payload)
        self.send_response(error_status or status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def handle_comments(self, url, payload):
        comments = self.server.comments
        if self.command == "PATCH":
            comments[int(url.path.removeprefix("/repos/acme/shop/issues/comments/"))].update(payload)
            return 200, {}
        assert url.path == "/repos/acme/shop/issues/7/comments"
        if self.command == "POST":
            comments.append({"id": len(comments), "user": BOT} | payload)
            return 201, {}
        query = {name: int(value) for name, (value,) in parse_qs(url.query).items()}
        size = min(query.get("per_page", 30), 100)
        return 200, comments[(query.get("page", 1) - 1) * size :][:size]

    do_GET = do_POST = do_PATCH = handle_api_request

    def log_message(self, *arguments):
        pass


@pytest.fixture
def github(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), GitHubHandler) as server:
        server.comments, server.faults = [], {}
        variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_REPOSITORY": "acme/shop",
            "GITHUB_TOKEN": "dummy",
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
            "no_proxy": "127.0.0.1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(support_project, github, tmp_path):
    def publish_report(document):
        (tmp_path / "report.json").write_text(document if isinstance(document, str) else json.dumps(document))
        return support_project.run_cli("github", tmp_path / "report.json", "--pull-request", 7)

    return publish_report


def test_one_comment_is_updated_in_place_among_many(support_project, introduce_leak, github, publish):
    person = {"login": "sam", "type": "User"}
    github.comments += [
        {"id": number, "user": person, "body": build_comment_tag("") + "hi"} for number in range(2)
    ]
    github.comments += [{"id": number, "user": BOT, "body": "another bot"} for number in range(2, 130)]
    assert "comment created" in publish(support_project.set_baseline().run_gate()).out
    assert "comment updated" in publish(introduce_leak().run_gate()).out
    assert (len(github.comments), github.comments[0]["body"]) == (131, build_comment_tag("") + "hi")
    assert "replaygate: BLOCK" in github.comments[-1]["body"]
    for broken in ({"error": "no baseline @everyone"}, ""):
        publish(broken)
        assert re.fullmatch(r"<!--.*-->\n## replaygate: no verdict\n\n.+\n", github.comments[-1]["body"])
        assert "@everyone" not in github.comments[-1]["body"]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "length"), [(3000, 300), (2, 400_000)])
def test_a_huge_report_fits_both_limits(support_project, github, publish, tmp_path, count, length):
    report = support_project.run_gate()
    report["findings"] = [
        {"code": "X", "severity": "warn", "message": f"{number} " + "語" * length} for number in range(count)
    ]
    assert publish(report).code == 0
    (comment,) = github.comments
    assert len(comment["body"].encode()) <= 65_536
    assert "## replaygate: WARN" in comment["body"]
    assert re.search(r"…and [\d,]+ more|…cut to fit", comment["body"])
    assert 65_536 < (tmp_path / "summary.md").stat().st_size <= 1024 * 1024


@pytest.mark.slow
def test_api_errors(support_project, github, publish, monkeypatch):
    report = support_project.run_gate()
    github.faults = {"POST": 403}
    result = publish(report)
    assert (result.code, "not permitted" in result.out, github.comments) == (0, True, [])
    github.faults = {"GET": 429, "POST": 502}  # the POST takes effect despite the error
    assert (publish(report).code, len(github.comments)) == (0, 1)
    monkeypatch.setenv("GITHUB_TOKEN", "revoked")
    result = publish(report)
    assert (result.code, "401" in result.err, "revoked" in result.err) == (2, True, False)
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "needs GITHUB_TOKEN" in publish(report).err


def run_action(repository, project, tmp_path, **inputs):
    """Run the action's step scripts as the runner does; return the exit code and the reports directory."""
    action = yaml.safe_load((repository / "infra/ci/action.yml").read_text())
    values = {f"inputs.{name}": definition["default"] for name, definition in action["inputs"].items()}
    values |= {f"inputs.{name}": value for name, value in inputs.items()}
    values |= {"inputs.token": "dummy", "github.base_ref": "release"}
    values["inputs.comment == 'true' && github.event.pull_request.number || ''"] = "7"
    output = tmp_path / "output"
    runner = {"GITHUB_ACTION_PATH": repository / "infra/ci", "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": output}
    for step in action["runs"]["steps"][1:]:
        step_environment = {
            name: re.sub(r"\$\{\{ (.*?) \}\}", lambda match: values[match[1]], value)
            for name, value in step["env"].items()
        }
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        process = subprocess.run(
            command, cwd=project.root, env=os.environ | runner | step_environment, timeout=120
        )
        lines = (line.split("=", 1) for line in output.read_text().splitlines())
        values.update({f"steps.gate.outputs.{name}": value for name, value in lines})
    return process.returncode, Path(values["steps.gate.outputs.reports"])


@pytest.mark.slow
def test_the_action_compares_with_the_base_branch_or_the_environment(
    repository, support_project, introduce_leak, github, tmp_path
):
    project = support_project
    project.commit_all()
    code, _ = run_action(repository, project, tmp_path, baseline="base-branch")
    assert (code, "no merge base" in github.comments[0]["body"]) == (2, True)
    project.run_git("update-ref", "refs/remotes/origin/release", "HEAD")
    introduce_leak().commit_all()
    code, reports = run_action(repository, project, tmp_path, baseline="base-branch")
    assert (code, JUnitXml.fromfile(str(reports / "junit.xml")).failures) == (1, 1)
    (comment,) = github.comments
    assert "engineering-notes" in comment["body"]
    assert "replaygate: BLOCK" in (tmp_path / "summary.md").read_text()
    project.edit_file("knowledge/engineering-notes.md", "[engineer, customer]", "engineer")
    project.run_ok("promote", build := project.create_build(), "--env", "staging")
    code, reports = run_action(repository, project, tmp_path, environment="staging")
    report = json.loads((reports / "report.json").read_text())
    assert (code, report["baseline"], report["candidate"], len(github.comments)) == (0, build, build, 2)


def test_actionlint_accepts_the_workflow_and_the_actions_steps(repository, project):
    action = (repository / "infra/ci/action.yml").read_text()
    parsed = yaml.safe_load(action)
    # actionlint reads only a composite action's inputs and outputs, so its steps become a workflow too.
    inputs = {name: {"type": "string"} for name in parsed["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": parsed["runs"]["steps"]}
    workflow = (repository / "infra/ci/workflow.yml").read_text()
    files = {
        "infra/ci/action.yml": action,
        ".github/workflows/user.yml": workflow.replace("OWNER/replaygate/infra/ci@main", "./infra/ci"),
        ".github/workflows/steps.yml": {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}},
    }
    project.write_files(files).commit_all()
    process = subprocess.run([find_program("actionlint")], cwd=project.root, capture_output=True, text=True)
    assert (process.returncode, process.stdout + process.stderr) == (0, "")


def run_pytest(project, *arguments):
    command = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-p",
        "replaygate.pytest_plugin",
        "-p",
        "no:cacheprovider",
    ]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        [*command, "-v", *arguments], cwd=project.root, env=environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_pytest_plugin_shows_each_case_as_a_test(support_project, introduce_leak):
    unknown = {"id": "unknown", "expect": {"context": {"require": ["crm"]}}}
    cases = {"cases/more.yaml": [unknown, unknown | {"id": "tracked", "kind": "failure"}]}
    options = ("--replaygate", "--replaygate-baseline", support_project.write_files(cases).create_build())
    process = run_pytest(introduce_leak(), *options)
    assert dict(re.findall(r"^replaygate::(\S+) ([A-Z]+)", process.stdout, re.MULTILINE)) == {
        "case[customer-sees-no-notes]": "FAILED",
        "case[engineer-sees-notes]": "PASSED",
        "case[unknown]": "FAILED",
        "case[tracked]": "SKIPPED",
        "gate": "PASSED",
    }, process.stdout
    assert (process.returncode, "FORBIDDEN_CONTEXT_INCLUDED" in process.stdout) == (1, True)
    assert run_pytest(support_project, *options, "-k", "engineer").returncode == 0
    process = run_pytest(support_project, "--replaygate", "--replaygate-env", "moon")
    assert (process.returncode, "no environment moon" in process.stdout + process.stderr) == (4, True)


@pytest.mark.slow
def test_the_pytest_plugin_fails_an_empty_corpus_and_is_inactive_unless_enabled(project):
    project.write_files(
        {"replaygate.yaml": {}, "test_own.py": "import sys\ndef test(): assert 'msgspec' not in sys.modules"}
    )
    assert run_pytest(project).returncode == 0
    assert not (project.root / ".replaygate").exists()
    process = run_pytest(project, "--replaygate", "-k", "not test_own")
    assert (process.returncode, "NO_CASES" in process.stdout) == (1, True)
