"""Seeded mutation fuzzing of the trace importers, the case loader and the configuration loader.

    python benchmarks/fuzz_readers.py [SECONDS_EACH] [SEED]

A reader may reject a file. Any other exception is a finding, and is printed once with its input.
"""

import json
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import trace_samples as samples

from replaygate.corpus.loader import load_cases
from replaygate.errors import UsageError
from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.context.materials import load_materials
from replaygate.inputs.project import parse_config
from replaygate.inputs.traces.reader import read_traces
from replaygate.model.digest import compute_digest
from replaygate.model.trace import Trace
from replaygate.sdk.redaction import Redactor

EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    " ",
    "[{",
    "(",
    "a{99999999999}",
    "\0",
    "$[?@",
    "../x",
]
EDGE_CASE_VALUES += ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", [], [[]], [None], {}, {"": {}}]
EDGE_CASE_BYTES = [
    b"\0",
    b"\xff",
    b"\r",
    b"\t",
    b"\n",
    b'"',
    b"'",
    b"[",
    b"{",
    b"*a",
    b"&a ",
    b"<<: ",
    b"? ",
    b"- ",
]
EDGE_CASE_BYTES += [
    b"!!float ",
    b"!!int ",
    b"!!bool ",
    b"---\n",
    b"1e999",
    b"1.e999",
    b"\\ud800",
    b"9" * 5000,
    b";",
]

RULE = {"tool": "refund", "path": "$.amount", "max": 5, "matches": "a"}
TOOLS = {"sequence": ["refund"], "calls": {"refund": {"max": 1}}, "args": [RULE], "forbidden": ["close"]}
CASE = {
    "id": "a", "kind": "guard", "input": {"text": "hi"}, "then": ["yes"], "recording": "a.recording.json",
    "stubs": [{"tool": "refund", "args": {"amount": 1}, "result": 1}], "baseline_scores": {"score": 0.5},
    "expect": {"output": {"matches": ["a+"], "equals": 1}, "tools": TOOLS, "context": {"require": ["p"]}},
    "at": "2026-05-01T00:00:00Z", "providers": {"crm": "x"}, "source": {"trace_id": "t", "observation": "o"},
}  # fmt: skip
CONFIG = {
    "agent": {"command": ["node", "a.js"], "timeout_s": 3, "env": ["A"]}, "tool_errors": "^E", "masks": ["a"],
    "tools": {"r*": {"effect": "spend", "ignore_args": ["id"]}}, "scorers": {"s": "a:b"}, "store": ".s",
    "context": {"budget_tokens": 9, "layers": [{"name": "p", "files": "*.md", "rules": True}]},
    "environments": {"production": {"coordinates": {"a": 1}, "policy": {"guard_trials": 2}}},
    "redact": {"patterns": ["x"], "personal": ["email"]},
}  # fmt: skip
FRONT_MATTER = {"id": "p", "when": {"a": [1]}, "valid_from": "2026-01-01", "priority": 1, "status": "active"}
TABLE = b"id,input,contains,matches,__expected,at\na,hi,ok,a+,not-regex:b,2026-01-01\n"


def iter_locations(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


def mutate_document(rng: random.Random, value: Any, encode: Callable[[Any], str] = json.dumps) -> bytes:
    value = json.loads(json.dumps(value))
    for _ in range(rng.randint(0, 2)):
        if locations := list(iter_locations(value)):
            (parent, key), (other, other_key) = rng.choice(locations), rng.choice(locations)
            parent[key] = json.loads(json.dumps(rng.choice([*EDGE_CASE_VALUES, *[other[other_key]] * 6])))
            if rng.random() < 0.2:
                del parent[key]
    data = encode(value).encode()
    return mutate_bytes(rng, data) if rng.random() < 0.3 else data


def mutate_bytes(rng: random.Random, data: bytes) -> bytes:
    offset = rng.choice([index + 1 for index, byte in enumerate(data) if byte in b" ,:\n"] or [0])
    offset = rng.choice([offset, rng.randrange(len(data) + 1)])
    return data[:offset] + rng.choice(EDGE_CASE_BYTES) + data[offset + rng.choice([0, 0, 1, 2, 8]) :]


def make_targets(directory: Path) -> dict[str, Callable[[random.Random], dict[str, bytes]]]:
    chat = {"id": "t", "messages": samples.CHAT, "metadata": {"a": 1}, "timestamp": "2026-05-01"}
    exports = [wrap(spans()) for spans in samples.CONVENTIONS for wrap in samples.ENVELOPES]
    logs = [chat, *(samples.make_otlp_document(spans()) for spans in samples.CONVENTIONS)]
    logs += [json.loads(samples.encode_jaeger(samples.make_genai_event_spans())), chat, chat]
    recording = msgspec.to_builtins(samples.read_single_trace(directory, samples.encode_json_lines(chat)))
    valid_files = {
        "cases/a.json": json.dumps(CASE).encode(),
        "cases/a.recording.json": json.dumps(recording).encode(),
    }
    config = json.dumps(CONFIG).encode()
    return {
        "logs": lambda rng: {"trace": mutate_document(rng, rng.choice(logs))},
        "exports": lambda rng: {"trace": mutate_bytes(rng, _to_bytes(rng.choice(exports)))},
        "json": lambda rng: valid_files | {"cases/a.json": mutate_document(rng, CASE)},
        "yaml": lambda rng: (
            valid_files | {"cases/a.json": b"[]", "cases/a.yaml": mutate_document(rng, [CASE], yaml.dump)}
        ),
        "recording": lambda rng: valid_files | {"cases/a.recording.json": mutate_document(rng, recording)},
        "csv": lambda rng: {"cases/a.csv": mutate_bytes(rng, mutate_bytes(rng, TABLE))},
        "config": lambda rng: {"replaygate.yaml": mutate_document(rng, CONFIG, yaml.dump), "p.md": b"text"},
        "material": lambda rng: {
            "replaygate.yaml": config,
            "p.md": b"---\n%s---\ntext" % mutate_document(rng, FRONT_MATTER, yaml.dump),
        },
    }


def _to_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def parse_inputs(directory: Path, files: dict[str, bytes]) -> None:
    if "trace" in files:
        for item in read_traces(samples.write_export(directory, files["trace"])):
            if isinstance(item, Trace):
                Redactor().redact_value(msgspec.to_builtins(item))
                compute_digest(msgspec.json.decode(msgspec.json.encode(item), type=Trace))
        return
    build = Build({path: File(data) for path, data in files.items()})
    compute_digest(parse_config(files.get("replaygate.yaml", b"")))
    load_cases(build)
    load_materials(build)


def main(seconds: float, seed: int, directory: Path) -> int:
    findings = set()
    for name, generate_files in make_targets(directory).items():
        rng, runs, deadline = random.Random(f"{name} {seed}"), 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            files, runs = generate_files(rng), runs + 1
            try:
                parse_inputs(directory, files)
            except UsageError:
                pass
            except Exception as error:
                frames = [
                    frame for frame in traceback.extract_tb(error.__traceback__) if "replaygate/" in frame[0]
                ]
                signature = (
                    type(error).__name__,
                    *((Path(frame[0]).name, frame[1]) for frame in frames[-2:]),
                )
                if signature not in findings:
                    findings.add(signature)
                    print(f"FINDING in {name}: {signature}: {error!s:.150}\n  {files!r:.3000}")
        print(f"{name}: {runs} inputs")
    return len(findings)


if __name__ == "__main__":
    arguments = [*sys.argv[1:], *["20", "0"][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(bool(main(float(arguments[0]), int(arguments[1]), Path(temporary_directory))))
