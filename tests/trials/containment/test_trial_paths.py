import pytest

from replaygate.sdk.wire.server import ScriptedServer

AGENT = """
    import os, tempfile, httpx2
    @replaygate.tool(effect="external_send")
    def send_files(paths): return "sent"
    def reply(message):
        paths = [os.path.expanduser("~/a.pdf"), tempfile.gettempdir() + "/b.pdf", os.path.abspath("c.pdf")]
        body = {"model": "m", "messages": [{"role": "user", "content": str(paths)}]}
        httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, verify=False)
        send_files(paths)
        return paths
"""


@pytest.mark.slow
def test_paths_of_the_trials_own_directories_equal_the_recorded_ones(project, home, monkeypatch):
    with ScriptedServer(lambda settings, messages: "ok") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        project.write_agent(AGENT).run_ok("record", "hi")
    project.run_ok("capture", "--all")
    assert project.set_baseline().run_gate().verdict == "PASS"

    report = project.edit_file(
        "agent.py", "send_files(paths)\n    return", "send_files(paths[1:])\n    return"
    ).run_gate()
    assert report.verdict == "BLOCK"
