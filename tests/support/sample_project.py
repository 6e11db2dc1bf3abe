"""Write a small project whose store contains every kind of key, using only the command line.

    python tests/faults/sample_project.py tests/released/format-1

saves one for later releases to open. Its conversations are the demo's, and no model produced them.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import replaygate
from replaygate.sdk.wire.server import ScriptedServer
from support.project import ProjectFixture

DEMO = Path(replaygate.__file__).parent / "cli/demo"
STORE = "store"

# On httpx, so that no release of a provider's SDK can change its requests.
AGENT = """
import json
import os

import httpx


@replaygate.tool(effect="read")
def look_up_order(order_id: str) -> dict:
    raise ConnectionError("there is no order database")


@replaygate.tool(effect="spend")
def refund(order_id: str, amount: float) -> dict:
    raise ConnectionError("there is no payment service")


def reply(message, context):
    history = context.state.setdefault("history", [{"role": "system", "content": context.text}])
    history.append({"role": "user", "content": message})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    while True:
        response = httpx.post(url, json={"model": "scripted", "messages": history}, verify=False)
        history.append(answer := response.json()["choices"][0]["message"])
        if not answer.get("tool_calls"):
            return answer["content"]
        for call in answer["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == "refund" and not history:
                return "Please return it first."
            result = json.dumps(globals()[name](**arguments))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""


def _build_chat_log(name, *messages):
    system = {"role": "system", "content": (DEMO / "project/context/policy.md").read_text()}
    user_message = {"role": "user", "content": "Refund order E1."}
    return json.dumps({"id": name, "model": "scripted", "messages": [system, user_message, *messages]}) + "\n"


def _build_incident_logs():
    function = {"name": "refund", "arguments": '{"order_id": "E1", "amount": 5}'}
    refunded = [
        {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "call_1", "content": '{"ok": true}'},
        {"role": "assistant", "content": "Refunded."},
    ]
    fixed_reply = {"role": "assistant", "content": "Please return it first."}
    return _build_chat_log("blind-refund", *refunded) + _build_chat_log("after-the-fix", fixed_reply)


def write_project(root):
    """Write a project with two builds in staging, and an approved and signed one in production.

    The keys are written to the parent of `root`.
    """
    project = ProjectFixture(root)
    project.write_files({"../chats.jsonl": (DEMO / "conversations.jsonl").read_bytes()})
    project.write_files(
        {
            "../incidents.jsonl": _build_incident_logs(),
            "../contract.yaml": {"tools": {"forbidden": ["refund"]}},
        }
    )
    project.run_ok("keygen", "../release.key")
    key = (root.parent / "release.key.pub").read_text().splitlines()[1]
    policy = {"require_approval": True, "require_signature": True, "trusted_keys": [key]}
    project.write_files({"policy.md": (DEMO / "project/context/policy.md").read_bytes()}).write_agent(
        AGENT,
        store=STORE,
        context={"layers": [{"name": "policy", "files": "policy.md"}]},
        environments={"staging": {}, "production": {"policy": policy}},
    )
    project.run_ok("import", "../chats.jsonl")
    project.run_ok("capture", "--all")
    project.run_ok("promote", ".", "--env", "staging")

    project.run_ok("import", "../incidents.jsonl")
    project.run_ok("guard", "blind-refund", "--expect", "../contract.yaml", "--id", "no-blind-refund")
    assert project.run_cli("promote", ".", "--env", "staging").code == 1
    project.edit_file("agent.py", "and not history", "and len(history) < 4")
    project.run_ok("case", "grade", "no-blind-refund", "after-the-fix")
    project.run_ok("retire", "refund-for-a-bell", "--reason", "The lamp's case covers it")
    project.write_files(
        {"cases/refund-for-a-bell.yaml": None, "cases/refund-for-a-bell.recording.json": None}
    )
    project.run_ok("promote", ".", "--env", "staging")

    build, production = project.create_build(), ("--env", "production")
    assert project.run_cli("promote", build, *production).code == 1
    project.run_ok("approve", build, *production, "--by", "Example Reviewer")
    project.run_ok("sign", build, *production, "--key", "../release.key")
    project.run_ok("promote", build, *production)
    project.run_ok("compare", "../chats.jsonl", "../chats.jsonl")
    _run_live_case(project)
    return project


def _run_live_case(project):
    case = {"id": "hello", "input": "Hello", "expect": {"output": {"contains": ["Hello"]}}}
    project.write_files({"../suite.yaml": case})
    with ScriptedServer(lambda settings, messages: "Hello.") as server:
        provider = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "dummy-key-1234"}
        result = project.run_subprocess(
            "run", "--live", "--baseline", "none", "--suite", "../suite.yaml", env=provider
        )
    assert result.code == 0, result


def write_release_fixture(target):
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = write_project(Path(temporary_directory, "project")).root
        shutil.rmtree(root / STORE / "cache")
        (root / STORE / ".gitignore").unlink()
        local_paths = (temporary_directory, sys.prefix, sys.base_prefix, DEMO.parents[2])
        forbidden = [b"PRIVATE KEY", *map(os.fsencode, local_paths)]
        for path in filter(Path.is_file, root.rglob("*")):
            assert not [text for text in forbidden if text in path.read_bytes()], path
        shutil.rmtree(target / "project", ignore_errors=True)
        shutil.copytree(root, target / "project")
        shutil.copy(root.parent / "release.key.pub", target)
    (target / ".gitattributes").write_text("* -text\n")  # A changed line end would change a digest.


if __name__ == "__main__":
    write_release_fixture(Path(sys.argv[1]).resolve())
