import runpy
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from replaygate.sdk.wire.server import ScriptedServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def model(monkeypatch):
    """Return a function that starts a scripted model and points both SDKs at it.

    The default script is `examples/scripted_model.py`.
    """

    def start_server(answer=None, **options):
        answer = answer or runpy.run_path(str(EXAMPLES / "scripted_model.py"))["generate_reply"]
        server = stack.enter_context(ScriptedServer(answer, **options))
        for provider, url in {"OPENAI": f"{server.url}/v1", "ANTHROPIC": server.url}.items():
            monkeypatch.setenv(f"{provider}_BASE_URL", url)
            monkeypatch.setenv(f"{provider}_API_KEY", "dummy")
        return server

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with ExitStack() as stack:
        yield start_server


@pytest.fixture
def example(project):
    def copy_example(name):
        shutil.copytree(EXAMPLES / name, project.root, dirs_exist_ok=True)
        return project

    return copy_example
