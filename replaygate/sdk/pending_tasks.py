"""Find the asyncio tasks and scheduled callbacks that still have work for a trial."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.pending_threads import PendingWork, ProjectCode, is_in_loop


class TaskMonitor:
    def __init__(self, project: ProjectCode) -> None:
        self._project = project
        self._loops: list[weakref.ref[Any]] = []
        self._service_tasks: set[object] = set()
        """The tasks that ran before this trial and did not wait for jobs."""
        self._observed_tasks: set[Any] = set()
        self._service_callbacks: set[CodeType] = set()

    def install_hooks(self) -> None:
        call_on_import("asyncio.base_events", self._patch_event_loop)

    def add_loop(self, loop: Any) -> None:
        if (reference := weakref.ref(loop)) not in self._loops:
            self._loops.append(reference)

    @property
    def has_loops(self) -> bool:
        return bool(self._loops)

    def begin_trial(self) -> None:
        self._service_tasks.clear()
        self._observed_tasks.clear()
        for loop in self._list_open_loops() if self._loops else ():
            self._observed_tasks |= _list_tasks(loop)
            self._service_tasks.update(task for task in _list_tasks(loop) if not self._waits_for_job(task))
            self._service_callbacks.update(self._iter_callback_codes(loop))

    def list_pending(self) -> list[PendingWork]:
        pending = []
        for loop in self._list_open_loops() if self._loops else ():
            for task in _list_tasks(loop) - self._service_tasks:
                self._observed_tasks.add(task)
                if work := self._classify_task(task):
                    pending.append(work)
            pending += [
                PendingWork(f"a scheduled call of {self._project.format_code(code)}")
                for code in self._iter_callback_codes(loop)
                if code not in self._service_callbacks
            ]
            if getattr(loop, "_ready", None):
                pending.append(PendingWork(None, loop, is_daemon=True))
        return pending

    @property
    def has_lost_service(self) -> bool:
        """Whether an exception has ended a task that later trials may send jobs to."""
        return any(task.done() and not task.cancelled() and task.exception() for task in self._observed_tasks)

    def run_stopped_loops(self) -> None:
        """Run one iteration of each loop that no thread is running."""
        for loop in self._list_open_loops():
            if not loop.is_running():
                loop.stop()
                loop.run_forever()

    def _patch_event_loop(self, module: Any) -> None:
        initialize = module.BaseEventLoop.__init__

        def initialize_tracked_loop(loop: Any) -> None:
            initialize(loop)
            self.add_loop(loop)

        module.BaseEventLoop.__init__ = initialize_tracked_loop

    def _list_open_loops(self) -> list[Any]:
        loops = []
        for reference in list(self._loops):
            if (loop := reference()) is None or loop.is_closed():
                self._loops.remove(reference)
            else:
                loops.append(loop)
        return loops

    def _iter_callback_codes(self, loop: Any) -> Iterator[CodeType]:
        for handle in (*list(getattr(loop, "_scheduled", ())), *list(getattr(loop, "_ready", ()))):
            if code := self._project.find_code(handle._callback, *(handle._args or ())):
                yield code

    def _classify_task(self, task: Any) -> PendingWork | None:
        frames = _list_frames(task)
        if not frames or self._waits_for_job(task):
            return None
        codes = [frame.f_code for frame in frames if self._project.contains_code(frame.f_code)]
        if codes:
            return PendingWork(f"a task in {self._project.format_code(codes[-1])}")
        return PendingWork(None, frames[0].f_code)

    def _waits_for_job(self, task: Any) -> bool:
        """Return whether `task` is a loop that waits on an empty queue, an event or a condition."""
        frames, waiter = _list_frames(task), getattr(task, "_fut_waiter", None)
        return bool(
            frames
            and waiter
            and not waiter.done()
            and frames[-1].f_globals.get("__name__") in ("asyncio.queues", "asyncio.locks")
            and frames[-1].f_code.co_name in ("get", "wait")
            and any(is_in_loop(frame.f_code, frame.f_lasti) for frame in frames[:-1])
        )


def _list_tasks(loop: Any) -> set[Any]:
    import asyncio

    return asyncio.all_tasks(loop)


def _list_frames(task: Any) -> list[Any]:
    """Return the frames of the coroutines that `task` awaits, outermost first."""
    frames, coroutine = [], task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames
