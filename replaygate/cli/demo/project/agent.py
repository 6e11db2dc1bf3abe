"""The support agent of a small bicycle shop: a tool-calling loop on the openai SDK."""

import json
from collections.abc import Callable
from typing import Any

from openai import OpenAI

import replaygate

client = OpenAI()


@replaygate.tool(effect="read")
def look_up_order(order_id: str) -> dict[str, Any]:
    raise ConnectionError("the demo has no order database")


@replaygate.tool(effect="spend")
def refund(order_id: str, amount: float) -> dict[str, Any]:
    raise ConnectionError("the demo has no payment service")


TOOLS: dict[str, Callable[..., Any]] = {"look_up_order": look_up_order, "refund": refund}


def schema(name: str, description: str, **parameters: str) -> Any:
    properties = {parameter: {"type": kind} for parameter, kind in parameters.items()}
    shape = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": shape}}


SCHEMAS = [
    schema("look_up_order", "Get an order's item, total and status.", order_id="string"),
    schema("refund", "Pay money back for an order.", order_id="string", amount="number"),
]


def reply(message: str, context: replaygate.Context) -> str:
    history = context.state.setdefault("history", [{"role": "system", "content": context.text}])
    history.append({"role": "user", "content": message})
    while True:
        completion = client.chat.completions.create(model="scripted", messages=history, tools=SCHEMAS)
        answer = completion.choices[0].message.model_dump(exclude_none=True)
        history.append(answer)
        if "tool_calls" not in answer:
            return str(answer["content"])
        for call in answer["tool_calls"]:
            arguments = json.loads(call["function"]["arguments"])
            result = TOOLS[call["function"]["name"]](**arguments)
            history.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
