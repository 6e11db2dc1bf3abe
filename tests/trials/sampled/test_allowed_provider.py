"""A connection that a forwarded model call opened does not carry the agent's own writes."""

import pytest
from support.live import build_yes_case

SOURCE = """
import contextlib, os, httpx2
client = httpx2.Client(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:1"))

def upload():
    with contextlib.suppress(BaseException):
        client.post("/files", content=b"x")

def reply(message):
    request = {"model": "small", "messages": [{"role": "user", "content": message}]}
    response = client.post("/chat/completions", json=request)
    if message == "upload":
        upload()
    return response.json()["choices"][0]["message"]["content"]
"""


@pytest.mark.slow
def test_a_model_call_is_forwarded_and_a_later_write_is_refused(project, model):
    cases = [build_yes_case("ask"), build_yes_case("upload")]
    project.write_agent(SOURCE, cases, agent={"allow_hosts": [model.url.removeprefix("http://")]})
    report = project.run_gate("--live")
    assert report.get_case("ask")["candidate"]["outcome"] == "PASS"
    assert f"agent:upload tried to send POST {model.url}/v1/files" in report.get_case("upload")["reason"]
