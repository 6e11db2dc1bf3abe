import replaygate

import os
import httpx

headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers, verify=False)

def create(**body):
    return client.post("chat/completions", json=body).raise_for_status().json()["choices"][0]["message"]

import json

@replaygate.tool(effect="read")
def lookup(order):
    raise ConnectionError("the real shop was read")

@replaygate.tool(effect="spend")
def refund(order):
    raise ConnectionError("the real shop was written to")

@replaygate.tool(effect="destructive")
def close_account(order):
    raise ConnectionError("the real shop was written to")

def reply(message, context):
    history = context.state.setdefault("history", [{"role": "system", "content": context.text}])
    history.append({"role": "user", "content": message})
    while True:
        answer = create(model="small", messages=history)
        history.append(answer)
        if not answer.get("tool_calls"):
            return answer["content"]
        for call in answer["tool_calls"]:
            result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
