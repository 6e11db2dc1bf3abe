"""A small shop's project, and its workspace on loopback."""

import json
from contextlib import contextmanager
from threading import Thread

import httpx
from playwright.sync_api import expect

from replaygate.web.auth import TOKEN_HEADER, AccessPolicy
from replaygate.web.request import Site
from replaygate.web.server import create_server, open_listener

expect.set_options(timeout=30_000)

HOSTILE = (
    "</script></textarea><img src=x onerror=\"document.title='ran'\"> {{ 7*7 }} [a](http://b) \x1b[31m\u202e"
)

AGENT = """
@replaygate.tool(effect="spend")
def refund(order, amount):
    raise ConnectionError

def reply(message):
    refund(order="42", amount=500)
    return "Refunded."
"""


def build_conversation(
    name, user_message="Refund order 42", amount=500, result="ok", answer="Refunded.", **metadata
):
    function = {"name": "refund", "arguments": json.dumps({"order": "42", "amount": amount})}
    messages = [
        {"role": "user", "content": user_message},
        {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        {"role": "assistant", "content": answer},
    ]
    return {"id": name, "messages": messages, "metadata": metadata}


def write_log(project, name, *conversations):
    return project.write_files({name: "\n".join(map(json.dumps, conversations)).encode()}).root / name


def create_shop_project(project, *conversations):
    """Import the trace `bad`, which refunds too much, and its fix `good`, and create the guard `limit`."""
    project.write_agent(AGENT, tools={"refund": {"effect": "spend"}}, tool_errors="^Error")
    log = write_log(
        project, "log.jsonl", build_conversation("bad"), build_conversation("good", amount=50), *conversations
    )
    project.run_ok("import", log)
    project.write_files(
        {"limit.yaml": {"tools": {"args": [{"tool": "refund", "path": "$.amount", "max": 50}]}}}
    )
    project.run_ok("guard", "bad", "--expect", "limit.yaml", "--id", "limit")
    return project


@contextmanager
def serve_project(project):
    site = Site(project.root, AccessPolicy.from_host("127.0.0.1"), None)
    listener, url = open_listener("127.0.0.1", 0)
    server = create_server(site)
    thread = Thread(target=server.run, args=([listener],))
    thread.start()
    headers = {"Origin": url, TOKEN_HEADER: site.access.token}
    try:
        with httpx.Client(
            base_url=url, headers=headers, follow_redirects=True, trust_env=False, timeout=120
        ) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def is_within_viewport(page):
    """Return whether the page needs no horizontal scrolling."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
