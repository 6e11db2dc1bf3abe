"""The Jinja environment, which escapes every value and its unprintable characters."""

import json
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replaygate.model.digest import shorten_id
from replaygate.model.text import escape_unprintable, format_count
from replaygate.sdk.values import to_text
from replaygate.verdict.statistics.records import PassCounts

PACKAGE = "replaygate.reports.html"
STYLE, SCRIPT = (
    Markup(files(PACKAGE).joinpath("templates", name).read_text("utf-8")) for name in ("page.css", "page.js")
)


def _build_csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


# Defence in depth after escaping: a page runs only its own script and style, and fetches nothing.
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_build_csp_hash(STYLE)}; script-src {_build_csp_hash(SCRIPT)}; "
    "img-src data:; base-uri 'none'; form-action 'self'"
)


def truncate_text(value: Any, limit: int = 400) -> str:
    text = to_text(value)
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def format_value(value: Any) -> str:
    """Format `value` for display: JSON on one line if it is short, otherwise indented."""
    text = to_text(value)
    if isinstance(value, str) or len(text) <= 60:
        return text
    return json.dumps(value, ensure_ascii=False, indent=1)


def _format_timestamp(timestamp: datetime | None) -> str:
    return timestamp.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC") if timestamp else ""


def _format_interval(passed: int, trials: int) -> str:
    low, high = PassCounts(passed, trials).interval
    return f"{low:.0%} to {high:.0%}"


def _finalize_value(value: Any) -> Any:
    if value is None:
        return ""
    return escape_unprintable(value.replace("\r\n", "\n")) if type(value) is str else value


@cache
def get_template_environment(*packages: str) -> Environment:
    """Return the environment for the report's templates, with those of `packages` taking precedence."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, PACKAGE)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize_value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "truncate_text": truncate_text,
        "format_value": format_value,
        "shorten_id": shorten_id,
        "format_timestamp": _format_timestamp,
        "format_count": format_count,
        "format_number": "{:,}".format,
    }
    templates.globals |= {
        "style": STYLE,
        "script": SCRIPT,
        "content_security_policy": CONTENT_SECURITY_POLICY,
        "format_interval": _format_interval,
    }
    return templates
