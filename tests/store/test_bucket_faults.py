"""Tests against a real MinIO server behind a loopback proxy that injects faults into selected requests."""

import os
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Thread

import pytest
import urllib3
from support.services import find_free_port

from replaygate.errors import StoreError
from replaygate.store.keys import format_entry_key
from replaygate.store.store import Log, open_store


class FaultProxyHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        (self.server.faults.pop(0) if self.server.faults else FaultProxyHandler.relay_response)(self)

    do_GET = do_PUT = do_DELETE = handle_request

    def forward_request(self):
        url = self.server.upstream + self.path
        return urllib3.request(self.command, url, body=self.body, headers=dict(self.headers), retries=False)

    def relay_response(self, max_bytes=None):
        response = self.forward_request()
        self.write_response(response.status, response.headers, response.data[:max_bytes])

    def write_response(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def make_error_fault(status, code):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    return lambda request: request.write_response(status, {"Content-Type": "application/xml"}, body)


def send_bad_gateway(request):
    request.write_response(502, {"Content-Type": "text/html"}, b"<p>Bad gateway")


def close_connection(request):
    request.close_connection = True


def corrupt_body(request):
    request.body = request.body[::-1]
    request.relay_response()


def ignore_condition(request):
    del request.headers["If-None-Match"]
    request.relay_response()


@pytest.fixture
def proxy(s3, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultProxyHandler) as server:
        server.upstream, server.faults, server.requests = s3.env["AWS_ENDPOINT_URL"], [], []
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def store(s3, proxy):
    store = open_store(s3.location, Path())
    store.create_record("records/first", 1)
    return store


@pytest.fixture
def zero_retry_timeout(monkeypatch):
    monkeypatch.setattr("replaygate.store.connection.INITIAL_RETRY_TIMEOUT_S", 0)
    monkeypatch.setattr("replaygate.store.connection.RETRY_TIMEOUT_S", 0)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [make_error_fault(503, "SlowDown"), send_bad_gateway, close_connection])
def test_every_request_is_retried_after_a_transient_fault(store, proxy, fault):
    for method, arguments, expected in [
        ("create", ("records/a", b"1"), True),
        ("get", ("records/a",), b"1"),
        ("delete", ("records/a",), None),
        ("list_keys", ("records/",), ["records/first"]),
    ]:
        proxy.faults = [fault]
        assert getattr(store.backend, method)(*arguments) == expected
        assert not proxy.faults


def test_bytes_corrupted_in_transit_are_sent_again(store, proxy):
    proxy.faults = [
        corrupt_body,
        FaultProxyHandler.relay_response,
        lambda request: request.relay_response(max_bytes=2),
    ]
    store.backend.put("records/a", b"whole")
    assert store.backend.get("records/a") == b"whole"
    assert not proxy.faults


def test_an_append_whose_response_was_lost_is_applied_once(store, proxy):
    proxy.faults = [FaultProxyHandler.relay_response, FaultProxyHandler.forward_request]
    log = Log(store, "events", str)
    assert log.append("promoted") == 1
    assert (log.read_all(), proxy.faults) == (["promoted"], [])


@pytest.mark.parametrize("fault", [close_connection, make_error_fault(409, "ConditionalRequestConflict")])
def test_a_retry_does_not_claim_another_writers_equal_write(store, proxy, fault):
    proxy.faults = [fault]
    assert store.create_record("records/free", 1)
    proxy.faults = [fault]
    assert not store.create_record("records/first", 1)


def test_a_server_that_ignores_the_condition_is_rejected_before_it_overwrites(s3, store, proxy):
    proxy.faults = [ignore_condition] * 3
    with pytest.raises(StoreError, match="despite If-None-Match"):
        open_store(s3.location, Path()).create_record("records/first", 2)
    assert store.read_record("records/first", int) == 1


def test_an_outage_is_an_error_and_loses_nothing(store, proxy, zero_retry_timeout):
    log = Log(store, "events", int)
    log.append(1)
    proxy.faults = [close_connection] * 100
    for action in (
        log.read_last,
        lambda: log.append_after(1, 2),
        lambda: store.backend.exists("records/first"),
    ):
        with pytest.raises(StoreError, match="broke the connection"):
            action()
    proxy.faults = []
    log.append(3)
    assert log.read_all() == [1, 3]


def test_requests_for_many_objects_are_concurrent(store, proxy):
    barrier = Barrier(4, timeout=10)
    proxy.faults = [lambda request: (barrier.wait(), request.relay_response())] * 12
    payloads = [b"a", b"b", b"c", b"d"]
    assert store.get_objects("blobs", store.put_objects("blobs", payloads)) == payloads
    assert not barrier.broken and not proxy.faults


@pytest.mark.slow
def test_the_end_of_a_long_log_is_found_without_listing_it(s3, proxy, monkeypatch):
    writer = open_store(s3.location, Path())
    writer.backend.put_many({format_entry_key("logs/events/", number): b"" for number in range(1, 101)})
    monkeypatch.setattr("replaygate.store.bucket.PAGE_SIZE", 4)
    log = Log(open_store(s3.location, Path()), "events", int)
    assert log.append(1) == 101
    assert sum("list-type" in path for path in proxy.requests) == 2
    proxy.requests.clear()
    assert log.append(2) == 102
    assert len(proxy.requests) == 5  # a listing and the entry, and three for the end marker


@pytest.mark.slow
def test_a_listing_goes_past_the_servers_page(s3):
    backend = open_store(s3.location, Path()).backend
    keys = [f"cache/{number:04}" for number in range(1003)]
    backend.put_many(dict.fromkeys(keys, b""))
    assert backend.list_keys("cache/") == keys


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_ACCESS_KEY_ID", "", "set AWS_ACCESS_KEY_ID"),
        ("AWS_ACCESS_KEY_ID", "dummy-key", "check AWS_ACCESS_KEY_ID"),
        ("AWS_SECRET_ACCESS_KEY", "dummy-secret", "check AWS_SECRET_ACCESS_KEY"),
        ("AWS_SESSION_TOKEN", "dummy-token", "check AWS_SESSION_TOKEN"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{port}", "cannot be reached"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:{port}", "cannot be reached"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}", "HOST"),
        ("AWS_ENDPOINT_URL", "http://me:dummy@127.0.0.1:{port}", "no path or password"),
    ],
)
def test_an_invalid_setting_is_named_without_its_value(
    s3, monkeypatch, zero_retry_timeout, name, value, message
):
    monkeypatch.setenv(name, value.format(port=find_free_port()))
    for method, arguments in [("exists", ()), ("create", (b"",))]:
        with pytest.raises(StoreError, match=message) as raised:
            getattr(open_store(s3.location, Path()).backend, method)("records/a", *arguments)
        traceback_text = "".join(traceback.format_exception(raised.value))
        secret_values = ["127.0.0.1", *(os.environ[name] for name in os.environ if name.startswith("AWS_"))]
        assert not [text for text in secret_values if text and text in traceback_text]


def test_a_missing_bucket_is_not_an_empty_store(s3):
    backend = open_store("s3://no-such-bucket/prefix", Path()).backend
    for action in (backend.get, backend.exists, backend.list_keys, backend.find_last_entry_number):
        with pytest.raises(StoreError, match="the bucket does not exist"):
            action("logs/a")


@pytest.mark.parametrize("location", ["s3://", "s3:/abc", "s3://me:dummy@abc/x", "s3://abc/../x", "gs://abc"])
def test_an_invalid_location_does_not_become_a_directory(s3, tmp_path, location):
    with pytest.raises(StoreError, match="s3://BUCKET/PREFIX") as raised:
        open_store(location, tmp_path)
    assert "dummy" not in str(raised.value)
