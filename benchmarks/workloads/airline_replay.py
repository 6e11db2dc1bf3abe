"""The airline agent's loop on the openai SDK, with the model behind a bare transport or vcrpy.

Usage: airline_replay.py bare|record|vcr SHARED CASSETTES. Prints the seconds in the loop and the calls made.
"""

import json
import sys
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
from openai import OpenAI

mode, shared, cassettes = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
schemas = json.loads((shared / "airline-agent/tools.json").read_text())
records = map(json.loads, (shared / "data/airline/gpt-4o.jsonl").read_text().splitlines())
conversations = [record["messages"] for record in records if record["metadata"]["reward"] == 1]
replies = iter(
    [
        json.dumps(
            {"id": "0", "object": "chat.completion", "created": 0, "model": "gpt-4o", "choices": [choice]}
        ).encode()
        for messages in conversations
        for message in messages
        if message["role"] == "assistant"
        for choice in [{"index": 0, "finish_reason": "stop", "message": message}]
    ]
)
JSON = {"content-type": "application/json"}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header(*next(iter(JSON.items())))
        self.end_headers()
        self.wfile.write(next(replies))

    def log_message(self, *arguments):
        pass


def open_cassette(number):
    if mode == "bare":
        return nullcontext()
    import vcr

    path, record_mode = str(cassettes / f"{number}.json"), "all" if mode == "record" else "none"
    return vcr.use_cassette(
        path, serializer="json", record_mode=record_mode, match_on=["method", "path", "body"]
    )


port, transport = 9, None
if mode == "bare":
    transport = httpx2.MockTransport(
        lambda request: httpx2.Response(200, headers=JSON, content=next(replies))
    )
elif mode == "record":
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    port = server.server_port
client = OpenAI(
    base_url=f"http://127.0.0.1:{port}/v1", api_key="dummy", http_client=httpx2.Client(transport=transport)
)

calls, started = 0, time.perf_counter()
for number, messages in enumerate(conversations):
    history = []
    with open_cassette(number):
        for message in messages:
            if message["role"] != "assistant":
                history.append(message)
                continue
            response = client.chat.completions.create(
                model="gpt-4o", messages=history, tools=schemas, temperature=0
            )
            history.append(response.choices[0].message.model_dump(exclude_none=True))
            calls += 1
print(time.perf_counter() - started, calls)
