"""Test that the providers' SDKs parse rendered replies and send them back unchanged."""

import asyncio

import anthropic
import openai
import pydantic
import pytest

from replaygate.sdk.wire.server import Failure, ScriptedServer

USER_MESSAGE = {"role": "user", "content": "Refund both."}
CALLS = [
    {"id": "call_a", "name": "refund", "arguments": {"order": "Zoë\u2028", "cents": 4999}},
    {"id": "call_b", "name": "refund", "arguments": {}},
]
REPLIES = {
    "text": {"role": "assistant", "content": "Done.\n\ndata: [DONE] ✓"},
    "calls": {"role": "assistant", "tool_calls": CALLS},
    "both": {"role": "assistant", "content": "One moment.", "tool_calls": CALLS},
}
THINKING = {
    "chat": {"reasoning_content": "Two orders."},
    "responses": {
        "thinking": [
            {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": "Hm"}],
                "encrypted_content": "e",
            }
        ]
    },
    "anthropic": {
        "thinking": [
            {"type": "thinking", "thinking": "Two orders.", "signature": "sig"},
            {"type": "redacted_thinking", "data": "opaque"},
        ]
    },
}
USAGE = {"input_tokens": 100, "output_tokens": 7, "cached_tokens": 60}


class Refund(pydantic.BaseModel):
    cents: int


@pytest.fixture(scope="module")
def server():
    with ScriptedServer(None, gzip=True) as running:
        yield running


def set_reply(server, answer):
    server.answer = lambda settings, messages: answer
    server.requests.clear()


def create_client(api, server, asynchronous=False):
    if api == "anthropic":
        client_class = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return client_class(base_url=server.url, api_key="dummy", max_retries=0)
    client_class = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    return client_class(base_url=server.url + "/v1", api_key="dummy", max_retries=0)


@pytest.fixture(scope="module")
def clients(server):
    return {api: create_client(api, server) for api in THINKING}


def prepare_request(api, client, history):
    if api == "chat":
        return client.chat.completions, {"model": "m", "messages": history}
    if api == "responses":
        return client.responses, {"model": "m", "input": history}
    return client.messages, {"model": "m", "messages": history, "max_tokens": 9}


def get_final_result(api, stream):
    name = {"chat": "completion", "responses": "response", "anthropic": "message"}[api]
    return getattr(stream, f"get_final_{name}")()


def to_history_items(api, result):
    if api == "chat":
        return [result.choices[0].message]
    return result.output if api == "responses" else [{"role": result.role, "content": result.content}]


def dump_item(item):
    if isinstance(item, dict):
        return {**item, "content": [dump_item(block) for block in item["content"]]}
    return item.model_dump(warnings=False)


@pytest.mark.parametrize("api", THINKING)
@pytest.mark.parametrize("method", ["create", "stream"])
@pytest.mark.parametrize("kind", [*REPLIES, "thinking"])
def test_a_reply_appended_to_the_history_parses_back_unchanged(server, clients, api, method, kind):
    reply = REPLIES.get(kind) or REPLIES["both"] | THINKING[api]
    set_reply(server, reply)
    resource, request = prepare_request(api, clients[api], [USER_MESSAGE])
    if method == "create":
        result = resource.create(**request)
        type(result).model_validate(result.to_dict())
    else:
        with resource.stream(**request) as stream:
            result = get_final_result(api, stream)
    items = to_history_items(api, result)
    for echo in (items, [dump_item(item) for item in items]):
        resource.create(**prepare_request(api, clients[api], [USER_MESSAGE, *echo])[1])
        assert server.requests[-1].messages == [USER_MESSAGE, reply]


@pytest.mark.parametrize("api", THINKING)
def test_async_calls_and_streams(server, api):
    set_reply(server, REPLIES["both"])

    async def run_conversation():
        async with create_client(api, server, asynchronous=True) as client:
            resource, request = prepare_request(api, client, [USER_MESSAGE])
            async with resource.stream(**request) as stream:
                items = to_history_items(api, await get_final_result(api, stream))
            await resource.create(**prepare_request(api, client, [USER_MESSAGE, *items])[1])

    asyncio.run(run_conversation())
    assert server.requests[1].messages == [USER_MESSAGE, REPLIES["both"]]
    assert server.requests[0].settings == server.requests[1].settings


@pytest.mark.parametrize("api", THINKING)
def test_structured_output_is_parsed_and_adds_no_fields_to_the_history(server, clients, api):
    reply = {"role": "assistant", "content": '{"cents": 5}'}
    set_reply(server, reply)
    resource, request = prepare_request(api, clients[api], [USER_MESSAGE])
    option = {"chat": "response_format", "responses": "text_format", "anthropic": "output_format"}[api]
    result = resource.parse(**request, **{option: Refund})
    items = to_history_items(api, result)
    parsed = (
        items[0].parsed
        if api == "chat"
        else result.output_parsed
        if api == "responses"
        else result.parsed_output
    )
    assert parsed == Refund(cents=5)
    assert "cents" in str(server.requests[0].settings)
    resource.create(**prepare_request(api, clients[api], [USER_MESSAGE, *map(dump_item, items)])[1])
    assert server.requests[1].messages == [USER_MESSAGE, reply]


def test_usage_and_finish_reason_use_the_providers_format(server, clients):
    set_reply(server, {"reply": REPLIES["text"], "usage": USAGE, "finish_reason": "length"})
    chat, responses, claude = (
        resource.create(**request)
        for resource, request in (prepare_request(a, c, [USER_MESSAGE]) for a, c in clients.items())
    )
    assert (chat.usage.total_tokens, chat.choices[0].finish_reason) == (107, "length")
    assert (responses.usage.input_tokens, responses.incomplete_details.reason) == (100, "max_output_tokens")
    assert (claude.usage.input_tokens, claude.usage.cache_read_input_tokens) == (40, 60)
    assert claude.stop_reason == "max_tokens"


@pytest.mark.parametrize("vector", [[0.5, -2.0], [0.1, 0.2]])
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_embeddings_arrive_exactly(server, clients, vector, options):
    set_reply(server, {"embeddings": [vector, vector[::-1]]})
    result = clients["chat"].embeddings.create(model="e", input=["a", "b"], **options)
    assert [row.embedding for row in result.data] == [vector, vector[::-1]]
    assert server.requests[0].settings == {"model": "e"}


def test_azure_paths(server):
    set_reply(server, "Hello")
    client = openai.AzureOpenAI(azure_endpoint=server.url, api_key="dummy", api_version="2024-10-21")
    assert (
        client.chat.completions.create(model="d", messages=[USER_MESSAGE]).choices[0].message.content
        == "Hello"
    )


@pytest.mark.parametrize("api", THINKING)
def test_a_failure_is_the_sdks_own_error(server, clients, api):
    set_reply(server, Failure(429, "slow down", {"retry-after": "3"}))
    resource, request = prepare_request(api, clients[api], [USER_MESSAGE])
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="slow down") as raised:
        resource.create(**request)
    assert raised.value.response.headers["retry-after"] == "3"


def test_a_broken_script_shows_its_error(server, clients):
    server.answer = lambda settings, messages: messages[5]
    with pytest.raises(openai.BadRequestError, match="IndexError"):
        clients["chat"].chat.completions.create(model="m", messages=[USER_MESSAGE])
