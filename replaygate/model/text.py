"""Escape untrusted text from traces for display."""

import re

# Control characters are interpreted by terminals and are invalid in XML; bidirectional ones reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]|~#!$]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"})


def escape_unprintable(text: str) -> str:
    """Replace control, bidirectional and surrogate characters with their escape sequences."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def to_single_line(text: str) -> str:
    """Collapse whitespace to single spaces, and escape unprintable characters."""
    return escape_unprintable(" ".join(text.split()))


def escape_markdown(text: str) -> str:
    """Escape `text` for a table cell or list item, so that it produces no markup, link or mention."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", to_single_line(text)).translate(_ENTITIES)
    return escaped.replace("://", ":&#8203;//").replace("www.", "www&#8203;.")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
