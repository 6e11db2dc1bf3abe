"""Run a pin's inputs in a checkout."""

import json
import time

from msgspec.structs import replace

from replaygate.errors import UsageError
from replaygate.gate.source_change.checkout import Checkout, drain_log
from replaygate.gate.source_change.pins.pin import PIN_DIRECTORY, Observation, Pin, PinExample
from replaygate.gate.source_change.pins.template import render_pin_test
from replaygate.store.atomic_write import replace_file

NOT_RUN = "could not run"
_DRIVER_SCRIPT = f"""
import json, runpy, sys
observe = runpy.run_path(sys.argv[1])["observe"]
for seam, given, varies in json.loads(sys.argv[3]):
    try:
        seen = observe(seam, given, tuple(varies))
    except Exception as error:
        seen = {{{NOT_RUN!r}: (str(error).strip() or "it ended the process").splitlines()[-1]}}
    with open(sys.argv[2], "a") as log:
        print(json.dumps([seen]), file=log)
"""


def observe_examples(checkout_copy: Checkout, pin: Pin) -> list[Observation]:
    """Run each example of `pin`, and return one observation per example.

    The inputs come from the record, so neither an edited test nor the suite's settings can skip one.
    """
    checkout_copy.reset_files()
    script, log = (
        checkout_copy.directory / PIN_DIRECTORY / "replaygate_observer.py",
        checkout_copy.temporary_directory / "observed.jsonl",
    )
    replace_file(script, render_pin_test(replace(pin, style="unittest")).encode())
    inputs = json.dumps([(example.seam, example.given, example.varies) for example in pin.examples])
    result = checkout_copy.run_command(
        [checkout_copy.python, "-c", _DRIVER_SCRIPT, str(script), str(log), inputs]
    )
    observations: list[Observation] = [entry[0] for entry in drain_log(log)]
    return observations + [{NOT_RUN: result.output[-300:] or "the time limit was hit"}] * (
        len(pin.examples) - len(observations)
    )


def observe_stable_examples(checkout_copy: Checkout, pin: Pin) -> list[PinExample]:
    """Return the examples with their observed results, excluding parts that vary between runs."""
    first = observe_examples(checkout_copy, pin)
    for example, observation in zip(pin.examples, first, strict=True):
        if NOT_RUN in observation:
            raise UsageError(
                f"{example.given} could not run on {checkout_copy.source.label}: {observation[NOT_RUN]}"
            )
    time.sleep(1)  # Exposes results that depend on a clock with one-second resolution.
    examples = []
    for example, *runs in zip(
        pin.examples,
        first,
        observe_examples(checkout_copy, pin),
        observe_examples(checkout_copy, pin),
        strict=True,
    ):
        varies = sorted(_find_varying_parts(runs))
        expected = {name: value for name, value in runs[0].items() if not name.startswith(tuple(varies))}
        examples.append(replace(example, expected=expected, varies=[*example.varies, *varies]))
    return examples


def _find_varying_parts(runs: list[Observation]) -> set[str]:
    varying = set()
    for name in {name for run in runs for name in run}:
        # The key itself varies, so it is unknown for the next run.
        if any(name not in run for run in runs):
            varying.add(name[: name.rfind("[") + 1] or name.partition(" line ")[0])
        elif len({run[name] for run in runs}) > 1:
            varying.add(name)
    return varying


def generate_pin_files(checkout_copy: Checkout, pin: Pin) -> dict[str, bytes]:
    files = {pin.test_path: render_pin_test(pin).encode()}
    if pin.style == "syrupy":
        _run_test(
            checkout_copy,
            pin,
            {pin.test_path: render_pin_test(pin, recorded=True).encode()},
            "--snapshot-update",
        )
        files[pin.snapshot_path] = (checkout_copy.directory / pin.snapshot_path).read_bytes()
    return files


def verify_pin_passes(checkout_copy: Checkout, pin: Pin) -> None:
    _run_test(checkout_copy, pin, generate_pin_files(checkout_copy, pin))


def _run_test(checkout_copy: Checkout, pin: Pin, files: dict[str, bytes], *options: str) -> None:
    checkout_copy.reset_files()
    for path, data in files.items():
        replace_file(checkout_copy.directory / path, data)
    if pin.style == "unittest":
        arguments = ["unittest", "discover", "-s", PIN_DIRECTORY, "-p", f"{pin.stem}.py"]
    else:
        arguments = ["pytest", "-q", "-o", "addopts=", *options, pin.test_path]
    result = checkout_copy.run_command([checkout_copy.python, "-m", *arguments])
    if result.exit_code != 0:
        raise UsageError(
            f"the test for {pin.target} does not pass on {checkout_copy.source.label}, "
            "so nothing was written:\n" + result.output[-1500:]
        )
