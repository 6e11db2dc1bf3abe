"""URLs of the workspace's pages."""

import os
from urllib.parse import quote

DEFAULT_PORT = 3001
URL_VARIABLE = "REPLAYGATE_WORKSPACE_URL"


def get_workspace_url() -> str:
    return os.environ.get(URL_VARIABLE, f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")


def build_page_path(kind: str, identifier: str) -> str:
    return f"/{kind}/{quote(identifier, safe='')}"
