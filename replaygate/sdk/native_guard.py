"""Submit each use of a program, a signal or a known native library, at the `python` containment level."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from replaygate.sdk.guard_client import GuardClient
from replaygate.sdk.import_hooks import call_on_import
from replaygate.sdk.tools import enclosing_step

# For each module, the space-separated attributes through which native code opens a connection.
_NETWORK_DRIVERS = {
    "psycopg": "connect Connection.connect AsyncConnection.connect",
    "psycopg2": "connect",
    "MySQLdb.connections": "Connection.__init__",
    "mysql.connector.connection_cext": "CMySQLConnection._open_connection",
    "mariadb": "connect",
    "pymssql": "connect",
    "pyodbc": "connect",
    "oracledb": "init_oracle_client",  # without it, the driver uses Python sockets
    "cx_Oracle": "connect Connection SessionPool",
    "grpc": "insecure_channel secure_channel",
    "grpc.aio": "insecure_channel secure_channel",
    "pycurl": "Curl",
    "curl_cffi.curl": "Curl.__init__",
    "confluent_kafka": "Producer Consumer",
    "confluent_kafka.admin": "AdminClient.__init__",
    "zmq": "Socket.connect",
    "pyarrow.flight": "connect",
}
# The same for native code that can write files or start programs.
_NATIVE_ENGINES = {
    "duckdb": "connect execute executemany query sql",
    "lmdb": "open Environment",
    "apsw": "Connection",
    "dbm.gnu": "open",
    "dbm.ndbm": "open",
    "uvloop": "Loop.__init__",
    "pyarrow.dataset": "write_dataset",
}
# The same for writers that need no check when they are given a Python file object instead of a path.
_FILE_WRITERS = {
    "pyarrow": "output_stream",
    "pyarrow.csv": "write_csv",
    "pyarrow.feather": "write_feather",
    "pyarrow.ipc": "RecordBatchFileWriter.__init__ RecordBatchStreamWriter.__init__",
    "pyarrow.orc": "ORCWriter.__init__",
    "pyarrow.parquet": "ParquetWriter.__init__",
    "polars": " ".join(
        [f"DataFrame.write_{name}" for name in ("avro", "csv", "delta", "ipc", "ipc_stream", "json")]
        + [f"DataFrame.write_{name}" for name in ("ndjson", "parquet")]
        + [f"LazyFrame.sink_{name}" for name in ("csv", "ipc", "ndjson", "parquet")]
    ),
}
_PATH_PARAMETERS = ("dest", "file", "output_file", "path", "sink", "source", "target", "where")

_PROGRAM_EVENTS = frozenset({"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"})
_AUDITED_EVENTS = _PROGRAM_EVENTS | {"os.kill", "os.killpg", "ctypes.dlopen"}
# The programs that these modules start only query the machine.
_QUERYING_MODULES = frozenset({"platform", "ctypes.util", "uuid", "_osx_support", "distro", "distro.distro"})
_RESOURCE_TRACKER_CODE = "from multiprocessing.resource_tracker import main"


class NativeGuard:
    def __init__(self, client: GuardClient) -> None:
        self._client = client
        self._build_prefix = os.getcwd() + os.sep

    def install_hooks(self) -> None:
        for table, needs_check in (
            (_NETWORK_DRIVERS, _is_outside_live_read),
            (_NATIVE_ENGINES, lambda args, kwargs: True),
            (_FILE_WRITERS, _has_path_argument),
        ):
            for name, attributes in table.items():
                call_on_import(name, functools.partial(self._guard_module, attributes.split(), needs_check))
        call_on_import("multiprocessing.util", self._guard_spawn)
        sys.addaudithook(
            lambda event, arguments: self._check_event(event, arguments) if event in _AUDITED_EVENTS else None
        )

    def _check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.system":
            self._check_program("sh", ["sh", "-c", arguments[0]])
        elif event in _PROGRAM_EVENTS:
            self._check_program(arguments[0], arguments[1])
        elif event == "ctypes.dlopen":
            frame = _find_calling_frame(("ctypes",))
            if frame and frame.f_code.co_filename.startswith(self._build_prefix):
                self._client.submit_request("native", name="ctypes", target=f"ctypes.CDLL({arguments[0]!r})")
        elif arguments[1] != 0:  # signal 0 only tests whether the process exists
            process_id = -arguments[0] if event == "os.killpg" else arguments[0]
            self._client.submit_request("signal", process_id=int(process_id))

    def _check_program(self, executable: Any, command: Any) -> None:
        name = "" if isinstance(executable, int) else os.path.basename(os.fsdecode(executable))
        frame = _find_calling_frame(("subprocess", "os"))
        if name != "uname" and not (frame and frame.f_globals.get("__name__") in _QUERYING_MODULES):
            command = [os.fsdecode(argument) for argument in command]
            self._client.submit_request("program", name=name or command[0], command=command)

    def _guard_spawn(self, util: Any) -> None:
        """Check the interpreters that `multiprocessing` starts, which raise no audit event."""
        spawn_interpreter = util.spawnv_passfds

        def check_and_spawn(path: Any, args: list[Any], passfds: Any) -> Any:
            # The resource tracker starts with the first lock, and runs none of the project's code.
            if not any(_RESOURCE_TRACKER_CODE in str(argument) for argument in args):
                self._client.submit_request("program", name="multiprocessing", command=["multiprocessing"])
            return spawn_interpreter(path, args, passfds)

        util.spawnv_passfds = check_and_spawn

    def _guard_module(self, attributes: list[str], needs_check: Any, module: ModuleType) -> None:
        def check_call(attribute: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if needs_check(args, kwargs):
                target = f"{module.__name__}.{attribute}".removesuffix(".__init__")
                self._client.submit_request("native", name=module.__name__.partition(".")[0], target=target)

        for attribute in attributes:
            class_name, _, name = attribute.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            # Attributes differ between versions of a library.
            if owner is not None and (original := inspect.getattr_static(owner, name, None)) is not None:
                setattr(owner, name, _wrap_with_check(original, functools.partial(check_call, attribute)))


def _wrap_with_check(original: Any, check_call: Callable[[Any, Any], None]) -> Any:
    """Return a replacement for the function or class `original` that calls `check_call` first."""
    if isinstance(original, classmethod):
        return classmethod(_wrap_with_check(original.__func__, check_call))
    if isinstance(original, type):
        with suppress(TypeError):  # a class that cannot be subclassed is wrapped as a function
            constructor = _wrap_with_check(original.__new__, check_call)
            return type(original.__name__, (original,), {"__new__": constructor})

    @functools.wraps(original, updated=())
    def check_and_call(*args: Any, **kwargs: Any) -> Any:
        check_call(args, kwargs)
        return original(*args, **kwargs)

    return check_and_call


def _is_outside_live_read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return (enclosing_step.get() or {}).get("source") != "live"


def _has_path_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    values = [*args[:2], *map(kwargs.get, _PATH_PARAMETERS)]
    return any(isinstance(value, (str, os.PathLike)) for value in values)


def _find_calling_frame(skipped_modules: tuple[str, ...]) -> FrameType | None:
    """Return the innermost frame that belongs neither to replaygate nor to `skipped_modules`."""
    frame: FrameType | None = sys._getframe()
    while frame and (
        (name := str(frame.f_globals.get("__name__"))) in skipped_modules or name.startswith("replaygate.")
    ):
        frame = frame.f_back
    return frame
