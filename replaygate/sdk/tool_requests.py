"""Derive from a recording's messages which model reply requested each tool call."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from replaygate.sdk.history import RequestHistory
from replaygate.sdk.values import is_json_equal, to_text

Json = dict[str, Any]


class ToolRequest(NamedTuple):
    model_step: int
    call_index: int
    """Index in the reply's `tool_calls`."""
    conversation: list[int]
    """Indexes of the model steps that share this message history."""


def link_tool_requests(steps: list[Json]) -> dict[int, ToolRequest]:
    """Map `id(tool step)` to the request that a later message answers with that step's result."""
    history = RequestHistory()
    replies: list[tuple[int, list[Json], list[int]]] = []
    links: dict[int, ToolRequest] = {}
    answered_steps: set[int] = set()
    for index, step in enumerate(steps):
        if step["type"] != "model":
            continue
        reply = step.get("reply")
        messages = history.expand_request(
            step.get("settings"), step.get("keep", 0), step.get("messages"), reply
        )[1]
        if not (messages and reply):
            continue
        conversation = []
        for model_step, prefix, model_steps in reversed(replies):
            if messages[: len(prefix)] == prefix:
                conversation = model_steps
                if model_step not in answered_steps:
                    answered_steps.add(model_step)
                    tool_steps = [
                        earlier_step
                        for earlier_step in steps[model_step:index]
                        if earlier_step["type"] == "tool"
                    ]
                    for call_index, call in enumerate(prefix[-1].get("tool_calls", ())):
                        unlinked = [tool_step for tool_step in tool_steps if id(tool_step) not in links]
                        if tool_step := _find_tool_step(call, messages[len(prefix) :], unlinked):
                            links[id(tool_step)] = ToolRequest(model_step, call_index, conversation)
                break
        conversation.append(index)
        replies.append((index, [*messages, reply], conversation))
    return links


def _find_tool_step(call: Json, messages: list[Json], tool_steps: list[Json]) -> Json | None:
    """Return the step whose result the answer to `call` equals, or else the longest that it contains."""
    answer = next(
        (other_message for other_message in messages if other_message.get("tool_call_id") == call.get("id")),
        None,
    )
    if answer is None:
        return None
    content = value = to_text(answer.get("content"))
    with suppress(ValueError, RecursionError):
        value = json.loads(content)
    matches = []
    for step in tool_steps:
        if step["name"] == call.get("name") and _have_equal_arguments(step, call):
            result = step["error"].partition(": ")[2] if step.get("error") else step.get("result")
            if is_json_equal(result, value):
                return step
            if forms := [text for text in (to_text(result), str(result)) if text in content]:
                matches.append((len(forms[0]), step))
    return max(matches, key=lambda match: match[0])[1] if matches else None


def _have_equal_arguments(step: Json, call: Json) -> bool:
    """Compare the arguments that both sides name: an agent may add or drop some."""
    actual, requested = step.get("arguments", {}), call.get("arguments", {})
    if not (isinstance(actual, dict) and isinstance(requested, dict)):
        return False
    return all(is_json_equal(actual[name], requested[name]) for name in actual.keys() & requested.keys())
