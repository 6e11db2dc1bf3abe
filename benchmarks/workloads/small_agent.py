"""The small workload, the same for every tool: three pure tool calls and an answer of 300 characters."""

from collections.abc import Callable
from typing import Any

CONTAINS, PATTERN, TOOL = "order", r"\d+ days", "look_up"


def build_user_message(number: int) -> str:
    return f"Where is order {number}?"


def make_agent(as_tool: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Callable[[str], str]:
    @as_tool
    def look_up(order_id: str) -> dict[str, Any]:
        return {"id": order_id, "weight": len(order_id)}

    @as_tool
    def price(weight: int) -> int:
        return 4 + weight

    @as_tool
    def delay(weight: int) -> int:
        return 1 + weight % 5

    def reply(message: str) -> str:
        order = look_up(message[15:-1])
        cost, days = price(order["weight"]), delay(order["weight"])
        return f"Your order {order['id']} costs ${cost} to send and arrives in {days} days. ".ljust(300, "x")

    return reply
