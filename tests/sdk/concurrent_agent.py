"""A test agent whose two workers run in the order that `order.txt` gives. The input names the scenario."""

import asyncio
import contextvars
import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2

import replaygate

ORDER = [int(index) for index in Path("order.txt").read_text()]
TIMEOUT_S = 20
tickets = []


@replaygate.tool(effect="spend")
def create_ticket(queue="main"):
    tickets.append(queue)
    return f"ticket-{len(tickets)}"


@replaygate.tool(effect="read")
def count_tickets():
    return f"count-{len(tickets)}"


@replaygate.tool(effect="read")
def read_sensor():
    return os.urandom(4).hex()


class Schedule:
    def __init__(self):
        self.events = [threading.Event(), threading.Event()]

    @contextmanager
    def run_in_order(self, index):
        assert index == ORDER[0] or self.events[ORDER[0]].wait(TIMEOUT_S)
        try:
            yield
        finally:
            self.events[index].set()

    def call_in_order(self, index, function):
        with self.run_in_order(index):
            return function()


def map_in_pool(function):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, range(2)))


def call_model(messages):
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9/v1") + "/chat/completions"
    response = httpx2.post(url, json={"model": "m", "messages": messages}, verify=False)
    return response.json()["choices"][0]["message"]


def run_conversation(tool_names, index, run_tools):
    messages = [{"role": "user", "content": json.dumps([index, tool_names])}]
    messages.append(message := call_model(messages))
    results = run_tools([globals()[name] for name in tool_names])
    for call, result in zip(message["tool_calls"], results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return call_model(messages)["content"]


def run_conversations(schedule, tool_names):
    barrier = threading.Barrier(2, timeout=TIMEOUT_S)

    def run_worker(index):
        def run_tools(tools):
            barrier.wait()
            with schedule.run_in_order(index), ThreadPoolExecutor(1) as pool:
                return [pool.submit(tool).result() for tool in tools]

        return run_conversation(tool_names[index], index, run_tools)

    return map_in_pool(run_worker)


def run_conversation_writes(schedule):
    return run_conversations(schedule, [["create_ticket"]] * 2)


def run_conversation_reads(schedule):
    return run_conversations(schedule, [["read_sensor"]] * 2)


def run_conversation_epochs(schedule):
    return run_conversations(schedule, [["create_ticket", "count_tickets"]] * 2)


def run_parallel_calls(schedule):
    def run_tools(tools):
        return map_in_pool(lambda index: schedule.call_in_order(index, tools[index]))

    return run_conversation(["create_ticket"] * 2, 0, run_tools)


def run_pool_jobs(schedule):
    return map_in_pool(lambda index: schedule.call_in_order(index, create_ticket))


def run_copied_contexts(schedule):
    contexts = [contextvars.copy_context() for _ in range(2)]
    return map_in_pool(lambda index: contexts[index].run(schedule.call_in_order, index, create_ticket))


def run_threads(schedule):
    results = [None, None]

    def store_ticket(index):
        results[index] = schedule.call_in_order(index, create_ticket)

    threads = [threading.Thread(target=store_ticket, args=(index,)) for index in range(2)]
    for method, thread in itertools.product(("start", "join"), threads):
        getattr(thread, method)()
    return results


async def run_tasks(schedule):
    event = asyncio.Event()

    async def get_ticket(index):
        if index != ORDER[0]:
            await event.wait()
        event.set()
        return create_ticket()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(get_ticket(index)) for index in range(2)]
    return [task.result() for task in tasks]


async def run_to_thread(schedule):
    return await asyncio.gather(
        *(asyncio.to_thread(schedule.call_in_order, index, create_ticket) for index in range(2))
    )


def run_equal_requests(schedule):
    messages = [{"role": "user", "content": "sample"}]
    return map_in_pool(lambda index: schedule.call_in_order(index, lambda: call_model(messages)["content"]))


def run_read_and_write(schedule):
    tools = [create_ticket, count_tickets]
    return map_in_pool(lambda index: schedule.call_in_order(index, tools[index]))


def run_joined_jobs(schedule):
    tools = [create_ticket, count_tickets]
    with ThreadPoolExecutor(1) as pool:
        results = {index: pool.submit(tools[index]).result() for index in ORDER}
    return [results[0], results[1]]


def reply(scenario):
    tickets.clear()
    return globals()[f"run_{scenario}"](Schedule())
