"""A Pydantic AI agent that knows nothing of replaygate."""

import secrets

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext

agent = Agent("openai:gpt-4o-mini", deps_type=str, instructions="You refund orders.")


class Order(BaseModel):
    total: float
    checked: str


@agent.tool_plain
def look_up_order(order_id: str) -> Order:
    """Get an order's total."""
    return Order(total=49.5, checked=secrets.token_hex(4))


@agent.tool
async def refund(run: RunContext[str], order_id: str, amount: float) -> dict:
    """Pay money back for an order."""
    return {"receipt": f"{run.deps}-{secrets.token_hex(4)}"}


async def reply(message, context):
    result = await agent.run(message, deps="shop", message_history=context.state.get("history"))
    context.state["history"] = result.all_messages()
    return result.output
