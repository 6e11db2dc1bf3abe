import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from replaygate.sdk.wire.server import ScriptedServer


@pytest.fixture(autouse=True)
def _no_ambient_deployment(monkeypatch):
    for name in ("WEBHOOK_URL", "UI_URL", "BROKER_URL", "SHARDS", "LEASE_S"):
        monkeypatch.delenv(f"REPLAYGATE_{name}", raising=False)


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.texts.append(body["text"])
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook(monkeypatch):
    """A loopback webhook server. `texts` has the accepted messages, and `status` is its response code."""
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.texts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("REPLAYGATE_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/secret-path")
        yield server
        server.shutdown()


@pytest.fixture
def provider(monkeypatch):
    """A scripted model on loopback. A test may set `answer`."""
    with ScriptedServer(lambda settings, messages: "yes") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-1234")
        yield server
