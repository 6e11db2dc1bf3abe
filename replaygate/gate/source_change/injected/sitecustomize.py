"""Startup hook of each Python process in a gated run: redirect imports and record coverage.

Imports resolve to the copy under test. Only the tracked statements are instrumented, when their module is
compiled. This has negligible overhead, does not modify files, and does not compete with the project's
coverage tool for the trace hook.
"""

from __future__ import annotations

import ast
import builtins
import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from os.path import dirname, realpath
from types import CodeType, FrameType
from typing import Any

HIT_CALLBACK_NAME = "__replaygate_reached__"
PLAN_VARIABLE = "REPLAYGATE_WATCH"
MAX_CALLS = 50


class StatementInstrumenter:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.counts: dict[tuple[str, int, int], int] = {}
        self.round = ""
        # Bound at startup, because tests may patch these functions.
        self.open, self.write, self.close, self.dumps = os.open, os.write, os.close, json.dumps
        self.readlink = os.readlink

    def append_entry(self, *entry: object) -> None:
        """Append `entry` to the log in one write, so that forks and hard exits lose no entry."""
        try:
            file = self.open(self.plan["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        except OSError:
            return
        self.write(file, self.dumps(entry).encode() + b"\n")
        self.close(file)

    def record_hit(self, path: str, line: int, column: int) -> None:
        key = path, line, column
        if self.plan["rounds"] and self.round != (current_round := self.readlink(self.plan["log"])):
            self.round, self.counts = current_round, {}
        count = self.counts[key] = self.counts.get(key, 0) + 1
        if self.plan["arguments"] and count <= MAX_CALLS:
            self.append_entry(*key, {name: repr(value) for name, value in sys._getframe(1).f_locals.items()})
        elif count == 1:
            self.append_entry(*key, None)

    def get_tracked_path(self, filename: str) -> str | None:
        path = realpath(filename)[len(self.plan["root"]) + 1 :]
        return (
            path if realpath(filename).startswith(self.plan["root"]) and path in self.plan["watch"] else None
        )

    def compile_instrumented(self, source: Any, filename: str, path: str) -> CodeType:
        tracked_positions = {tuple(position) for position in self.plan["watch"][path]}
        tree = ast.parse(source, filename)
        for node in list(ast.walk(tree)):
            for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
                for index, statement in reversed(list(enumerate(block))) if isinstance(block, list) else ():
                    if (position := (statement.lineno, statement.col_offset)) in tracked_positions:
                        callback_call = ast.parse(f"{HIT_CALLBACK_NAME}{(path, *position)!r}").body[0]
                        for part in ast.walk(callback_call):
                            ast.copy_location(part, statement)
                        block.insert(index, callback_call)  # type: ignore[union-attr]
        return compile(tree, filename, "exec", dont_inherit=True)

    def install_hooks(self) -> None:
        setattr(builtins, HIT_CALLBACK_NAME, self.record_hit)
        original_get_code, original_compile = SourceFileLoader.get_code, SourceFileLoader.source_to_code

        def source_to_code(
            loader: Any, source: Any, filename: Any = "<string>", *args: Any, **options: Any
        ) -> Any:
            """Instrument a module that an import hook rewrote, which bypasses `get_code`."""
            if isinstance(source, ast.Module) and (path := self.get_tracked_path(filename)):
                return self.compile_instrumented(source, filename, path)
            return original_compile(loader, source, filename, *args, **options)

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            if path := self.get_tracked_path(loader.path):
                return self.compile_instrumented(loader.get_data(loader.path), loader.path, path)
            return original_get_code(loader, fullname)

        SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]
        SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]
        if getattr(sys, "argv", None) and (script := self.get_tracked_path(sys.argv[0])):
            self.trace_script(script)

    def trace_script(self, path: str) -> None:
        """Trace the lines of the main script, which no loader compiles."""
        columns = dict(sorted(self.plan["watch"][path], reverse=True))

        def trace_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line" and frame.f_lineno in columns:
                self.append_entry(path, frame.f_lineno, columns.pop(frame.f_lineno), None)
            return trace_line if frame.f_globals.get("__name__") == "__main__" else None

        sys.settrace(trace_line)


def redirect_editable_installs(original: str, copy: str) -> None:
    def redirect_path(path: str) -> str:
        real = realpath(path)
        is_in_project = (real + os.sep).startswith(original + os.sep) and not path.startswith(sys.prefix)
        return (
            copy + real[len(original) :]
            if is_in_project and os.access(copy + real[len(original) :], os.F_OK)
            else path
        )

    sys.path[:] = map(redirect_path, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):
            module.MAPPING.update({package: redirect_path(path) for package, path in module.MAPPING.items()})


def run_shadowed_sitecustomize() -> None:
    other_paths = [path for path in sys.path if realpath(path) != dirname(realpath(__file__))]  # noqa: PTH120
    spec = PathFinder.find_spec("sitecustomize", other_paths)
    if spec and spec.loader:
        module = type(sys)("sitecustomize")
        module.__file__ = spec.origin
        spec.loader.exec_module(module)


if __name__ == "sitecustomize" and PLAN_VARIABLE in os.environ:
    with open(os.environ[PLAN_VARIABLE], encoding="utf-8") as plan_file:  # noqa: PTH123
        PLAN = json.load(plan_file)
    PLAN["root"] = PLAN["root"] or os.environ.setdefault(f"{PLAN_VARIABLE}_ROOT", realpath("."))
    redirect_editable_installs(PLAN["original"], PLAN["root"])
    if PLAN["watch"]:
        StatementInstrumenter(PLAN).install_hooks()
    run_shadowed_sitecustomize()
