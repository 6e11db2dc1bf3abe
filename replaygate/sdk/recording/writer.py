"""Run writes on a background thread, so that a slow or full disk never affects the agent."""

from __future__ import annotations

import atexit
import logging
import os
import queue
import threading
from collections.abc import Callable

MAX_QUEUE_SIZE = 1000
EXIT_TIMEOUT_S = 5.0

log = logging.getLogger("replaygate")


class BackgroundWriter:
    _thread: threading.Thread | None

    def __init__(self) -> None:
        self.dropped_count = 0
        self._reset_queue()
        atexit.register(self.flush_queue, EXIT_TIMEOUT_S)
        if hasattr(os, "register_at_fork"):
            # a fork inherits the queue but not the thread
            os.register_at_fork(after_in_child=self._reset_queue)

    def submit_task(self, task: Callable[[], None]) -> None:
        try:
            self._queue.put_nowait(task)
            with self._lock:
                if self._thread is None:
                    thread = threading.Thread(
                        target=self._process_queue, name="replaygate-recorder", daemon=True
                    )
                    thread.start()
                    self._thread = thread
        except (queue.Full, RuntimeError) as error:
            self._record_drop(error)

    def flush_queue(self, timeout_s: float) -> bool:
        task_queue = self._queue
        with task_queue.all_tasks_done:
            return task_queue.all_tasks_done.wait_for(lambda: not task_queue.unfinished_tasks, timeout_s)

    def _reset_queue(self) -> None:
        self._queue: queue.Queue[Callable[[], None]] = queue.Queue(MAX_QUEUE_SIZE)
        self._lock = threading.Lock()
        self._thread = None

    def _process_queue(self) -> None:
        while True:
            try:
                self._queue.get()()
            except Exception as error:
                self._record_drop(error)
            finally:
                self._queue.task_done()

    def _record_drop(self, error: Exception) -> None:
        self.dropped_count += 1
        # Log the 1st, 2nd, 4th... drop, so that a persistent error does not flood the log.
        if self.dropped_count.bit_count() == 1:
            cause = error if isinstance(error, OSError) else type(error).__name__
            log.warning(
                "the recorder has dropped %d traces; the last because of: %s", self.dropped_count, cause
            )
