import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from support.pages import serve_project


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright occupies the thread's event loop, which other tests need."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A browser tab. A script error or a Content Security Policy violation fails the test."""
    context = browser.new_context(viewport={"width": 1200, "height": 900})
    context.set_default_timeout(60_000)
    tab, errors = context.new_page(), []
    tab.on("pageerror", errors.append)
    tab.on(
        "console", lambda message: "Content Security Policy" in message.text and errors.append(message.text)
    )
    yield tab
    context.close()
    assert errors == []


@pytest.fixture
def serve(monkeypatch):
    """A function that serves a project's workspace on loopback, and returns a client that may write."""
    for name in ("REPLAYGATE_WORKSPACE_URL", "REPLAYGATE_WORKSPACE_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield lambda project: stack.enter_context(serve_project(project))
