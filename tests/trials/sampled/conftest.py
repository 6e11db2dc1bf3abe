import pytest

from replaygate.sdk.wire.server import ScriptedServer


@pytest.fixture
def model(monkeypatch):
    """Yield a scripted provider on loopback. A test sets `model.answer`."""
    with ScriptedServer(lambda settings, messages: "yes") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-1234")
        yield server
