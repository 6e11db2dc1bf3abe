"""Send notifications to a Slack-format webhook. Its URL is a secret and is never displayed."""

import os

from replaygate.errors import UsageError
from replaygate.model.text import to_single_line

WEBHOOK_VARIABLE = "REPLAYGATE_WEBHOOK_URL"
UI_VARIABLE = "REPLAYGATE_UI_URL"

_MAX_LINE_LENGTH = 400
# These three characters form links and mentions, such as <!channel>.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def is_webhook_configured() -> bool:
    return bool(os.environ.get(WEBHOOK_VARIABLE))


def send_notification(lines: list[str], ui_path: str) -> None:
    """Post `lines` with a link to `ui_path` in the Dagster UI. Raises `UsageError` unless it is accepted."""
    import urllib3

    link = os.environ.get(UI_VARIABLE, "http://127.0.0.1:3000").rstrip("/") + ui_path
    escaped_lines = [to_single_line(line)[:_MAX_LINE_LENGTH].translate(_ENTITIES) for line in lines]
    message = {
        "text": "\n".join([*escaped_lines, f"<{link.translate(_ENTITIES)}|Open in Dagster>"]),
        "unfurl_links": False,
    }
    try:
        response = urllib3.request(
            "POST", os.environ[WEBHOOK_VARIABLE], json=message, timeout=10, retries=False
        )
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        raise UsageError(f"the webhook in {WEBHOOK_VARIABLE} failed: {type(error).__name__}") from None
    if not 200 <= response.status < 300:
        raise UsageError(f"the webhook in {WEBHOOK_VARIABLE} answered HTTP {response.status}")
