"""A test agent. Its input selects the API, concurrency model, delivery mode and HTTP library."""

import asyncio
import importlib
import inspect
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

import replaygate

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}


@replaygate.tool(effect="spend")
def refund(order):
    return f"{order}:{secrets.token_hex(4)}"


def run_refunds(arguments):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda call_arguments: refund(**call_arguments), arguments))


async def resolve_awaitable(value):
    return await value if inspect.isawaitable(value) else value


async def read_stream(manager, final_method):
    if hasattr(manager, "__aenter__"):
        async with manager as stream:
            return await getattr(stream, final_method)()
    with manager as stream:
        return getattr(stream, final_method)()


async def call_chat(client, text, stream):
    messages, api = [{"role": "user", "content": text}], client.chat.completions
    tools = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
    while True:
        request = {"model": "m", "messages": messages, "tools": tools}
        pending = (
            read_stream(api.stream(**request), "get_final_completion") if stream else api.create(**request)
        )
        message = (await resolve_awaitable(pending)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        results = run_refunds(json.loads(call.function.arguments) for call in message.tool_calls)
        for call, result in zip(message.tool_calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def call_responses(client, text, stream):
    items, api = [{"role": "user", "content": text}], client.responses
    tools = [{"type": "function", "name": "refund", "parameters": SCHEMA}]
    while True:
        request = {"model": "m", "input": items, "tools": tools}
        pending = (
            read_stream(api.stream(**request), "get_final_response") if stream else api.create(**request)
        )
        response = await resolve_awaitable(pending)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        for call, result in zip(
            calls, run_refunds(json.loads(call.arguments) for call in calls), strict=True
        ):
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


async def call_messages(client, text, stream):
    history, api = [{"role": "user", "content": text}], client.messages
    tools = [{"name": "refund", "input_schema": SCHEMA}]
    while True:
        request = {"model": "m", "max_tokens": 99, "messages": history, "tools": tools}
        pending = read_stream(api.stream(**request), "get_final_message") if stream else api.create(**request)
        blocks = (await resolve_awaitable(pending)).content
        if not (calls := [block for block in blocks if block.type == "tool_use"]):
            return blocks[0].text
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in zip(calls, run_refunds(call.input for call in calls), strict=True)
        ]
        history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


async def call_embeddings(client, text, stream):
    vector = (await resolve_awaitable(client.embeddings.create(model="m", input=[text]))).data[0].embedding
    return run_refunds([{"order": str(vector[0])}, {"order": str(vector[1])}])


async def reply(variant):
    api, concurrency, delivery, library = variant.split("-")
    sdk, name = (anthropic, "Anthropic") if api == "messages" else (openai, "OpenAI")
    prefix = "Async" if concurrency == "async" else ""
    http_client = getattr(importlib.import_module(library), f"{prefix}Client")()
    client = getattr(sdk, prefix + name)(http_client=http_client)

    def run_conversation(text):
        return globals()[f"call_{api}"](client, text, delivery == "stream")

    if concurrency != "threads":
        return await run_conversation(variant)
    with ThreadPoolExecutor() as pool:
        return list(
            pool.map(lambda text: asyncio.run(run_conversation(text)), [f"{variant} 1", f"{variant} 2"])
        )
