"""A store backend for any S3 server that supports `If-None-Match: *`."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import islice

from minio.error import S3Error
from minio.helpers import md5sum_hash
from urllib3 import BaseHTTPResponse

from replaygate.errors import StoreError
from replaygate.store.backend import Stat
from replaygate.store.concurrency import map_concurrently
from replaygate.store.connection import Connection, parse_response_error
from replaygate.store.keys import (
    NAMESPACE_PREFIXES,
    format_entry_key,
    is_key,
    parse_entry_number,
    validate_key,
)

LOCATION_PATTERN = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9._-]{1,61}[a-z0-9])(?:/(.*?))?/*")
PAGE_SIZE = 1000
PROBE_KEY = ".create-only-probe"
WRITER_ID_HEADER = "x-amz-meta-writer"


class BucketBackend:
    def __init__(self, location: str) -> None:
        parts = LOCATION_PATTERN.fullmatch(location)
        if not parts or {".", ".."} & set(location.split("/")) or "//" in f"/{parts[2] or ''}":
            # The message omits `location`, since a malformed one may contain a password.
            raise StoreError(
                "a bucket store is written s3://BUCKET/PREFIX, with a lower-case bucket name and a plain "
                "prefix; the server and credentials go in the AWS_* variables"
            )
        self._bucket = parts[1]
        self._root = f"{parts[2]}/" if parts[2] else ""
        self.location = f"s3://{self._bucket}/{self._root}".removesuffix("/")
        self._connection = Connection(self.location)
        self._supports_create_only = False
        self._last_entry_numbers: dict[str, int] = {}

    def get(self, key: str) -> bytes | None:
        response = self._download_object(validate_key(key))
        return None if response is None else response.data

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return map_concurrently(self.get, keys)

    def exists(self, key: str) -> bool:
        # One byte rather than HEAD, whose 404 cannot tell a missing key from a missing bucket.
        return self._download_object(validate_key(key), length=1) is not None

    def create(self, key: str, data: bytes) -> bool:
        validate_key(key)
        self._require_create_only()
        return self._upload_object(key, data, create_only=True)

    def put(self, key: str, data: bytes) -> None:
        self._upload_object(validate_key(key), data, create_only=False)

    def put_many(self, items: Mapping[str, bytes]) -> None:
        map_concurrently(lambda key: self.put(key, items[key]), list(items))

    def list_keys(self, prefix: str) -> list[str]:
        if not prefix:
            return sorted(key for namespace in NAMESPACE_PREFIXES for key in self.list_keys(namespace))
        keys: list[str] = []
        while page := self._list_page(prefix, after=keys[-1] if keys else None):
            keys += page
            if len(page) < PAGE_SIZE:
                break
        return sorted(keys)

    def stat_keys(self) -> dict[str, Stat]:
        def send_request() -> dict[str, Stat]:
            return {
                key: Stat(item.size or 0, item.last_modified.timestamp())
                for namespace in NAMESPACE_PREFIXES
                for item in self._connection.client.list_objects(self._bucket, self._root + namespace, True)
                if is_key(key := (item.object_name or "").removeprefix(self._root)) and item.last_modified
            }

        return self._connection.call_with_retries("list the keys", send_request)

    def find_last_entry_number(self, prefix: str) -> int:
        # Only a listing that reaches the end determines the result. The cached number and the search only
        # choose its start.
        start = self._last_entry_numbers.pop(prefix, 0)
        while (
            len(page := self._list_page(prefix, format_entry_key(prefix, start - 1) if start else None))
            == PAGE_SIZE
        ):
            start = self._search_last_entry(prefix, parse_entry_number(prefix, page[-1]))
        if not page:
            return self.find_last_entry_number(prefix) if start else 0
        last = self._last_entry_numbers[prefix] = parse_entry_number(prefix, page[-1])
        return last

    def delete(self, key: str) -> None:
        name = self._root + validate_key(key)
        client = self._connection.client
        self._connection.call_with_retries(f"delete {key}", lambda: client.remove_object(self._bucket, name))

    def _search_last_entry(self, prefix: str, number: int) -> int:
        """Search from the existing entry `number` to an entry that is last in the log or precedes a gap."""
        step = PAGE_SIZE
        while self.exists(format_entry_key(prefix, number + step)):
            number += step
            step *= 2
        while step := step // 2:
            if self.exists(format_entry_key(prefix, number + step)):
                number += step
        return number

    def _list_page(self, prefix: str, after: str | None) -> list[str]:
        """Return up to `PAGE_SIZE` sorted keys that follow `after`. Only the last page has fewer."""
        object_prefix = f"{self._root}{validate_key(prefix.removesuffix('/'))}/"

        def send_request() -> list[str]:
            objects = self._connection.client.list_objects(
                self._bucket, prefix=object_prefix, recursive=True, start_after=after and self._root + after
            )
            keys = ((item.object_name or "").removeprefix(self._root) for item in objects)
            return list(islice(filter(is_key, keys), PAGE_SIZE))

        return self._connection.call_with_retries(f"list {prefix}", send_request)

    def _download_object(self, key: str, length: int = 0) -> BaseHTTPResponse | None:
        def send_request() -> BaseHTTPResponse | None:
            try:
                response = self._connection.client.get_object(self._bucket, self._root + key, length=length)
            except S3Error as error:
                if error.code == "NoSuchKey":
                    return None
                if error.code == "InvalidRange":  # the object is empty
                    return error.response
                raise
            response.read(cache_content=True)
            response.release_conn()
            return response

        return self._connection.call_with_retries(f"read {key}", send_request)

    def _upload_object(self, key: str, data: bytes, *, create_only: bool) -> bool:
        """Upload `data`, and return False if `create_only` is set and `key` exists.

        This uses a presigned PUT, because the minio client has no public conditional PUT.
        """
        writer_id = os.urandom(16).hex()
        headers = {"Content-MD5": md5sum_hash(data) or ""} | ({"If-None-Match": "*"} if create_only else {})
        attempt_count = 0

        def send_request() -> bool:
            nonlocal attempt_count
            attempt_count += 1
            url = self._connection.client.get_presigned_url(
                "PUT",
                self._bucket,
                self._root + key,
                timedelta(hours=1),
                extra_query_params={WRITER_ID_HEADER: writer_id},
            )
            response = self._connection.http.request("PUT", url, body=data, headers=headers)
            if response.status != 200 and not (create_only and response.status == 412):
                raise parse_response_error(response)
            return response.status == 200

        if self._connection.call_with_retries(f"write {key}", send_request):
            return True
        # If a response was lost, an earlier attempt of this call may have created the key.
        return attempt_count > 1 and self._was_written_by(writer_id, key, data)

    def _was_written_by(self, writer_id: str, key: str, data: bytes) -> bool:
        stored = self._download_object(key)
        # The writer id distinguishes this call from a concurrent writer of equal bytes. If the server drops
        # the header, only the bytes are compared.
        return (
            stored is not None
            and stored.data == data
            and stored.headers.get(WRITER_ID_HEADER, writer_id) == writer_id
        )

    def _require_create_only(self) -> None:
        if self._supports_create_only:
            return
        if all(self._upload_object(PROBE_KEY, b"", create_only=True) for _ in range(2)):
            raise StoreError(
                f"the server of the store {self.location} overwrote a key despite If-None-Match, so racing "
                "writers would lose entries; upgrade it, or use a server with conditional writes"
            )
        self._supports_create_only = True
