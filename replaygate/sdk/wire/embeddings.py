"""OpenAI embeddings. Each input is a user message; the reply contains `embeddings`, one per input.

A vector is stored as received, as a list of numbers or base64, and is served in the requested encoding.
"""

from __future__ import annotations

import base64
import struct

from replaygate.sdk.wire import Json, canonical, replies

NAME = "embeddings"
render_error = replies.render_openai_error


@canonical.translate_parse_errors("embeddings request")
def parse_request(body: Json) -> tuple[Json, list[Json]]:
    inputs = body["input"]
    if isinstance(inputs, str) or (canonical.require_list(inputs, "input") and isinstance(inputs[0], int)):
        inputs = [inputs]
    contents = [item if isinstance(item, str) else {"type": "tokens", "tokens": item} for item in inputs]
    messages = [canonical.build_message("user", content) for content in contents]
    return canonical.extract_settings(body, "input", "encoding_format"), messages


@canonical.translate_parse_errors("embeddings reply")
def parse_reply(body: Json) -> Json:
    replies.raise_if_failed(body)
    rows = sorted(canonical.require_list(body["data"], "data"), key=lambda row: row.get("index") or 0)
    usage, extra_fields = body.get("usage"), canonical.extract_extra_fields(body, ("object", "data", "usage"))
    return {
        "reply": {"role": "assistant", "embeddings": [row["embedding"] for row in rows]},
        "finish_reason": "stop",
        "usage": replies.build_usage(usage.get("prompt_tokens"), 0, 0) if usage else None,
        "extra": {NAME: extra_fields} if extra_fields else None,
    }


def parse_stream(data: bytes) -> Json:
    raise ValueError("the embeddings API does not stream: expected a JSON reply")


def render_reply(call: Json, request: Json) -> tuple[str, bytes]:
    vectors = (call.get("reply") or {}).get("embeddings")
    if vectors is None:
        raise ValueError("the reply has no `embeddings`, so it cannot answer an embeddings request")
    convert = _to_base64 if request.get("encoding_format") == "base64" else _to_floats
    rows = [
        {"object": "embedding", "index": index, "embedding": convert(vector)}
        for index, vector in enumerate(vectors)
    ]
    tokens = replies.get_token_counts(call)[0]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    body = {"object": "list", "model": request.get("model", ""), "data": rows, "usage": usage}
    return replies.render_json(body | (call.get("extra") or {}).get(NAME, {}))


def _to_base64(vector: str | list[float]) -> str | list[float]:
    if isinstance(vector, str):
        return vector
    packed = struct.pack(f"<{len(vector)}f", *vector)
    # SDKs accept numbers whichever encoding they requested, and float32 would round the recorded values.
    return base64.b64encode(packed).decode() if _unpack_floats(packed) == vector else vector


def _to_floats(vector: str | list[float]) -> list[float]:
    return _unpack_floats(base64.b64decode(vector)) if isinstance(vector, str) else vector


def _unpack_floats(packed: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(packed) // 4}f", packed))
