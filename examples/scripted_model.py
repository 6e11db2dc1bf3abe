"""Run a command with a scripted model instead of OpenAI, so that the examples need no key.

python ../scripted_model.py replaygate record "Refund order 42"
"""

import json
import os
import re
import subprocess
import sys

from replaygate.sdk.wire.server import ScriptedServer


def generate_reply(settings, messages):
    """Look up the order, refund its total, and report the refund."""
    turn = messages[max(index for index, message in enumerate(messages) if message["role"] == "user") :]
    order = re.search(r"\d+", turn[0]["content"])
    results = [json.loads(message["content"]) for message in turn if message["role"] == "tool"]
    if order is None:
        return "Which order?"
    if len(results) == 2:
        return f"I refunded {results[0]['total']} EUR. Your receipt is {results[1]['receipt']}."
    name, extra_arguments = ("refund", {"amount": results[0]["total"]}) if results else ("look_up_order", {})
    return {"tool_calls": [{"name": name, "arguments": {"order_id": order[0], **extra_arguments}}]}


if __name__ == "__main__":
    with ScriptedServer(generate_reply) as server:
        variables = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "scripted"}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables))
