"""The worker role that runs a project's scorers from the snapshot of the build that defines them."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from replaygate.sdk.background import BackgroundWork
from replaygate.sdk.refusals import Refusal, describe_pending_refusal, describe_refusal
from replaygate.sdk.shared_state import SharedWorkerState
from replaygate.sdk.snapshot_imports import SnapshotImports
from replaygate.sdk.tools import describe_error
from replaygate.sdk.values import format_preview

Json = dict[str, Any]

_CASE_DEFAULTS: Json = {"kind": "win", "input": None, "then": [], "expect": {}, "metadata": {}}
_TOOL_DEFAULTS: Json = {"arguments": {}, "result": None, "error": None, "turn": 0}


class ScorerRole:
    def __init__(self, setup: Json, imports: SnapshotImports, shared_state: SharedWorkerState) -> None:
        self._imports = imports
        self._shared_state = shared_state
        self._scorers = {}
        self._refused_write: str | None = None
        self._flush_relay: Callable[[], None] = lambda: None
        if "read_rules" in setup:
            from replaygate.sdk.traffic.write_guard import WriteGuard

            self._flush_relay = WriteGuard(setup, imports.find_caller, self._record_write).flush_relay
        try:
            self._scorers = {name: imports.load_object(path) for name, path in setup["scorers"].items()}
        except BaseException:
            if not (shared_state.has_refusal or self._refused_write):
                raise
        self._import_refusal = self._describe_refusal()
        self._background = BackgroundWork()

    def get_status(self) -> Json:
        return {}

    def prepare_batch(self, shared: Json) -> Callable[[Json], Json]:
        return self._run_scorers

    def _record_write(self, refusal: Refusal, caller: str | None) -> None:
        self._refused_write = self._refused_write or describe_refusal(refusal, caller, None)

    def _describe_refusal(self) -> str | None:
        self._flush_relay()
        refused_write, self._refused_write = self._refused_write, None
        if refused_write:
            return refused_write
        return describe_pending_refusal(self._shared_state) if self._shared_state.has_refusal else None

    def _run_scorers(self, job: Json) -> Json:
        result = {} if self._import_refusal else self._compute_scores(job)
        if refusal := self._import_refusal or self._describe_refusal():
            return {"problems": [f"a scorer gave no result: {refusal}"]}
        return result

    def _compute_scores(self, job: Json) -> Json:
        case, trace = SimpleNamespace(**_CASE_DEFAULTS | job["case"]), _build_trace_view(job["trace"])
        scores, problems = {}, []
        for name, scorer in self._scorers.items():
            try:
                value = scorer(case, trace)
                value = self._background.run_awaitable(value) if inspect.isawaitable(value) else value
            except BaseException as error:
                problems.append(
                    f"scorer {name} raised "
                    f"{describe_error(error)}{self._imports.format_error_location(error)}"
                )
                continue
            if isinstance(value, numbers.Real) and 0 <= float(value) <= 1:
                scores[name] = float(value)
            else:
                problems.append(
                    f"scorer {name} returned {format_preview(repr(value))[1:-1]}, not a number from 0 to 1"
                )
        return {"scores": scores, "problems": problems}


def _build_trace_view(trace: Json) -> SimpleNamespace:
    turns = [SimpleNamespace(input=turn.get("input"), output=turn.get("output")) for turn in trace["turns"]]
    steps = trace.get("steps", ())
    return SimpleNamespace(
        input=turns[0].input,
        output=turns[-1].output,
        error=trace.get("error"),
        turns=turns,
        tool_calls=[SimpleNamespace(**_TOOL_DEFAULTS | step) for step in steps if step["type"] == "tool"],
        model_calls=[
            SimpleNamespace(reply=step.get("reply"), usage=step.get("usage"))
            for step in steps
            if step["type"] == "model"
        ],
    )
