"""Tell the child processes that still have work for a trial from those that are services."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from replaygate.sdk.child_processes import adopt_orphans, list_children, reap_child
from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.pending_threads import PendingWork

_POOL_MODULES = (
    "multiprocessing.pool",
    "concurrent.futures.process",
    "multiprocessing.managers",
    "joblib.externals.loky.process_executor",
)
_HELPERS = (
    ("multiprocessing.resource_tracker", "_resource_tracker", "_pid"),
    ("multiprocessing.forkserver", "_forkserver", "_forkserver_pid"),
    ("joblib.externals.loky.backend.resource_tracker", "_resource_tracker", "_pid"),
)


class ProcessMonitor:
    def __init__(self) -> None:
        self._earlier_children: dict[int, str | None] = {}
        self._service_ids: set[int] = set()
        self._programs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._adopts_orphans = False

    def install_hooks(self) -> None:
        call_on_import("subprocess", self._patch_subprocess)
        call_on_import("multiprocessing.process", self._patch_multiprocessing)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_adopts_orphans", False))

    def begin_trial(self) -> None:
        if not self._adopts_orphans:
            adopt_orphans()
            self._adopts_orphans = True
        self._earlier_children = list_children()
        for process_id, name in self._earlier_children.items():
            if name is None and process_id not in {*self._programs, *self._list_multiprocessing_ids()}:
                reap_child(process_id)

    def list_pending(self) -> list[PendingWork]:
        # A process of `multiprocessing` may be a child of its fork server.
        names = dict.fromkeys(self._list_multiprocessing_ids(), "multiprocessing.Process")
        children = {**list_children(), **names}
        if not children:
            return []
        helper_ids = {
            getattr(getattr(sys.modules.get(module), owner, None), attribute, None)
            for module, owner, attribute in _HELPERS
        }
        pending = []
        for process_id in children.keys() - self._earlier_children.keys() - self._service_ids - helper_ids:
            if (name := children[process_id]) is None:
                continue
            stdin = getattr(self._programs.get(process_id), "stdin", None)
            # A program whose input pipe the agent keeps open is a server, which waits for requests.
            is_server = stdin is not None and not stdin.closed
            pending.append(PendingWork(None, name, True) if is_server else PendingWork(f"the process {name}"))
        return pending

    def _list_multiprocessing_ids(self) -> list[int]:
        list_active = getattr(sys.modules.get("multiprocessing.process"), "active_children", list)
        return [process.pid for process in list_active()]

    def _patch_subprocess(self, module: Any) -> None:
        execute = module.Popen._execute_child

        def execute_tracked_child(program: Any, *args: Any, **kwargs: Any) -> None:
            execute(program, *args, **kwargs)
            self._programs[program.pid] = program

        module.Popen._execute_child = execute_tracked_child

    def _patch_multiprocessing(self, module: Any) -> None:
        start = module.BaseProcess.start

        def start_tracked_process(process: Any) -> None:
            is_pool_worker = getattr(getattr(process, "_target", None), "__module__", "") in _POOL_MODULES
            start(process)
            # Pool workers idle between jobs, so their results are tracked instead. A process that is started
            # before the first trial belongs to none.
            if is_pool_worker or not self._adopts_orphans:
                self._service_ids.add(process.pid)

        module.BaseProcess.start = start_tracked_process
