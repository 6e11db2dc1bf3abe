"""A LangGraph agent that knows nothing of replaygate."""

import secrets

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


class Payments:
    def pay_back(self, order_id: str, cents: int) -> dict:
        return {"receipt": secrets.token_hex(4)}


payments = Payments()


@tool
def look_up_order(order_id: str, config: RunnableConfig) -> dict:
    """Get an order's total."""
    return {"total": 49.5, "checked": secrets.token_hex(4)}


@tool
def refund(order_id: str, amount: float) -> dict:
    """Pay money back for an order."""
    return payments.pay_back(order_id, round(amount * 100))


tools = [look_up_order, refund]
model = ChatOpenAI(model="gpt-4o-mini").bind_tools(tools)

builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()


def reply(message, context):
    history = context.state.get("messages", [])
    context.state["messages"] = graph.invoke({"messages": [*history, ("user", message)]})["messages"]
    return context.state["messages"][-1].content
