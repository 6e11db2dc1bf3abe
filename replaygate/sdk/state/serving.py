"""Complete a served call: apply the writes that its fixture holds, and detect those that are unknown."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from replaygate.sdk.state.call_state import CallState
from replaygate.sdk.state.comparison import flatten_state, is_ignored_path
from replaygate.sdk.state.objects import format_path
from replaygate.sdk.state.secret_values import CREDENTIAL
from replaygate.sdk.state.snapshots import UNREADABLE
from replaygate.sdk.values import OBJECT, contains_object, is_json_equal

Json = dict[str, Any]
UndoLog = list[Callable[[], None]]


def replay_state(
    state: CallState, step: Json, fixture: Json, ignored: tuple[str, ...], undo_log: UndoLog
) -> str | None:
    """Apply the writes of `fixture` and add them to `step`. Return why the trial cannot go on, or None."""
    name = step["name"]
    advice = f"if it does not matter, add it to tools.{name}.ignore_args"
    for label, cause in flatten_state(state.record, ignored).items():
        if label.endswith(UNREADABLE):
            return f"{name} uses {label.rpartition('.')[0]}, whose state cannot be read: {cause}; {advice}"
    writes = fixture.get("state", {}).get("writes")
    if "writes" in fixture:
        writes = [{"path": path.split("."), "set": value} for path, value in fixture["writes"].items()]
    record = dict(state.record) if writes is None else state.record | {"writes": writes}
    if unrecorded := state.list_unrecorded_entries():
        step["state"] = record = record | {"unrecorded": unrecorded}
    if writes is None and "error" in fixture:
        return None
    failures = state.apply_writes(writes, undo_log, is_stub="writes" in fixture)
    for path, cause in failures.items():
        if is_ignored_path(label := format_path(path), ignored):
            continue
        if "writes" in fixture or state.is_read_elsewhere(path):
            return (
                f"the write of {name} to {label} cannot be applied again: {cause}. Record the case again, "
                f"or give its value under a stub's `writes`; {advice}"
            )
        if not state.is_counter(path):
            record.setdefault("unapplied", []).append(label)
    # The agent gets a placeholder instead of a written secret.
    if masked_paths := [format_path(change["path"]) for change in writes or () if CREDENTIAL in str(change)]:
        record.setdefault("unapplied", []).extend(masked_paths)
    if record:
        step["state"] = record
    return None


def align_arguments(
    call: Json, arguments: Json, state: CallState | None, redact: Callable[[Any], Any]
) -> Json:
    """Return the arguments of the recorded `call`, with each object in the form that `arguments` has.

    A recording may hold an object as `OBJECT`, as its fields or as its repr. Grading compares its state.
    """
    aligned = dict(call.get("arguments", {}))
    for name, recorded_fields in call.get("state", {}).get("fields", {}).items():
        if name in arguments and is_json_equal(recorded_fields, redact(arguments[name])):
            aligned[name] = arguments[name]
    for name in state.object_names if state else ():
        assert state
        forms = [_erase_type_names(redact(form)) for form in state.list_argument_forms(name)]
        if name not in aligned or any(
            is_json_equal(_erase_type_names(aligned[name]), form) for form in forms
        ):
            aligned[name] = arguments[name]
    return aligned


def adopt_object_forms(step: Json, recorded_arguments: Json) -> None:
    """Give the objects in `step` the form of the recorded call that served it, so that the two are equal."""
    step["arguments"] = {
        name: recorded_arguments[name] if is_object else value
        for name, value in step["arguments"].items()
        if not (is_object := contains_object([value, recorded_arguments.get(name)]))
        or name in recorded_arguments
    }


def _erase_type_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _erase_type_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_erase_type_names(item) for item in value]
    return OBJECT if isinstance(value, str) and value.startswith("<") and value.endswith(">") else value


def revert_writes(undo_log: UndoLog) -> None:
    """Revert a trial's writes, since an object that a module holds outlives the trial."""
    while undo_log:
        with suppress(Exception):  # the agent may have changed the object since
            undo_log.pop()()
