"""Track and wait for the work that an agent leaves pending when it returns.

That work still belongs to the trial. The project's work must finish; a library's work that does not is
treated as a service, such as a connection pool, and left running.
"""

from __future__ import annotations

import atexit
import functools
import gc
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from replaygate.sdk.child_processes import has_children
from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.pending_processes import ProcessMonitor
from replaygate.sdk.pending_tasks import TaskMonitor
from replaygate.sdk.pending_threads import PendingWork, ProjectCode, ThreadMonitor

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

BACKGROUND_TIMEOUT_S = 2.0
LIBRARY_DAEMON_TIMEOUT_S = 0.2
_MAX_POLL_INTERVAL_S = 0.005


def format_pending_message(descriptions: list[str]) -> str:
    return (
        f"work was still pending {BACKGROUND_TIMEOUT_S:g} s after the agent answered, so its calls were not "
        f"checked: {', '.join(sorted(set(descriptions))[:5])}. Wait for it or cancel it before answering, "
        "or start it at import if it is a service"
    )


class BackgroundWork:
    def __init__(self) -> None:
        self.needs_new_worker = False
        """Whether this process must run no other trial: work is pending, or a service has ended."""
        self._project = ProjectCode(os.getcwd())
        self._tasks = TaskMonitor(self._project)
        self._threads = ThreadMonitor(self._project)
        self._monitors = (self._threads, self._tasks, ProcessMonitor())
        self._jobs: list[tuple[Callable[[], bool], PendingWork]] = []
        """Each pool job of this trial, after a function that returns whether it is done."""
        self._exit_handlers: list[functools.partial[Any]] = []
        self._finalizers: list[Any] = []
        self._loop: AbstractEventLoop | None = None
        self._service_keys: set[object] = set()
        self._was_idle = False
        """Whether nothing has run in the background since the last trial began, as for most agents."""

    def install_hooks(self) -> None:
        for monitor in self._monitors:
            monitor.install_hooks()
        for module_name, class_name in (("thread", "ThreadPoolExecutor"), ("process", "ProcessPoolExecutor")):
            call_on_import(
                f"concurrent.futures.{module_name}", functools.partial(self._patch_executor, class_name)
            )
        call_on_import("multiprocessing.pool", self._patch_pool)
        self._patch_exit_handlers()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_was_idle", False))

    def run_awaitable(self, awaitable: Awaitable[Any]) -> Any:
        """Run `awaitable` to completion. All trials share one event loop, as requests do in production."""
        import asyncio

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
            self._tasks.add_loop(self._loop)
        return self._loop.run_until_complete(awaitable)

    def begin_trial(self) -> None:
        """Treat all work that exists now as services."""
        if self._was_idle:
            return
        self._jobs.clear()
        self._exit_handlers.clear()
        self._finalizers.clear()
        for monitor in self._monitors:
            monitor.begin_trial()
        self._was_idle = self._is_idle()

    def wait_for_pending(self) -> str | None:
        """Wait for the trial's work, for at most `BACKGROUND_TIMEOUT_S`, and then run its exit handlers.

        Return a message that names the project's work that is still pending, or None.
        """
        self._was_idle = self._was_idle and self._is_idle()
        if self._was_idle:
            return None
        start_time, interval_s, was_pending = time.monotonic(), 0.0001, False
        while True:
            pending = self._list_pending()
            if not pending and not was_pending and not self._start_exit_handlers():
                self.needs_new_worker |= self._threads.has_lost_service or self._tasks.has_lost_service
                return None
            # The monitors are not read atomically, so work that moves between them needs a second check.
            was_pending = bool(pending)
            elapsed_s = time.monotonic() - start_time
            descriptions = [work.description for work in pending if work.description]
            if descriptions and elapsed_s > BACKGROUND_TIMEOUT_S:
                self.needs_new_worker = True
                return format_pending_message(descriptions)
            self._service_keys.update(
                work.key
                for work in pending
                if elapsed_s > (LIBRARY_DAEMON_TIMEOUT_S if work.is_daemon else BACKGROUND_TIMEOUT_S)
            )
            with suppress(BaseException):  # a callback has aborted the trial, which the session records
                self._tasks.run_stopped_loops()
            time.sleep(interval_s)
            interval_s = min(interval_s * 1.5, _MAX_POLL_INTERVAL_S)

    def _is_idle(self) -> bool:
        return not (
            self._jobs
            or self._exit_handlers
            or self._finalizers
            or self._threads.has_threads
            or self._tasks.has_loops
            or has_children()
        )

    def _list_pending(self) -> list[PendingWork]:
        pending = [work for is_done, work in list(self._jobs) if not is_done()] if self._jobs else []
        for monitor in self._monitors:
            pending += monitor.list_pending()
        return pending and [
            work for work in pending if work.description or work.key not in self._service_keys
        ]

    def _patch_executor(self, class_name: str, module: Any) -> None:
        executor_class = getattr(module, class_name)
        submit = executor_class.submit

        def submit_tracked_job(*args: Any, **kwargs: Any) -> Any:
            future = submit(*args, **kwargs)
            # A job in a thread is reported through that thread's stack.
            description = "a job of a process pool" if class_name == "ProcessPoolExecutor" else None
            self._jobs.append((future.done, PendingWork(description, future)))
            return future

        executor_class.submit = submit_tracked_job

    def _patch_pool(self, module: Any) -> None:
        initialize = module.ApplyResult.__init__

        def initialize_tracked_result(result: Any, pool: Any, *args: Any, **kwargs: Any) -> None:
            initialize(result, pool, *args, **kwargs)
            work = PendingWork("a job of a multiprocessing pool")
            self._jobs.append((lambda: result.ready() or pool._state == module.TERMINATE, work))

        module.ApplyResult.__init__ = initialize_tracked_result

    def _patch_exit_handlers(self) -> None:
        register, unregister, initialize = atexit.register, atexit.unregister, weakref.finalize.__init__

        def register_tracked_handler(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._project.find_code(function, *args):
                self._exit_handlers.append(functools.partial(function, *args, **kwargs))
            return register(function, *args, **kwargs)

        def unregister_tracked_handler(function: Any, /) -> None:
            self._exit_handlers[:] = [handler for handler in self._exit_handlers if handler.func != function]
            unregister(function)

        def initialize_tracked_finalizer(
            finalizer: Any, target: Any, function: Any, /, *args: Any, **kwargs: Any
        ) -> None:
            initialize(finalizer, target, function, *args, **kwargs)
            if self._project.find_code(function):
                self._finalizers.append(finalizer)

        atexit.register, atexit.unregister = register_tracked_handler, unregister_tracked_handler
        weakref.finalize.__init__ = initialize_tracked_finalizer  # type: ignore[method-assign]

    def _start_exit_handlers(self) -> bool:
        """Start the project's exit handlers and finalizers of this trial. Return whether there were any."""
        if not (self._exit_handlers or self._finalizers):
            return False
        if any(finalizer.alive for finalizer in self._finalizers):
            gc.collect()
        handlers = [*self._exit_handlers, *(finalizer for finalizer in self._finalizers if finalizer.alive)]
        self._exit_handlers.clear()
        self._finalizers.clear()

        def run_handlers() -> None:
            for handler in reversed(handlers):
                with suppress(BaseException):  # the interpreter also ignores a handler's exception
                    handler()

        if handlers:
            self.needs_new_worker = True
            # In a thread, so that the timeout applies.
            (thread := threading.Thread(target=run_handlers, daemon=True)).start()
            self._jobs.append((lambda: not thread.is_alive(), PendingWork("an exit handler")))
        return True
