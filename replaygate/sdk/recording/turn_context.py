"""Track the turn that a call belongs to. Tasks inherit the context; this module propagates it to threads."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from replaygate.sdk.branches import install_branch_tracking
from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.pending_threads import is_pool_thread
from replaygate.sdk.recording.event_buffer import EventBuffer
from replaygate.sdk.recording.tee import install_call_recording
from replaygate.sdk.tools import enclosing_step


class OpenTurn:
    """The current turn. `buffer` is None once it ends, so later work neither appends to nor retains it."""

    def __init__(self, buffer: EventBuffer | None) -> None:
        self.buffer = buffer


current_turn: ContextVar[OpenTurn | None] = ContextVar("current_turn", default=None)
_install_lock = threading.Lock()


def install_turn_tracking() -> None:
    with _install_lock:
        _install_hooks()


@functools.cache
def _install_hooks() -> None:
    install_call_recording(lambda: turn.buffer if (turn := current_turn.get()) else None)
    start = threading.Thread.start

    def start_in_turn(thread: threading.Thread) -> None:
        # Pool threads serve every conversation, so the context is bound to each job instead.
        if current_turn.get() and not (is_pool_thread(thread) or _is_multiprocessing_thread(thread)):
            thread.run = _bind_turn_context(thread.run)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_in_turn  # type: ignore[assignment]
    call_on_import("concurrent.futures.thread", _patch_thread_pool)
    install_branch_tracking()  # last, so that it names a job by its own function and not by a wrapper


def _is_multiprocessing_thread(thread: threading.Thread) -> bool:
    """Return whether `thread` belongs to `multiprocessing`.

    Its ThreadPool has no single submit method, so its calls are left unrecorded rather than misattributed.
    """
    return type(thread).__module__.startswith("multiprocessing")


def _patch_thread_pool(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    def submit_in_turn(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _bind_turn_context(function) if current_turn.get() else function, *args, **kwargs)

    module.ThreadPoolExecutor.submit = submit_in_turn


def _bind_turn_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Bind the current turn and step to `function`. The agent's own context variables are not propagated."""
    turn, step = current_turn.get(), enclosing_step.get()

    def run_in_turn(*args: Any, **kwargs: Any) -> Any:
        tokens = current_turn.set(turn), enclosing_step.set(step)
        try:
            return function(*args, **kwargs)
        finally:
            current_turn.reset(tokens[0])
            enclosing_step.reset(tokens[1])

    return run_in_turn
