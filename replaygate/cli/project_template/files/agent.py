"""A stand-in for your agent. Replace it, or point `agent.entrypoint` at your own."""

import re

import replaygate


@replaygate.tool(effect="read")
def look_up_order(order_id: str) -> dict[str, str]:
    raise ConnectionError("this would query your database; in replay, the case's stub answers")


def reply(message: str) -> str:
    if order := re.search(r"\d+", message):
        return f"Order {order[0]} has {look_up_order(order[0])['status']}."
    return "Which order do you mean?"
