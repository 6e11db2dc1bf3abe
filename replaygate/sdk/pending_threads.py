"""Tell the threads that still have work for a trial from those that are idle or are services."""

from __future__ import annotations

import _thread
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from replaygate.sdk.import_hooks import call_on_import

CallSite = tuple[CodeType, int]

_CONDITION_WAIT = threading.Condition.wait.__code__
MAX_BATCH_TIMEOUT_S = 1.0
"""The longest `Queue.get` timeout that is awaited, after a job or as a new thread's first read."""


class PendingWork(NamedTuple):
    description: str | None
    """Names work of the project. None for a library's work, which is awaited and never reported."""
    key: object = None
    """Identifies a library's work, so that a service is awaited only once."""
    is_daemon: bool = False


class ProjectCode:
    """Recognizes the code under the directory `root`."""

    def __init__(self, root: str) -> None:
        self._root = root + os.sep

    def contains_code(self, code: CodeType) -> bool:
        return code.co_filename.startswith(self._root)

    def find_code(self, *callables: Any) -> CodeType | None:
        """Return the code of the first project function in `callables`, looking through wrappers."""
        for function in callables:
            if isinstance(function, functools.partial):
                code = self.find_code(function.func, *function.args)
            elif callable(function) and not isinstance(function, type):
                import inspect

                code = getattr(inspect.unwrap(function), "__code__", None)
                code = code or getattr(type(function).__call__, "__code__", None)
            else:
                code = getattr(function, "cr_code", None)
            if isinstance(code, CodeType) and self.contains_code(code):
                return code
        return None

    def format_code(self, code: CodeType) -> str:
        name = getattr(code, "co_qualname", code.co_name)
        return f"{name} ({code.co_filename.removeprefix(self._root)}:{code.co_firstlineno})"


@functools.cache
def is_in_loop(code: CodeType, offset: int) -> bool:
    """Return whether a backward jump of `code` spans the instruction at `offset`."""
    import dis

    return any(
        "JUMP" in instruction.opname
        and instruction.opname != "JUMP_BACKWARD_NO_INTERRUPT"  # part of `await`
        and instruction.argval <= offset < instruction.offset
        and not _follows_cleanup(code, instruction.offset)
        for instruction in dis.get_instructions(code)
    )


def _follows_cleanup(code: CodeType, offset: int) -> bool:
    """Return whether the jump at `offset` resumes an `await`, as Python 3.12 compiles it."""
    import dis

    return dis.opname[code.co_code[offset - 2]] == "CLEANUP_THROW"


class _QueueState:
    """The progress of a queue that a project thread consumes."""

    def __init__(self) -> None:
        self.consumers: dict[int, CodeType] = {}
        self.busy_threads: set[int] = set()
        self.batching_threads: set[int] = set()
        """The threads whose last read returned a job."""
        self.put_count = self.get_count = 0


class ThreadMonitor:
    def __init__(self, project: ProjectCode) -> None:
        self._project = project
        self._started_threads: dict[int | None, threading.Thread] = {}
        """The threads that were started in this trial."""
        self._service_sites: dict[int, CallSite | None] = {}
        """The threads that ran project code before this trial, each with where it waits for jobs."""
        self._service_timers: set[CodeType | None] = set()
        self._filled_queues: dict[int, Any] = {}
        self._poll_counts: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()
        """For each project thread that consumes a queue, the number of reads since its last job."""
        self.has_lost_service = False
        """Whether an exception has ended a thread that later trials would send jobs to."""
        self._counter_lock = threading.RLock()

    def install_hooks(self) -> None:
        start = threading.Thread.start

        def start_tracked_thread(thread: threading.Thread) -> None:
            report_error = thread._invoke_excepthook  # type: ignore[attr-defined]

            def record_error(failed_thread: threading.Thread) -> None:
                self.has_lost_service |= (
                    failed_thread.ident in self._service_sites or failed_thread in self._poll_counts
                )
                report_error(failed_thread)

            thread._invoke_excepthook = record_error  # type: ignore[attr-defined]
            start(thread)
            self._started_threads[thread.ident] = thread

        threading.Thread.start = start_tracked_thread  # type: ignore[assignment]
        self._patch_low_level_start()
        call_on_import("queue", self._patch_queues)

    def _patch_low_level_start(self) -> None:
        """Run a project function that is passed to `_thread.start_new_thread` in a tracked `Thread`.

        The original returns before the thread runs, and until then `_thread._count` omits it.
        """
        start = _thread.start_new_thread

        def start_new_tracked_thread(function: Any, args: Any, /, *kwargs: Any) -> int | None:
            if not (isinstance(args, tuple) and self._project.find_code(function, *args)):
                return start(function, args, *kwargs)
            (thread := threading.Thread(None, function, None, args, *kwargs, daemon=True)).start()
            return thread.ident

        vars(_thread).update(start_new_thread=start_new_tracked_thread, start_new=start_new_tracked_thread)

    @property
    def has_threads(self) -> bool:
        """Whether another thread is running, or one was started since the trial began."""
        return bool(self._started_threads or _thread._count())

    def begin_trial(self) -> None:
        if self._started_threads:
            self._service_timers.update(map(self._find_timer_code, list(self._started_threads.values())))
            self._started_threads.clear()
        self._filled_queues.clear()
        self._service_sites.clear()
        for thread_id, frames, project_frames in self._iter_stacks() if _thread._count() else ():
            if project_frames:
                site = project_frames[0].f_code, project_frames[0].f_lasti
                is_consumer = frames[0].f_code is _CONDITION_WAIT and _is_looping(project_frames)
                self._service_sites[thread_id] = site if is_consumer else None

    def list_pending(self) -> list[PendingWork]:
        if not _thread._count():
            return []
        stacks = list(self._iter_stacks())
        pending = [work for stack in stacks if (work := self._classify_thread(*stack))]
        thread_ids = {thread_id for thread_id, *_ in stacks}
        for queue in list(self._filled_queues.values()):
            state = _get_queue_state(queue)
            has_jobs = state.put_count > state.get_count
            pending += [
                PendingWork(f"a queued job for {self._project.format_code(code)}")
                for thread_id, code in list(state.consumers.items())
                if thread_id in thread_ids and (has_jobs or thread_id in state.busy_threads)
            ]
        return pending

    def _iter_stacks(self) -> Iterator[tuple[int, list[FrameType], list[FrameType]]]:
        """Yield each other thread's id, frames and project frames, innermost first."""
        for thread_id, innermost_frame in sys._current_frames().items():
            frames = []
            frame: FrameType | None = innermost_frame
            while frame and thread_id != _thread.get_ident():
                frames.append(frame)
                frame = frame.f_back
            if frames:
                yield (
                    thread_id,
                    frames,
                    [
                        stack_frame
                        for stack_frame in frames
                        if self._project.contains_code(stack_frame.f_code)
                    ],
                )

    def _classify_thread(
        self, thread_id: int, frames: list[FrameType], project_frames: list[FrameType]
    ) -> PendingWork | None:
        thread = self._started_threads.get(thread_id)
        if thread and (code := self._find_timer_code(thread)) and not project_frames:
            is_service = code in self._service_timers
            return None if is_service else PendingWork(f"a timer for {self._project.format_code(code)}")
        if not project_frames:
            return self._classify_library_thread(thread, frames) if thread else None
        is_blocked = _is_blocked(frames[0])
        if thread is None and thread_id in self._service_sites:
            site = self._service_sites[thread_id]
            if site is None or (is_blocked and site == (project_frames[0].f_code, project_frames[0].f_lasti)):
                return None
        outer_frames = frames[: frames.index(project_frames[0])]
        names = [frame.f_code.co_name for frame in outer_frames]
        waits_for_job = names[-1:] == ["get_tracked_job"] or (
            is_blocked
            and frames[0].f_locals["timeout"] is None
            and set(names) <= {"wait", "wait_for", "acquire"}
        )
        if thread and self._poll_counts.get(thread, 0) > 1:
            waits_for_job = True  # a thread that polls an empty queue sleeps in its own code between reads
        elif thread and names[-1:] == ["get_tracked_job"]:
            # The thread may call a tool when its first read times out.
            variables = outer_frames[-1].f_locals
            waits_for_job = not _has_awaited_timeout(variables["args"], variables["kwargs"])
        if (waits_for_job and _is_looping(project_frames)) or names[-1:] in (
            ["run_forever"],
            ["serve_forever"],
        ):
            return None
        return PendingWork(f"a thread in {self._project.format_code(project_frames[0].f_code)}")

    def _classify_library_thread(
        self, thread: threading.Thread, frames: list[FrameType]
    ) -> PendingWork | None:
        target = getattr(thread, "_target", None) or thread.run
        if code := self._project.find_code(target, *getattr(thread, "_args", ())):
            return PendingWork(f"a thread in {self._project.format_code(code)}")
        is_idle = _is_blocked(frames[0]) or frames[0].f_code.co_name in ("select", "get_tracked_job")
        if is_pool_thread(thread) or (is_idle and not isinstance(thread, threading.Timer)):
            return None
        return PendingWork(None, getattr(target, "__code__", type(target)), thread.daemon)

    def _find_timer_code(self, thread: threading.Thread) -> CodeType | None:
        if not isinstance(thread, threading.Timer) or thread.finished.is_set():
            return None
        return self._project.find_code(thread.function, *thread.args)

    def _patch_queues(self, module: Any) -> None:
        # A class that is implemented in C cannot be patched, so a subclass takes its name.
        simple_queue = module.SimpleQueue
        module.SimpleQueue = type("SimpleQueue", (simple_queue,), {"__module__": "queue"})
        module.SimpleQueue.put_nowait = lambda queue, item: queue.put(item)
        module.SimpleQueue.get_nowait = module.Queue.get_nowait
        for queue_class in (module.Queue, module.SimpleQueue):
            queue_class.put = self._wrap_put(queue_class.put)
            queue_class.get = self._wrap_get(queue_class.get)
            for name in ("empty", "task_done"):
                if method := getattr(queue_class, name, None):
                    setattr(queue_class, name, self._wrap_poll(method))

    def _wrap_put(self, put: Callable[..., None]) -> Callable[..., None]:
        def put_tracked_job(queue: Any, *args: Any, **kwargs: Any) -> None:
            put(queue, *args, **kwargs)
            with self._counter_lock:
                _get_queue_state(queue).put_count += 1
            if _thread.get_ident() not in self._service_sites:
                self._filled_queues[id(queue)] = queue

        return put_tracked_job

    def _wrap_get(self, get: Callable[..., Any]) -> Callable[..., Any]:
        def get_tracked_job(queue: Any, *args: Any, **kwargs: Any) -> Any:
            state = self._register_consumer(queue, sys._getframe(1))
            if _thread.get_ident() in state.batching_threads and _has_awaited_timeout(args, kwargs):
                state.busy_threads.add(_thread.get_ident())
            state.batching_threads.discard(_thread.get_ident())
            job = get(queue, *args, **kwargs)
            state.batching_threads.add(_thread.get_ident())
            state.busy_threads.add(_thread.get_ident())
            if _thread.get_ident() in state.consumers:
                self._poll_counts[threading.current_thread()] = 0
            with self._counter_lock:
                state.get_count += 1
            return job

        return get_tracked_job

    def _wrap_poll(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def poll_tracked_queue(queue: Any) -> Any:
            self._register_consumer(queue, sys._getframe(1))
            return method(queue)

        return poll_tracked_queue

    def _register_consumer(self, queue: Any, caller: FrameType) -> _QueueState:
        """Record that the calling thread has finished its previous job from `queue`."""
        state = _get_queue_state(queue)
        state.busy_threads.discard(_thread.get_ident())
        if caller.f_code.co_name == "get_nowait" and caller.f_back:
            caller = caller.f_back
        if self._project.contains_code(caller.f_code):
            state.consumers[_thread.get_ident()] = caller.f_code
            thread = threading.current_thread()
            self._poll_counts[thread] = self._poll_counts.get(thread, 0) + 1
        return state


def is_pool_thread(thread: threading.Thread) -> bool:
    module_name = getattr(getattr(thread, "_target", None), "__module__", None) or type(thread).__module__
    return module_name.startswith(("concurrent.futures", "anyio"))


def _get_queue_state(queue: Any) -> _QueueState:
    attributes = vars(queue)
    return attributes.get("_replaygate_state") or attributes.setdefault("_replaygate_state", _QueueState())  # type: ignore[no-any-return]


def _has_awaited_timeout(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether the arguments of a `Queue.get` call set a timeout of at most `MAX_BATCH_TIMEOUT_S`."""
    timeout_s = kwargs.get("timeout", args[1] if len(args) > 1 else None)
    return bool(timeout_s and timeout_s <= MAX_BATCH_TIMEOUT_S)


def _is_looping(frames: list[FrameType]) -> bool:
    return any(is_in_loop(frame.f_code, frame.f_lasti) for frame in frames)


def _is_blocked(frame: FrameType) -> bool:
    """Return whether `frame` waits on a condition that has not been notified."""
    if frame.f_code is not _CONDITION_WAIT:
        return False
    variables = frame.f_locals
    return variables.get("waiter") in list(variables["self"]._waiters)
