"""User-supplied regular expressions with a timeout on each match."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from replaygate.errors import UsageError

MATCH_TIMEOUT_S = 2
_CHARACTERS_PER_EXTRA_SECOND = 2**20


class SlowPatternError(UsageError):
    pass


class UserPattern:
    """The `search` and `sub` methods of `re.Pattern`, raising `SlowPatternError` on timeout.

    On the main thread a signal interrupts `re`. The handler stays installed, so code that runs in the
    user's own process, such as the recorder, must use `re.compile` instead.
    """

    def __init__(
        self,
        pattern: str,
        *,
        on_timeout: Callable[[str], object] | None = None,
        compile_for_threads: Callable[[str], Any] | None = None,
    ) -> None:
        """Compile `pattern`.

        Args:
            pattern: A regular expression in the syntax of `re`.
            on_timeout: Called with the error message before `SlowPatternError` is raised.
            compile_for_threads: Compiles `pattern` with an engine whose methods accept `timeout`, or returns
                None. Signals reach only the main thread, so without it other threads have no timeout.
        """
        self._compiled = re.compile(pattern)
        self._on_timeout = on_timeout
        self._compile_for_threads = compile_for_threads

    def search(self, text: str) -> Any:
        return self._call_with_timeout("search", text)

    def sub(self, replacement: Any, text: str) -> str:
        return self._call_with_timeout("sub", replacement, text)  # type: ignore[no-any-return]

    def _call_with_timeout(self, method: str, *arguments: Any) -> Any:
        timeout_s = MATCH_TIMEOUT_S + len(arguments[-1]) // _CHARACTERS_PER_EXTRA_SECOND
        pattern = self._compiled.pattern
        try:
            if threading.current_thread() is threading.main_thread():
                return _call_with_timer(getattr(self._compiled, method), arguments, timeout_s)
            if self._compile_for_threads and (thread_pattern := self._compile_for_threads(pattern)):
                return getattr(thread_pattern, method)(*arguments, timeout=timeout_s)
        except TimeoutError:
            message = f"the pattern {pattern!r} took over {timeout_s} s; simplify it"
            if self._on_timeout:
                self._on_timeout(message)
            raise SlowPatternError(message) from None
        return getattr(self._compiled, method)(*arguments)


PatternCompiler = Callable[[str], "UserPattern | re.Pattern[str]"]


def _raise_timeout(signal_number: int, frame: object) -> NoReturn:
    raise TimeoutError


@cache
def _install_timer_handler() -> None:
    signal.signal(signal.SIGVTALRM, _raise_timeout)


def _call_with_timer(match: Callable[..., Any], arguments: tuple[Any, ...], timeout_s: float) -> Any:
    """Call `match` under a timer that counts CPU time, so that machine load cannot trigger it."""
    _install_timer_handler()
    signal.setitimer(signal.ITIMER_VIRTUAL, timeout_s)
    try:
        return match(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
