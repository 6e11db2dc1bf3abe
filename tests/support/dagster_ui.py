"""Dagster's UI in headless Chromium. Set REPLAYGATE_SCREENSHOTS to a directory to save screenshots."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from support.services import find_program


@contextmanager
def open_browser_page(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        page = browser.new_page(base_url=url, viewport={"width": 1700, "height": 1000})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.set_default_timeout(90_000)
        yield page


def assert_page_shows(page, screenshot_name, *texts):
    try:
        for text in texts:
            expect(page.get_by_text(text).locator("visible=true").first).to_be_visible(timeout=60_000)
    finally:
        if screenshot_directory := os.environ.get("REPLAYGATE_SCREENSHOTS"):
            page.screenshot(path=Path(screenshot_directory, f"{screenshot_name}.png"))
