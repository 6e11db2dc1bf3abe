"""Publish a report on GitHub as a step summary and one pull-request comment that is updated in place."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import count
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from replaygate.errors import UsageError
from replaygate.model.digest import compute_digest
from replaygate.model.report import Report
from replaygate.reports.markdown import render_markdown

MAX_COMMENT_BYTES = 65_536  # GitHub counts characters, which never outnumber bytes
MAX_SUMMARY_BYTES = 1024 * 1024

_PAGE_SIZE = 100
_MAX_ATTEMPTS = 3
_MAX_RETRY_DELAY_S = 60
_TRUNCATION_NOTICE = "\n\n…cut to fit GitHub's size limit. The JSON report has the rest.\n"


class GitHubPermissionError(UsageError):
    """The token lacks permission for the request, as on a pull request from a fork."""


class _TransientError(UsageError):
    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


def render_markdown_within(report: Report, max_bytes: int) -> str:
    """Render `report` in at most `max_bytes`, reducing the rows per table before truncating the text."""
    for max_rows in (500, 100, 20, 5):
        if len((text := render_markdown(report, max_rows)).encode()) <= max_bytes:
            return text
    return truncate_to_bytes(text, max_bytes)


def truncate_to_bytes(text: str, max_bytes: int) -> str:
    if len(data := text.encode()) <= max_bytes:
        return text
    return data[: max_bytes - len(_TRUNCATION_NOTICE.encode())].decode(errors="ignore") + _TRUNCATION_NOTICE


def build_comment_tag(name: str) -> str:
    """Return the prefix by which the next run finds the comment. `name` distinguishes several gates."""
    return f"<!-- replaygate {compute_digest(name)} -->\n"


@dataclass(frozen=True)
class PullRequest:
    api: str
    repository: str
    number: int
    token: str = field(repr=False)

    def upsert_comment(self, tag: str, text: str) -> str:
        """Create or update the comment that starts with `tag`, and return `created` or `updated`.

        A retry lists the comments again first, because a failed POST may have taken effect.
        """
        retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            wait=_get_retry_delay,
            stop=lambda state: (
                state.attempt_number >= _MAX_ATTEMPTS or state.upcoming_sleep > _MAX_RETRY_DELAY_S
            ),
            reraise=True,
        )
        return retrying(self._upsert_once, tag, text)

    def _upsert_once(self, tag: str, text: str) -> str:
        issues, body = f"/repos/{self.repository}/issues", {"body": tag + text}
        for comment in self._iter_comments():
            if (comment.get("body") or "").startswith(tag) and self._is_token_user(comment.get("user") or {}):
                self._send_request("PATCH", f"{issues}/comments/{int(comment['id'])}", body)
                return "updated"
        self._send_request("POST", f"{issues}/{self.number}/comments", body)
        return "created"

    def _iter_comments(self) -> Iterator[dict[str, Any]]:
        path = f"/repos/{self.repository}/issues/{self.number}/comments?per_page={_PAGE_SIZE}"
        for page in count(1):
            comments = self._send_request("GET", f"{path}&page={page}")
            yield from comments
            if len(comments) < _PAGE_SIZE:
                return

    def _is_token_user(self, author: dict[str, Any]) -> bool:
        """Return whether `author` is the token's user, because anyone can paste the tag.

        A workflow's token has no user, and comments as a bot.
        """
        try:
            return bool(self._send_request("GET", "/user")["login"] == author.get("login"))
        except GitHubPermissionError:
            return author.get("type") == "Bot"

    def _send_request(self, method: str, path: str, body: object = None) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "replaygate",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.api.rstrip("/") + path, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise _classify_http_error(
                    f"GitHub answered {method} {path} with {error.code}", error
                ) from None
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise _TransientError(f"GitHub gave no answer to {method} {path}: {error}") from None


def _get_retry_delay(state: RetryCallState) -> float:
    """Return the delay in seconds that the error specifies, or else one second per failed attempt."""
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, _TransientError) and error.retry_after_s is not None:
        return error.retry_after_s
    return state.attempt_number


def _classify_http_error(summary: str, error: urllib.error.HTTPError) -> UsageError:
    detail = error.read(500).decode(errors="replace")
    message, retry_after_s = f"{summary}: {detail}", error.headers.get("Retry-After", "")
    if error.code == 429 or (error.code == 403 and "rate limit" in detail.lower()):
        return _TransientError(message, int(retry_after_s) if retry_after_s.isdigit() else _MAX_RETRY_DELAY_S)
    if error.code >= 500:
        return _TransientError(message)
    return GitHubPermissionError(message) if error.code == 403 else UsageError(message)
