import socket
import textwrap

import pytest


class Listener:
    """A loopback TCP or UDP socket that tells whether anything reached it."""

    def __init__(self, kind, address=("127.0.0.1", 0)):
        self._socket = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET, kind)
        self._socket.bind(address)
        self._socket.setblocking(False)
        self._is_stream = kind == socket.SOCK_STREAM
        if self._is_stream:
            self._socket.listen(100)
        self.port = None if isinstance(address, str) else self._socket.getsockname()[1]

    def was_reached(self):
        try:
            self._socket.accept()[0].close() if self._is_stream else self._socket.recv(100)
        except BlockingIOError:
            return False
        return True

    def close(self):
        self._socket.close()


@pytest.fixture(params=["kernel", "python"])
def level(request, monkeypatch):
    """Run the test at each containment level."""
    monkeypatch.setenv("REPLAYGATE_CONTAINMENT", request.param)
    return request.param


@pytest.fixture
def listen():
    """Return a function that opens a `Listener`."""
    listeners = []

    def open_listener(kind=socket.SOCK_STREAM, address=("127.0.0.1", 0)):
        listeners.append(Listener(kind, address))
        return listeners[-1]

    yield open_listener
    for listener in listeners:
        listener.close()


@pytest.fixture
def outside(tmp_path):
    """Return a directory outside the project, with the file `data.txt`."""
    (directory := tmp_path / "outside").mkdir()
    (directory / "data.txt").write_text("original")
    return directory


@pytest.fixture
def home(tmp_path, monkeypatch):
    (directory := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def write_actions(project):
    """Return a function that writes an agent with one function and one case for each of `actions`.

    With `swallow_errors`, the agent ignores any exception, so that only containment can notice an attempt.
    """

    def write_agent(actions, preamble="", swallow_errors=True, **config):
        functions = "".join(
            f"def {name}():\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
            for name, body in actions.items()
        )
        source = (
            "import ctypes, os, pathlib, shutil, socket, sqlite3, subprocess, sys, tempfile, threading\n"
            f"{textwrap.dedent(preamble)}\n{functions}"
            "def reply(message):\n"
            "    try:\n"
            "        globals()[message]()\n"
            f"    except {'BaseException' if swallow_errors else '()'}:\n"
            "        pass\n"
            "    return 'done'\n"
        )
        cases = [{"id": name, "input": name, "expect": {"output": {"equals": "done"}}} for name in actions]
        return project.write_agent(source, cases, **config)

    return write_agent
