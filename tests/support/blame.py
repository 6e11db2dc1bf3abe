"""Helpers for blame tests, with a fast-loading agent that sends one request to a scripted model."""

import json

AGENT = """
import os
import httpx

client = httpx.Client(verify=False)  # loopback only; reading the certificates is most of its start-up

def reply(message, context):
    messages = [{"role": "system", "content": context.text}, {"role": "user", "content": message}]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    answer = client.post(url, json={"model": "small", "messages": messages})
    return answer.json()["choices"][0]["message"]["content"]
"""
LAYERS = {
    "layers": [{"name": "policy", "files": "policy.md"}, {"name": "rules", "files": "rules/*", "rules": True}]
}


def make_yes_case(name, **fields):
    return {"id": name, "input": name, "expect": {"output": {"contains": ["yes"]}}} | fields


def format_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_rule(name, **fields):
    return {"id": name, "rule": f"<{name}>"} | fields


def write_agent_with_rules(project, cases, **config):
    return project.write_agent(AGENT, cases, context=LAYERS, **config).write_files(
        {"policy.md": "Be helpful."}
    )


def run_blame(project, *arguments):
    """Run `replaygate blame`, and return each regressed case's result by id."""
    result = project.run_cli("blame", "--json", "--baseline", project.baseline, *arguments)
    assert result.code != 2, result.err
    return {entry["case_id"]: entry for entry in result.json["blame"]}


def get_culprits(blame_by_case):
    return {name: entry["culprits"] for name, entry in blame_by_case.items()}
