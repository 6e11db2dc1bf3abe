"""Create, bless and retire pins. None of these operations makes a git commit."""

import ast
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.index import SymbolIndex
from replaygate.gate.source_change.analysis.modules import FunctionNode, iter_statements
from replaygate.gate.source_change.checkout import Checkout
from replaygate.gate.source_change.injected.observe import describe
from replaygate.gate.source_change.pins.pin import (
    PIN_DIRECTORY,
    RECORD_SUFFIX,
    Pin,
    PinAction,
    PinExample,
    PinHistoryEntry,
    PinOutcome,
    format_differences,
    get_pin_stem,
    read_pin,
)
from replaygate.gate.source_change.pins.request import PinRequest
from replaygate.gate.source_change.pins.runner import (
    generate_pin_files,
    observe_examples,
    observe_stable_examples,
    verify_pin_passes,
)
from replaygate.gate.source_change.pins.template import detect_pin_style
from replaygate.gate.source_change.source import ProjectVersion
from replaygate.inputs.builds.git import resolve_commit
from replaygate.store.atomic_write import replace_files

Redact = Callable[[str], str]
_INVALID_INPUT_PREFIXES = ("'TypeError", '"TypeError', "'AttributeError", '"AttributeError')


def find_pin(tree: ProjectVersion, symbol: str) -> Pin | None:
    path = f"{PIN_DIRECTORY}/{get_pin_stem(symbol)}{RECORD_SUFFIX}"
    pin = read_pin(tree.files, path) if path in tree.files else None
    if pin and pin.target != symbol:
        raise UsageError(f"{path} already pins {pin.target}; pin {symbol} through one of its callers")
    return pin


def add_examples(
    tree: ProjectVersion, checkout_copy: Checkout, request: PinRequest, expect: str | None, reason: str
) -> PinOutcome:
    """Pin the results of the inputs of `request` in `checkout_copy`, and write the test to `tree`."""
    index, target = SymbolIndex(checkout_copy.source.files), request.resolve_target(checkout_copy.source)
    examples, redact = request.build_examples(checkout_copy.source), tree.project.redactor.redact_text
    if expect is not None:
        examples = [replace(example, permanent=True, note=f"Fixed bug: {reason}") for example in examples]
    pin = find_pin(tree, target.symbol) or Pin(
        target=target.symbol,
        commit=checkout_copy.source.commit or resolve_commit(tree.root, "HEAD"),
        module=index.get_dotted_name(target.path),
        import_root=index.get_import_root(target.path),
        mask_dates_from=datetime.now(UTC).year - 1,
        style=detect_pin_style(tree.files),
    )
    pinned_inputs = {example.given for example in pin.examples if expect is None or example.permanent}
    if pin.compute_digest(tree.files) != pin.recorded_digest:
        raise UsageError(f"{pin.test_path} was edited or deleted; restore it, or pass --bless --reason TEXT")
    if not (new_examples := [example for example in examples if example.given not in pinned_inputs]):
        return PinOutcome("unchanged", pin.target, pin.test_path, pin.examples)
    node = index.get_node(target)
    body = (
        [s for s in iter_statements(node) if not _is_docstring(s)] if isinstance(node, FunctionNode) else []
    )
    tracker = checkout_copy.track_statements(
        (target.path, statement.lineno, statement.col_offset) for statement in body
    )
    observed = [
        _remove_secrets(e, redact)
        for e in observe_stable_examples(checkout_copy, replace(pin, examples=new_examples))
    ]
    reached = {line for (_, line, _), _ in tracker.drain_hits()}
    pinnable = _select_pinnable(observed, expect, bool(pin.examples))
    verify_pin_passes(checkout_copy, replace(pin, examples=pinnable))
    merged = {example.given: example for example in (*pin.examples, *pinnable)}
    action: PinAction = "pinned" if len(merged) == len(pin.examples) + len(pinnable) else "blessed"
    history_reason = pinnable[0].note or f"as of {checkout_copy.source.label}"
    _save_pin(tree.root, checkout_copy, replace(pin, examples=list(merged.values())), action, history_reason)
    uncovered_lines = [] if pin.examples else sorted({statement.lineno for statement in body} - reached)
    return PinOutcome(
        "pinned", pin.target, pin.test_path, pinnable, [], _list_unpinned_parts(observed), uncovered_lines
    )


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _remove_secrets(example: PinExample, redact: Redact) -> PinExample:
    secret_names = [
        name for name, value in example.expected.items() if redact(f"{name}: {value}") != f"{name}: {value}"
    ]
    redacted_prefixes = tuple(
        name if redact(name) == name else name.partition("[")[0] for name in secret_names
    )
    expected = {
        name: value for name, value in example.expected.items() if not name.startswith(redacted_prefixes)
    }
    return replace(example, expected=expected, varies=[*example.varies, *redacted_prefixes])


def _list_unpinned_parts(examples: list[PinExample]) -> list[str]:
    return [f"{example.given}: {name}" for example in examples for name in example.varies]


def _select_pinnable(
    examples: list[PinExample], expect: str | None, is_existing_pin: bool
) -> list[PinExample]:
    pinnable = [example for example in examples if example.expected]
    if not pinnable:
        raise UsageError(
            f"nothing was written: all results vary or are secret ({_list_unpinned_parts(examples)[0]})"
        )
    first = pinnable[0]
    if expect is not None and not _matches_expected(first.expected, expect):
        raise UsageError(f"{first.given} gives {first.expected}, not {expect}; fix the bug before pinning it")
    if (
        not is_existing_pin
        and expect is None
        and all(e.expected.get("raises", "").startswith(_INVALID_INPUT_PREFIXES) for e in pinnable)
    ):
        raise UsageError(
            f"nothing was written: no input fits ({first.given} raises {first.expected['raises']}); "
            "pass one that does with --input"
        )
    return pinnable


def _matches_expected(observation: Mapping[str, str], expect: str) -> bool:
    """Return whether the return value, HTTP body, stdout or exception name equals `expect`."""
    try:
        value = ast.literal_eval(expect)
    except SyntaxError, ValueError:
        value = expect
    for name, expected in (
        ("returns", value),
        ("body", value),
        ("stdout", f"{expect}\n"),
        ("stdout", expect),
    ):
        if describe(name, expected) == {
            key: text for key, text in observation.items() if key.startswith(name)
        }:
            return True
    return observation.get("raises", "")[1:].startswith(f"{expect}:")


def _require_active_pin(tree: ProjectVersion, symbol: str) -> Pin:
    pin = find_pin(tree, symbol)
    if pin is None or not pin.recorded_digest:
        raise UsageError(f"{symbol} has no pin; write one with `replaygate characterize {symbol}`")
    return pin


def bless_pin(checkout_copy: Checkout, symbol: str, reason: str) -> PinOutcome:
    """Update the pin of `symbol` to the current behaviour of the working tree."""
    tree, redact = checkout_copy.source, checkout_copy.source.project.redactor.redact_text
    pin = _require_active_pin(tree, symbol)
    results = zip(pin.examples, observe_examples(checkout_copy, pin), strict=True)
    failing = {example.given: example for example, observation in results if observation != example.expected}
    if not failing and pin.compute_digest(tree.files) == pin.recorded_digest:
        return PinOutcome("unchanged", symbol, pin.test_path, pin.examples)
    if bug_fix := next((example for example in failing.values() if example.permanent), None):
        raise UsageError(
            f"{bug_fix.given} is pinned permanently ({bug_fix.note}) and cannot be blessed; fix the code"
        )
    observed = (
        observe_stable_examples(checkout_copy, replace(pin, examples=list(failing.values())))
        if failing
        else []
    )
    blessed = {e.given: replace(_remove_secrets(e, redact), note=f"Blessed: {reason}") for e in observed}
    pin = replace(pin, examples=[blessed.get(example.given, example) for example in pin.examples])
    verify_pin_passes(checkout_copy, pin)
    _save_pin(tree.root, checkout_copy, pin, "blessed", reason)
    changes = [
        f"{input_text}: {format_differences(failing[input_text].expected, e.expected)}"
        for input_text, e in blessed.items()
    ]
    return PinOutcome(
        "blessed", symbol, pin.test_path, pin.examples, changes, _list_unpinned_parts(list(blessed.values()))
    )


def retire_pin(tree: ProjectVersion, symbol: str, reason: str) -> PinOutcome:
    pin = _require_active_pin(tree, symbol)
    entry = PinHistoryEntry(action="retired", reason=reason, old=pin.recorded_digest, new=None)
    replace_files({tree.root / pin.record_path: _encode_pin(replace(pin, examples=[]), entry)})
    for path in (pin.test_path, pin.snapshot_path):
        (tree.root / path).unlink(missing_ok=True)
    return PinOutcome("retired", symbol, pin.test_path)


def _save_pin(root: Path, checkout_copy: Checkout, pin: Pin, action: PinAction, reason: str) -> None:
    files = generate_pin_files(checkout_copy, pin)
    entry = PinHistoryEntry(
        action=action, reason=reason, old=pin.recorded_digest, new=pin.compute_digest(files)
    )
    replace_files(
        {root / path: data for path, data in {**files, pin.record_path: _encode_pin(pin, entry)}.items()}
    )


def _encode_pin(pin: Pin, entry: PinHistoryEntry) -> bytes:
    return msgspec.json.format(msgspec.json.encode(replace(pin, history=[*pin.history, entry]))) + b"\n"
