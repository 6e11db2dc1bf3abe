"""Test the judge review of a source change, through the real SDK and a local server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def judge(shop, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            )
            message = {"role": "assistant", "content": json.dumps({"claims": server.claims})}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
            )

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.claims = [], []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    judges = {"critic": {"model": "m", "base_url": url, "api_key_env": "DUMMY_KEY", "retries": 0}}
    monkeypatch.setenv("DUMMY_KEY", "dummy")
    shop.commit_all({"replaygate.yaml": json.dumps({"judges": judges, "code": {"test_command": "true"}})})
    yield server
    server.shutdown()
    server.server_close()


def make_claim(path, line, quote):
    return {"status": "violated", "path": path, "line": line, "quote": quote, "reason": "It overcharges"}


def test_a_local_change_gets_one_pass_and_invented_citations_are_dropped(shop, judge):
    shop.edit_file("shop/prices.py", "amount + 1", "amount + 2")
    judge.claims = [
        make_claim("nope.py", 1, "x"),
        make_claim("shop/prices.py", 99, "x"),
        make_claim("shop/prices.py", 4, "x"),
    ]
    assert shop.run_json("code")["probe"]["dropped_claims"] == 3
    [[_, user_message]] = judge.requests
    assert "4 +     return amount + 2" in user_message["content"]
    assert "def pay" not in user_message["content"]


def test_a_wide_change_gets_several_prompts_and_a_rerun_uses_the_cache(shop, judge):
    shop.edit_file("shop/prices.py", "amount - 5", "amount + 5")
    judge.claims = [make_claim("shop/prices.py", 10, "amount + 5")]
    assert "It overcharges" in shop.run_json("code", exit_code=1)["verdict_reasoning"]
    judge.claims = []
    shop.run_json("code", exit_code=1)
    assert shop.run_json("code", "--advise")["status"] == "fail"
    assert len(judge.requests) == len({system["content"] for system, _ in judge.requests}) == 3


def test_an_invalid_judge_response_is_not_a_pass(shop, judge):
    shop.edit_file("shop/prices.py", "amount + 1", "amount + 2")
    judge.claims = "nonsense"
    assert shop.run_json("code", exit_code=3)["probe"]["failed"]
