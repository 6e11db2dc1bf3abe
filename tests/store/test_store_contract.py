"""The contract that the directory and bucket backends must both satisfy."""

import os
import secrets
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from replaygate.errors import CorruptObjectError, StoreError
from replaygate.store.keys import decode_last_segment, encode_key_segment, format_entry_key
from replaygate.store.store import Log, open_store

LOG = "logs/events/"


@pytest.fixture(params=["directory", pytest.param("bucket", marks=pytest.mark.service)])
def reopen_store(request, tmp_path):
    location = request.getfixturevalue("s3").location if request.param == "bucket" else "store"
    return lambda: open_store(location, tmp_path)


@pytest.fixture
def store(reopen_store):
    return reopen_store()


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("replaygate.store.bucket.PAGE_SIZE", 4)


@pytest.mark.parametrize("data", [b"", b"\x00\xff", bytes(range(256)) * 24_000], ids=len)
def test_a_key_from_creation_to_deletion(store, data):
    backend, key = store.backend, "records/a/b"
    assert (backend.get(key), backend.exists(key), backend.list_keys("")) == (None, False, [])
    assert backend.create(key, data)
    assert not backend.create(key, b"second")
    assert (backend.get(key), backend.exists(key), backend.list_keys("")) == (data, True, [key])
    backend.put(key, b"third")
    assert backend.get(key) == b"third"
    backend.delete(key)
    backend.delete(key)
    assert (backend.get(key), backend.list_keys("")) == (None, [])


def test_any_name_survives_as_a_key(store, small_pages):
    names = ["a b", "a+b", "a%2Fb", "a/b", "..", "é☃", "007", "a?x=1&y#", "<&>", "~"]
    store.backend.put_many({f"records/n/{encode_key_segment(name)}": name.encode() for name in names})
    store.backend.put("records/next/door", b"")
    keys = store.backend.list_keys("records/n/")
    assert sorted(map(decode_last_segment, keys)) == sorted(names)
    assert store.backend.get_many(keys) == [decode_last_segment(key).encode() for key in keys]


@pytest.mark.parametrize("key", ["", "../x", "/x", "records//x", "records/../../x", "records/.hidden"])
def test_a_key_cannot_leave_the_store(store, key):
    for action in (store.backend.get, store.backend.delete, lambda key: store.backend.create(key, b"")):
        with pytest.raises(StoreError, match="not a key"):
            action(key)


def test_objects_preserve_order_and_are_repaired_by_a_new_put(store):
    payloads = [b"%d" % (number % 30) for number in range(40)]
    identifiers = store.put_objects("blobs", iter(payloads))
    assert store.get_objects("blobs", iter(identifiers)) == payloads
    store.backend.put(f"objects/blobs/{identifiers[3]}", b"4")
    with pytest.raises(CorruptObjectError, match=f"{identifiers[3]} in the store is damaged"):
        store.get_objects("blobs", identifiers)
    assert store.get_object("blobs", store.put_object("blobs", b"3")) == b"3"
    with pytest.raises(CorruptObjectError, match="missing"):
        store.get_object("blobs", "0" * 32)


@pytest.mark.slow
def test_of_racing_creators_exactly_one_wins(reopen_store):
    barrier = Barrier(6, timeout=30)

    def create_keys(writer):
        backend = reopen_store().backend
        return [(barrier.wait(), backend.create(f"records/{n}", b"%d" % writer))[1] for n in range(8)]

    with ThreadPoolExecutor(6) as pool:
        rounds = list(zip(*pool.map(create_keys, range(6)), strict=True))
    for number, wins in enumerate(rounds):
        assert sum(wins) == 1
        assert reopen_store().backend.get(f"records/{number}") == b"%d" % wins.index(True)


@pytest.mark.slow
def test_racing_appends_lose_and_repeat_nothing(reopen_store):
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda value: Log(reopen_store(), "events", int).append(value), range(16)))
    log = Log(reopen_store(), "events", int)
    assert log.read_entries(numbers) == list(range(16))
    assert len(log) == 16


@pytest.mark.parametrize("numbers", [[1, 2, 4], [*range(1, 9), 40], [*range(1, 20), 999, 1000, 73_000]])
def test_a_gap_never_makes_an_old_entry_the_last(reopen_store, small_pages, numbers):
    store = reopen_store()
    log = Log(store, "events", int)
    assert (log.append(1), len(log)) == (1, 1)
    for number in numbers[1:]:
        reopen_store().create_record(format_entry_key(LOG, number), number)
    assert log.read_last() == Log(reopen_store(), "events", int).read_last() == numbers[-1]
    assert not log.append_after(numbers[-1] - 1, 0)
    assert log.append(0) == numbers[-1] + 1
    assert store.backend.list_keys(LOG) == [
        format_entry_key(LOG, number) for number in [*numbers, numbers[-1] + 1]
    ]


def test_reading_across_a_gap_or_a_stray_file_is_an_error(store):
    store.create_record(format_entry_key(LOG, 2), 2)
    with pytest.raises(CorruptObjectError, match="0000000001 in the store is missing"):
        Log(store, "events", int).read_all()
    store.backend.put(f"{LOG}notes", b"")
    with pytest.raises(CorruptObjectError, match="notes in the store is not a numbered"):
        Log(store, "events", int).read_last()


KEYS = st.sampled_from(["records/a", "records/b/c", "cache/a", "objects/k/1"]) | st.builds(
    format_entry_key, st.just(LOG), st.sampled_from([1, 2, 3, 4, 5, 999, 1000, 2500])
)
CALLS = (
    st.tuples(st.sampled_from(["create", "put"]), KEYS, st.binary(max_size=3))
    | st.tuples(st.sampled_from(["get", "exists", "delete"]), KEYS)
    | st.tuples(st.just("list_keys"), st.sampled_from(["", "records/", "records/b/", LOG]))
)


@pytest.mark.slow
@settings(
    derandomize=True,
    max_examples=12,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(CALLS, min_size=12, max_size=24))
def test_directory_and_bucket_agree(s3, tmp_path, small_pages, calls):
    name = secrets.token_hex(4)
    directory, bucket = (
        open_store(location, tmp_path).backend for location in (name, f"{s3.location}/{name}")
    )
    for method, *arguments in calls:
        assert getattr(directory, method)(*arguments) == getattr(bucket, method)(*arguments)
        assert directory.find_last_entry_number(LOG) == bucket.find_last_entry_number(LOG)


def test_a_directory_store_syncs_data_before_names_and_never_for_the_cache(tmp_path, monkeypatch):
    store = open_store("store", tmp_path)
    store.backend.put_many({"cache/a": b"", "objects/k/a": b"", "records/a": b""})
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(stat.S_ISDIR(os.fstat(file).st_mode)))
    store.replace_record("cache/b", 1)
    assert synced == []
    store.put_objects("k", [b"1", b"2", b"3"])
    store.create_record("records/b", 1)
    assert synced == [False, False, False, True, False, True]


def test_a_directory_store_does_not_import_minio(tmp_path):
    code = "from replaygate.store.store import *; import sys; open_store('s', Path()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "replaygate.store.directory" in modules and "minio" not in modules
