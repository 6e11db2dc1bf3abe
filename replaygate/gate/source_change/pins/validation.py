"""Check that each pin is unmodified and still passes."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.diff import SourceDiff, decode_source
from replaygate.gate.source_change.checkout import Checkout
from replaygate.gate.source_change.pins.pin import Pin, format_differences, is_pin_record, read_pin
from replaygate.gate.source_change.pins.runner import observe_examples
from replaygate.model.code_report import Impact, Level


def check_pins(diff: SourceDiff, candidate: Checkout, base: Checkout) -> Iterator[Impact]:
    for path in sorted(filter(is_pin_record, {*diff.before, *diff.after})):
        base_pin, head_pin = _try_read_pin(diff.before, path), _try_read_pin(diff.after, path)
        if path in diff.after and head_pin is None:
            yield Impact(
                "violated", "pin-edited", path, 1, "this pin's record cannot be read; restore it from git"
            )
        elif pin := head_pin or base_pin:
            yield from _check_history(diff, pin, base_pin, head_pin)
        if head_pin and head_pin.recorded_digest:
            yield from _check_behaviour(diff, head_pin, candidate, base)


def _try_read_pin(files: Mapping[str, bytes], path: str) -> Pin | None:
    try:
        return read_pin(files, path) if path in files else None
    except UsageError:
        return None


def _check_history(
    diff: SourceDiff, pin: Pin, base_pin: Pin | None, head_pin: Pin | None
) -> Iterator[Impact]:
    def build_impact(status: Level, kind: str, message: str) -> Impact:
        return Impact(status, kind, pin.test_path, 1, f"the pin of {pin.target} {message}", pin.target)

    before, after = base_pin.history if base_pin else [], head_pin.history if head_pin else []
    current_digest = pin.compute_digest(diff.after)
    advice = f"restore it, or run `replaygate characterize {pin.target} --bless --reason TEXT` (or --retire)"
    if (base_pin and base_pin.recorded_digest and after[: len(before)] != before) or current_digest != (
        head_pin and head_pin.recorded_digest
    ):
        is_in_diff = not {pin.test_path, pin.record_path, pin.snapshot_path}.isdisjoint(diff.paths)
        change_kind = "deleted" if current_digest is None else "edited"
        yield build_impact(
            "violated" if is_in_diff else "at-risk",
            f"pin-{change_kind}",
            f"was {change_kind} without blessing; {advice}",
        )
        return
    for entry in after[len(before) :]:
        if entry.action != "pinned":
            yield build_impact("at-risk", f"pin-{entry.action}", f"was {entry.action}: {entry.reason}")


def _check_behaviour(diff: SourceDiff, pin: Pin, candidate: Checkout, base: Checkout) -> Iterator[Impact]:
    results = zip(pin.examples, observe_examples(candidate, pin), strict=True)
    failing = [(example, actual) for example, actual in results if actual != example.expected]
    if not failing:
        yield Impact("clear", "pin", pin.test_path, 1, f"the pin of {pin.target} holds", pin.target)
        return
    on_base = observe_examples(base, replace(pin, examples=[example for example, _ in failing]))
    test = decode_source(diff.after.get(pin.test_path, b""))
    for (example, actual), base_actual in zip(failing, on_base, strict=True):
        line = test.count("\n", 0, max(test.find(repr(example.given)), 0)) + 1
        message = f"{example.given}: {format_differences(example.expected, actual)}"
        if base_actual == actual:
            yield Impact(
                "at-risk", "pin-fails-on-base", pin.test_path, line, f"{message}, on the base too", pin.target
            )
            continue
        bless_hint = f"If that is intended, run `replaygate characterize {pin.target} --bless --reason TEXT`"
        advice = example.note if example.permanent else bless_hint
        yield Impact("violated", "pin", pin.test_path, line, f"{message}. {advice}", pin.target)
