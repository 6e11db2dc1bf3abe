import json
import subprocess
import sys
from itertools import count

import pytest

from replaygate.errors import CorruptObjectError, StoreError
from replaygate.store.copy import copy_store
from replaygate.store.directory import DirectoryBackend
from replaygate.store.store import Log, Store, open_store


@pytest.fixture
def source(tmp_path):
    store = open_store("source", tmp_path)
    files = store.put_objects("files", [b"prompt", b"code"])
    build = store.put_object("builds", json.dumps(files).encode())
    store.create_record("records/latest", build)
    store.append_journal_entry("built", build=build)
    store.append_journal_entry("promoted", build=build)
    store.replace_record("cache/trial", "paid for")
    return store


@pytest.fixture
def target(tmp_path):
    return open_store("target", tmp_path)


def read_contents(store):
    return {key: store.backend.get(key) for key in store.backend.list_keys("")}


def run_copy(directory, *arguments):
    command = [sys.executable, "-m", "replaygate", "store", "copy", *arguments, "--json"]
    completed_process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return completed_process.returncode, json.loads(completed_process.stdout)


@pytest.mark.slow
def test_a_store_goes_to_a_bucket_and_back(source, target, s3, tmp_path):
    status, result = run_copy(tmp_path, "source", s3.location)
    assert (status, result["objects"]) == (0, {"copied": 3, "present": 0})
    source.append_journal_entry("later")
    assert run_copy(tmp_path, "source", s3.location)[1]["logs"] == {"copied": 1, "present": 2}
    assert run_copy(tmp_path, s3.location, "target")[0] == 0
    assert read_contents(target) == read_contents(source)


@pytest.mark.parametrize(("origin", "message"), [("typo", "there is no store"), ("./target", "are both")])
def test_an_invalid_source_is_rejected(tmp_path, origin, message):
    status, result = run_copy(tmp_path, origin, "target")
    assert status == 2 and message in result["error"]


class FailingBackend(DirectoryBackend):
    def __init__(self, root, write_limit):
        super().__init__(root)
        self.remaining_writes = write_limit

    def count_write(self):
        self.remaining_writes -= 1
        if self.remaining_writes < 0:
            raise StoreError("down")

    def create(self, key, data):
        self.count_write()
        return super().create(key, data)

    def put_many(self, items):
        for key, data in items.items():
            self.count_write()
            super().put_many({key: data})


def test_a_copy_interrupted_at_any_write_is_consistent_and_resumes(source, tmp_path):
    for write_limit in count():
        interrupted = open_store(f"stopped-{write_limit}", tmp_path)
        try:
            copy_store(source, Store(FailingBackend(interrupted.backend.root, write_limit)))
            break
        except StoreError:
            builds = {entry.details["build"] for entry in interrupted.journal.read_all()}
        builds |= {key.rpartition("/")[2] for key in interrupted.backend.list_keys("objects/builds/")}
        for build in filter(None, {*builds, interrupted.read_record("records/latest", str)}):
            files = json.loads(interrupted.get_object("builds", build))
            assert interrupted.get_objects("files", files) == [b"prompt", b"code"]
        counts = copy_store(source, interrupted)
        assert sum(namespace_counts.present for namespace_counts in counts.values()) == write_limit
        assert read_contents(interrupted) == read_contents(source)
    assert write_limit == len(read_contents(source))


@pytest.mark.parametrize("log", ["journal", "another"])
def test_diverged_logs_are_not_merged(source, target, log):
    copy_store(source, target)
    source.append_journal_entry("here", build=source.put_object("files", b"new"))
    Log(target, log, str).append("there")
    before = read_contents(target)
    with pytest.raises(StoreError, match=f"diverged.*logs/{log}/"):
        copy_store(source, target, replace_records=True)
    assert read_contents(target) == before


def test_a_target_that_is_ahead_is_rejected(source, target):
    copy_store(source, target)
    target.append_journal_entry("later")
    with pytest.raises(StoreError, match="ahead"):
        copy_store(source, target)


def test_a_differing_record_is_replaced_only_on_request(source, target):
    target.create_record("records/latest", "mine")
    with pytest.raises(StoreError, match=r"records/latest.*--replace-records"):
        copy_store(source, target)
    assert list(read_contents(target)) == ["records/latest"]
    copy_store(source, target, replace_records=True)
    assert read_contents(target) == read_contents(source)


@pytest.mark.parametrize("prefix", ["objects/files/", "records/", "logs/"])
def test_corruption_in_the_source_is_not_copied(source, target, prefix):
    key = source.backend.list_keys(prefix)[0]
    source.backend.put(key, source.backend.get(key) + b" ")
    with pytest.raises(CorruptObjectError, match=key):
        copy_store(source, target)
    assert read_contents(target) == {}


def test_a_log_with_a_gap_is_not_copied(source, target):
    source.backend.delete("logs/journal/0000000001")
    with pytest.raises(CorruptObjectError, match="0000000001"):
        copy_store(source, target)


def test_a_bad_write_is_detected_and_the_next_copy_repairs_it(source, target):
    class TruncatingBackend(DirectoryBackend):
        def put_many(self, items):
            super().put_many({key: data[:-1] for key, data in items.items()})

    with pytest.raises(CorruptObjectError, match="not what was written"):
        copy_store(source, Store(TruncatingBackend(target.backend.root)))
    copy_store(source, target)
    assert read_contents(target) == read_contents(source)
