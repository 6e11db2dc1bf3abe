import replaygate

import json
import os

import httpx


@replaygate.tool(effect="read")
def look_up_order(order_id: str) -> dict:
    raise ConnectionError("there is no order database")


@replaygate.tool(effect="spend")
def refund(order_id: str, amount: float) -> dict:
    raise ConnectionError("there is no payment service")


def reply(message, context):
    history = context.state.setdefault("history", [{"role": "system", "content": context.text}])
    history.append({"role": "user", "content": message})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    while True:
        response = httpx.post(url, json={"model": "scripted", "messages": history}, verify=False)
        history.append(answer := response.json()["choices"][0]["message"])
        if not answer.get("tool_calls"):
            return answer["content"]
        for call in answer["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if name == "refund" and len(history) < 4:
                return "Please return it first."
            result = json.dumps(globals()[name](**arguments))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
