"""Time and memory of `replaygate import` on 25,000 and 100,000 spans, in each file layout.

Run: python benchmarks/import_spans.py [LAYOUT...]
Exits with 1 if an import takes 1 GB or more, or if a span costs 50% more in the larger file.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

SIZES = (25_000, 100_000)
SPANS_PER_RUN = 4
MEMORY_LIMIT_MB = 1000
GROWTH_LIMIT = 1.5
POLICY = "Answer questions about orders. Look each order up before you speak of it. " * 8


def build_run_attributes(run):
    """Return the attributes of one run's spans: the run, a model call, a tool call and a model call."""
    user_message = {"role": "user", "parts": [{"type": "text", "content": f"Where is order {run}?"}]}
    call = {"type": "tool_call", "id": f"call_{run}", "name": "lookup", "arguments": {"order": run}}
    tool_request = {"role": "assistant", "parts": [call]}
    status = f"Order {run} left the warehouse on Monday."
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": call["id"], "response": status}]}
    answer = {"role": "assistant", "parts": [{"type": "text", "content": status}]}

    def build_chat_attributes(sent, received):
        return {
            "operation.name": "chat",
            "request.model": "gpt-4o",
            "system_instructions": POLICY,
            "input.messages": json.dumps(sent),
            "output.messages": json.dumps([received]),
            "usage.input_tokens": "200",
            "usage.output_tokens": "20",
        }

    tool = {"tool.name": "lookup", "tool.call.arguments": json.dumps(call["arguments"])}
    return [
        {"operation.name": "invoke_agent", "agent.name": "support"},
        build_chat_attributes([user_message], tool_request),
        {"operation.name": "execute_tool", **tool, "tool.call.result": status},
        build_chat_attributes([user_message, tool_request, result], answer),
    ]


def generate_spans(count, one_trace):
    """Yield spans with each run's a quarter of the file apart, the worst order for a streaming reader."""
    for step in range(SPANS_PER_RUN):
        for run in range(count // SPANS_PER_RUN):
            number = run * SPANS_PER_RUN + step + 1
            start = 1_800_000_000_000_000_000 + number * 1000
            yield {
                "traceId": f"{1 if one_trace else run + 1:032x}",
                "spanId": f"{number:016x}",
                "parentSpanId": f"{number - step:016x}" if step else "",
                "name": "span",
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(start + 900),
                "attributes": [
                    {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
                    for key, value in build_run_attributes(run)[step].items()
                ],
            }


def write_export(path, layout, count):
    head, tail = '{"resourceSpans": [{"scopeSpans": [{"spans": [', "]}]}]}\n"
    with path.open("w") as file:
        for index, span in enumerate(map(json.dumps, generate_spans(count, layout == "one-trace"))):
            file.write(("," if index else head) + span if layout == "document" else head + span + tail)
        file.write(tail if layout == "document" else "")


def measure_import(layout, count):
    """Import `count` spans, and return the CPU seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as directory:
        export, stdout_path = Path(directory, "spans.json"), Path(directory, "printed.json")
        write_export(export, layout, count)
        command = [sys.executable, "-m", "replaygate", "import", str(export), "--json", "-C", directory]
        to_file = (os.POSIX_SPAWN_OPEN, 1, str(stdout_path), os.O_WRONLY | os.O_CREAT, 0o600)
        _, status, usage = os.wait4(
            os.posix_spawn(command[0], command, os.environ, file_actions=[to_file]), 0
        )
        calls = stdout_path.read_bytes().count(b'"name":"lookup"')
        if status or calls != count // SPANS_PER_RUN:
            sys.exit(f"{layout}: the import ended with status {status} and found {calls} tool calls")
        seconds = usage.ru_utime + usage.ru_stime
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        size = export.stat().st_size / 1e6
        print(
            f"{layout:10} {count:7,} spans {size:4.0f} MB file {seconds:5.1f} CPU s {megabytes:4.0f} MB peak"
        )
        return seconds, megabytes


def main():
    exceeded_limit = False
    for layout in sys.argv[1:] or ("lines", "document", "one-trace"):
        (small, _), (large, megabytes) = (measure_import(layout, count) for count in SIZES)
        growth = (large / SIZES[1]) / (small / SIZES[0])
        print(f"{layout:10} a span costs {growth:.2f} times as much in the larger file", flush=True)
        exceeded_limit |= megabytes >= MEMORY_LIMIT_MB or growth > GROWTH_LIMIT
    sys.exit(exceeded_limit)


if __name__ == "__main__":
    main()
