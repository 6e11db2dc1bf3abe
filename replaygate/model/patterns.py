"""Validate, compile and match user-supplied regular expressions in the gate process."""

import re
from functools import lru_cache
from typing import Any

from replaygate.sdk.patterns import SlowPatternError, UserPattern

# The `regex` package unrolls counted repeats, at about 300 bytes per repetition.
_HUGE_REPEAT = re.compile(r"(?<!\\)\{[1-9]\d{5,}[,}]")


class UndecidedError(Exception):
    """A check could not be evaluated, so it has neither passed nor failed."""


def check_patterns(*patterns: str | None) -> None:
    """Raise `ValueError` if one of `patterns` is invalid or has a repeat count above 99,999."""
    for pattern in filter(None, patterns):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern[:200]!r} is not a regular expression: {error}") from None
        if "{" in pattern and _HUGE_REPEAT.search(pattern):
            raise ValueError(f"{pattern[:200]!r} demands more than the limit of 99,999 repeats")


@lru_cache(maxsize=4096)
def _compile_for_threads(pattern: str) -> Any:
    import regex

    try:
        return regex.compile(pattern)
    except regex.error:
        return None


@lru_cache(maxsize=4096)
def compile_user_pattern(pattern: str) -> UserPattern:
    """Compile `pattern` with a timeout on every thread, using the `regex` package, which the SDK lacks."""
    return UserPattern(pattern, compile_for_threads=_compile_for_threads)


def matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `pattern` occurs in `text`. Raise `UndecidedError` on timeout."""
    try:
        return compile_user_pattern(pattern).search(text) is not None
    except SlowPatternError as error:
        raise UndecidedError(str(error)) from None
