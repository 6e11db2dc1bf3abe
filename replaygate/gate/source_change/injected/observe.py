"""Helpers whose source is copied into each characterization test, to make it self-contained.

Any edit to a function here, including its names and docstring, changes the generated tests.
"""

import asyncio
import contextlib
import importlib
import inspect
import io
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import wsgiref.util
from pathlib import Path
from typing import Any

# Each test sets these.
ROOT = Path()
IMPORT_ROOT = MODULE = ""
MASK_DATES_FROM = 0


def observe(seam: str, given: str, ignore: tuple[str, ...] = ()) -> dict[str, str]:
    """What one input does, in a new process with a fixed seed, time zone and locale."""
    search = [str(ROOT / IMPORT_ROOT), str(ROOT), os.environ.get("PYTHONPATH", "")]
    fixed = {"PYTHONHASHSEED": "0", "TZ": "UTC", "LC_ALL": "C.UTF-8", "COLUMNS": "80"}
    env = {**os.environ, **fixed, "PYTHONPATH": os.pathsep.join(filter(None, search))}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, __file__, seam, given, str(result)]
        done = subprocess.run(command, cwd=ROOT, env=env, input=b"", capture_output=True, timeout=60)
        if not result.exists():
            raise RuntimeError(done.stderr.decode(errors="replace")[-2000:])
        seen = json.loads(result.read_bytes())
    return {name: value for name, value in seen.items() if not name.startswith(ignore)}


def mask(text: str, given: str) -> str:
    """Hide what differs from run to run. Older dates, and dates worked out from the input, stay."""
    dated = re.search(r"\b2\d{3}(-\d\d-|, \d+, )\d", given)

    def moment(found: re.Match[str]) -> str:
        return found[0] if dated or int(found[1]) < MASK_DATES_FROM else "<time>"

    def epoch(found: re.Match[str]) -> str:
        return "<time>" if abs(int(found[1]) - time.time()) < 86400 else found[0]

    text = re.sub(r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>", text)
    text = re.sub(r"\b(2\d{3})-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?)?", moment, text)
    text = re.sub(r"(?<=[ea]\()(2\d{3})(, \d+){2,6}", moment, text)
    text = re.sub(r"\b(\d{10})(\d{3}|\.\d+)?\b", epoch, text)
    return re.sub(r" at 0x[0-9a-f]+", "", text).replace(str(ROOT), "<root>")


def describe(name: str, value: Any, depth: int = 0) -> dict[str, str]:
    """One entry for each part of a value, so that a change shows where it is."""
    parts: dict[str, Any] = {}
    if isinstance(value, dict):
        parts = {f"[{key!r}]": item for key, item in value.items()}
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        parts = {f"[{index}]": item for index, item in enumerate(value)}
    elif isinstance(value, str) and "\n" in value.strip():
        parts = {f" line {number}:": line for number, line in enumerate(value.split("\n"), 1)}
    elif " object at 0x" in repr(value) and hasattr(value, "__dict__"):
        parts = {f".{key}": item for key, item in vars(value).items() if not key.startswith("_")}
    if not parts or depth > 6:
        return {name: repr(value)}
    return {k: v for key, item in parts.items() for k, v in describe(name + key, item, depth + 1).items()}


async def settle(value: Any) -> Any:
    return [item async for item in value] if inspect.isasyncgen(value) else await value


def seam_call(given: str) -> dict[str, Any]:
    names = vars(importlib.import_module(MODULE))
    printed = io.StringIO()
    random.seed(0)
    try:
        with contextlib.redirect_stdout(printed):
            value = eval(given, dict(names))
            if inspect.iscoroutine(value) or inspect.isasyncgen(value):
                value = asyncio.run(settle(value))
            elif hasattr(value, "__next__"):
                value = [item for _, item in zip(range(1000), value)]  # noqa: B905
        seen = {"returns": value}
    except (Exception, SystemExit) as error:
        seen = {"raises": f"{type(error).__name__}: {error}"}
    return {**seen, "prints": printed.getvalue()} if printed.getvalue() else seen


def seam_command(given: str) -> dict[str, Any]:
    done = subprocess.run(given, shell=True, capture_output=True, text=True, errors="replace")
    # A traceback's line numbers are no behaviour.
    errors = re.sub(r"(?m)^Traceback \(most recent call last\):\n(  .*\n)+", "", done.stderr)
    return {"exit code": done.returncode, "stdout": done.stdout, "stderr": errors}


def seam_http(given: str) -> dict[str, Any]:
    app_name, method, url, body = [*given.split(" ", 3), ""][:4]
    module, _, attribute = app_name.partition(":")
    app = getattr(importlib.import_module(module), attribute)
    random.seed(0)
    path, _, query = url.partition("?")
    is_asgi = inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__)
    status, headers, content = (ask_asgi if is_asgi else ask_wsgi)(app, method, path, query, body.encode())
    text = content.decode(errors="replace")
    kept = {name.lower(): value for name, value in headers if name.lower() in ("content-type", "location")}
    return {"status": status, **kept, "body": json.loads(text) if "json" in str(kept) and text else text}


def ask_wsgi(app: Any, method: str, path: str, query: str, body: bytes) -> tuple[int, Any, bytes]:
    request: dict[str, Any] = {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": query}
    request.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body)), "SCRIPT_NAME": ""})
    request["CONTENT_TYPE"] = "application/json"
    wsgiref.util.setup_testing_defaults(request)
    started: list[Any] = []
    content = b"".join(app(request, lambda *reply: started.extend(reply)))
    return int(started[0][:3]), started[1], content


def ask_asgi(app: Any, method: str, path: str, query: str, body: bytes) -> tuple[int, Any, bytes]:
    scope = {"type": "http", "http_version": "1.1", "method": method, "path": path, "scheme": "http"}
    extra = {"query_string": query.encode(), "headers": [(b"content-type", b"application/json")]}
    waiting = [{"type": "http.request", "body": body}]
    sent: list[Any] = []

    async def receive() -> Any:
        return waiting.pop() if waiting else await asyncio.Future()

    async def send(message: Any) -> None:
        sent.append(message)

    asyncio.run(app({**scope, **extra}, receive, send))
    headers = [(name.decode(), value.decode()) for name, value in sent[0].get("headers", ())]
    return sent[0]["status"], headers, b"".join(message.get("body", b"") for message in sent[1:])


def main(seam: str, given: str, result: str) -> None:
    parts = [describe(name, value) for name, value in globals()[f"seam_{seam}"](given).items()]
    seen = {mask(name, given): mask(value, given) for part in parts for name, value in part.items()}
    Path(result).write_text(json.dumps(seen))
