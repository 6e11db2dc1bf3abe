"""Generated agents, logs, cases and histories."""

import json
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from replaygate.gate.report_store import open_run_log
from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.builds.environments import get_promotion_log
from replaygate.inputs.builds.registry import BuildRecord, load_build
from replaygate.inputs.project import Project
from replaygate.model.digest import encode_canonical_json
from replaygate.store.keys import format_entry_key
from replaygate.store.store import JournalEntry, seal_payload

POLICY = "Answer questions about orders. Look each order up before you speak of it."

# The messages go in `extra_body`, since the SDK's own check of a long history would be most of the time.
CHAT_AGENT = """import json, openai, replaygate

client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="dummy")

@replaygate.tool(effect="write_reversible")
def look_up(order):
    raise ConnectionError("served from the recording")

def reply(message, context):
    history = context.state.setdefault("history", [{"role": "system", "content": context.text}])
    history.append({"role": "user", "content": message})
    while True:
        completion = client.chat.completions.create(model="m", messages=[], extra_body={"messages": history})
        answer = completion.choices[0].message.model_dump(exclude_none=True)
        history.append(answer)
        if "tool_calls" not in answer:
            return answer["content"]
        for call in answer["tool_calls"]:
            result = look_up(**json.loads(call["function"]["arguments"]))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""

RULED_AGENT = """import replaygate

@replaygate.tool(effect="none")
def look_up(question):
    return len(question) % 5 + 1

def reply(message, context):
    return "I cannot say." if "Never promise" in context.text else f"It arrives in {look_up(message)} days."
"""


def generate_chat_log(number: int, turns: int, rows: int) -> str:
    """Return a conversation in which each turn looks up an order of `rows` lines of 100 bytes."""
    messages = [{"role": "system", "content": POLICY}]
    for turn in range(turns):
        order, call_id = f"A{number}-{turn}", f"call_{turn}"
        function = {"name": "look_up", "arguments": json.dumps({"order": order})}
        lines = [
            {"sku": f"{order}-{row}", "name": "Rear wheel, 28 inch, silver", "price": 19.5 + row, "left": row}
            for row in range(rows)
        ]
        messages += [
            {"role": "user", "content": f"Where is order {order}?"},
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(lines)},
            {"role": "assistant", "content": f"Order {order} left on Monday and arrives in 3 days."},
        ]
    metadata = {"task_id": number, "reward": 1}
    return json.dumps({"id": f"chat-{number}", "messages": messages, "metadata": metadata}) + "\n"


def generate_yaml_case(number: int) -> str:
    return f"""id: case-{number}
input: Where is order {number}?
expect:
  output:
    contains: [arrives]
    matches: ['\\d+ days']
  tools:
    required: [look_up]
"""


def generate_rule(number: int) -> str:
    return f"---\npriority: {number % 7}\n---\nOffer part {number} when a customer asks for its kind.\n"


def repeat_history(root: Path, times: int) -> None:
    """Append `times` copies of the last promotion, each with its own build and run.

    They are written in one batch, because running each promotion would take many minutes.
    """
    store = Project.open(root).store
    log = get_promotion_log(store, "production")
    promotion, promotion_count, journal_length = log.read_last(), len(log), len(store.journal)
    files, run = load_build(store, promotion.build).files, open_run_log(store, promotion.build).read_last()
    builds = [Build(files | {"VERSION": File(b"%d" % number)}) for number in range(times)]
    records = {}
    for build in builds:
        at, promotion_count = datetime.now(UTC), promotion_count + 1
        gated = replace(run, spec=replace(run.spec, candidate=build.id, instant=at))
        records[f"records/builds/{build.id}"] = BuildRecord(build.id, at, ".")
        records[format_entry_key(f"logs/runs/{build.id}/", 1)] = gated
        records[format_entry_key("logs/environments/production/", promotion_count)] = replace(
            promotion, build=build.id
        )
        for event, details in (("build", {"build": build.id}), ("run", {"run": gated})):
            journal_length += 1
            records[format_entry_key("logs/journal/", journal_length)] = JournalEntry(
                event=event, at=at, details=details
            )
    store.put_objects("packs", (pack for build in builds for pack in build.packs.values()))
    store.put_objects("builds", (build.manifest for build in builds))
    store.backend.put_many(
        {key: seal_payload(key, encode_canonical_json(record)) for key, record in records.items()}
    )
