import os
import shutil
import time
from contextlib import contextmanager

import pytest

from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.builds.environments import read_current_build_id
from replaygate.inputs.builds.registry import load_build, register_build, save_files
from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.store.keys import get_retired_key

IMMEDIATE_GC_OPTIONS = ("--older-than", 0, "--grace", 0)


def open_project_store(project):
    return Project.open(project.root).store


def get_staging_build(project):
    return read_current_build_id(open_project_store(project), "staging")


def select_key_per_prefix(project):
    return list(
        {
            "/".join(key.split("/")[:2]): key for key in open_project_store(project).backend.list_keys("")
        }.values()
    )


@contextmanager
def mutate_key(project, key, change):
    path = project.root / "store" / key
    data = path.read_bytes()
    path.unlink() if change is None else path.write_bytes(change(data))
    yield
    path.write_bytes(data)


def mutate_last_bit(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def run_fsck(project):
    result = project.run_cli("fsck", "--json")
    assert result.code == bool(result.json["problems"])
    return {problem["key"]: problem["fault"] for problem in result.json["problems"]}


def shift_mtimes_back(project, days):
    for path in (project.root / "store").rglob("*"):
        os.utime(path, (mtime := min(path.stat().st_mtime, time.time()) - days * 86400, mtime))


@pytest.mark.slow
@pytest.mark.parametrize("change", [mutate_last_bit, lambda data: b""], ids=["flipped", "emptied"])
def test_corruption_of_every_kind_is_reported(populated_project, change):
    for key in select_key_per_prefix(populated_project):
        with mutate_key(populated_project, key, change):
            assert run_fsck(populated_project) == {key: "damaged"}


@pytest.mark.slow
def test_the_loss_of_any_object_build_or_log_entry_is_reported(populated_project):
    assert run_fsck(populated_project) == {}
    for key in open_project_store(populated_project).backend.list_keys(""):
        if key.startswith(("objects/", "logs/", f"records/builds/{get_staging_build(populated_project)}")):
            with mutate_key(populated_project, key, None):
                assert run_fsck(populated_project) == {key: "missing"}


@pytest.mark.parametrize("log", ["environments", "runs"])
def test_the_journal_reveals_a_log_that_was_lost_with_its_end_key(populated_project, log):
    for area in ("logs", "ends"):
        shutil.rmtree(populated_project.root / "store" / area / log)
    assert {key.split("/")[1] for key in run_fsck(populated_project)} == {log}


@pytest.mark.slow
def test_no_corruption_lets_a_dropped_guard_pass(populated_project):
    populated_project.write_files({"cases/no-blind-refund.yaml": None})
    gate = ("run", "--env", "staging")
    assert populated_project.run_cli(*gate).code == 1
    keys = open_project_store(populated_project).backend.list_keys("")
    build = get_staging_build(populated_project)
    packs = [
        f"objects/packs/{pack}" for pack in load_build(open_project_store(populated_project), build).packs
    ]
    read_prefixes = (
        "logs/environments/staging",
        "ends/environments/staging",
        "cache/",
        f"objects/builds/{build}",
    )
    for key in [*packs, *{key[:20]: key for key in keys if key.startswith(read_prefixes)}.values()]:
        for change in (mutate_last_bit, None):
            with mutate_key(populated_project, key, change):
                result = populated_project.run_cli(*gate)
                assert result.code == 1 or (result.code == 2 and key in result.err), (key, result)


@pytest.mark.slow
def test_a_lost_verdict_does_not_uncover_an_earlier_pass(project, tmp_path):
    case = {"id": "a", "input": str(tmp_path / "answer"), "expect": {"output": {"contains": ["yes"]}}}
    project.write_agent("def reply(path): return open(path).read()", case, store="store").write_files(
        {"../answer": "yes"}
    )
    assert project.run_gate().verdict == "WARN"
    project.write_files({"../answer": "no"}).run_ok("gc", *IMMEDIATE_GC_OPTIONS)
    assert project.run_gate().verdict == "BLOCK"
    with mutate_key(project, key := f"logs/runs/{project.create_build()}/0000000002", None):
        assert f"{key} in the store is missing" in project.run_expecting_error("approve", ".", "--by", "Dana")
        assert key in project.run_expecting_error("store", "copy", "store", tmp_path / "copy")


def test_a_directory_with_no_project_is_not_reported_clean(project):
    assert "replaygate init" in project.run_expecting_error("fsck")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["folder", "s3"])
def test_gc_deletes_only_garbage(populated_project, backend, request):
    if backend == "s3":
        populated_project.run_ok("store", "copy", "store", location := request.getfixturevalue("s3").location)
        populated_project.edit_file("replaygate.yaml", "store: store", f"store: {location}")
        shutil.rmtree(populated_project.root / "store")
    store = open_project_store(populated_project)
    retained = {key for key in store.backend.list_keys("") if not key.startswith("cache/trials/")}
    save_files(store, Build({"never-registered": File(b"")}))
    store.replace_record(
        "cache/assets/a-run/replays", {"table": store.put_object("tables", b"of an old run")}
    )
    store.replace_record("records/novel/a", {"uses": store.put_object("tables", b"of an unknown record")})
    store.replace_record("cache/opinions/a", {})
    novel = store.put_object("novel", b"unknown")
    all_keys = store.backend.list_keys("")

    assert populated_project.run_ok("gc", "--json").json["deleted"] == []
    planned = populated_project.run_ok("gc", *IMMEDIATE_GC_OPTIONS, "--dry-run", "--json").json
    assert store.backend.list_keys("") == all_keys
    assert populated_project.run_ok("gc", *IMMEDIATE_GC_OPTIONS, "--json").json == planned | {
        "dry_run": False
    }
    deleted = set(all_keys) - set(store.backend.list_keys(""))
    assert deleted == set(planned["deleted"]) and not deleted & retained
    kinds = sorted(key.split("/")[1] for key in deleted if not key.startswith("cache/trials/"))
    assert kinds == ["assets", "builds", "packs", "tables"] and len(deleted) > len(kinds)
    assert store.get_object("novel", novel) and run_fsck(populated_project) == {}

    deleted_with_paid = populated_project.run_ok("gc", *IMMEDIATE_GC_OPTIONS, "--paid", "--json").json[
        "deleted"
    ]
    assert {key.split("/")[1] for key in deleted_with_paid} >= {"live", "opinions"}
    assert run_fsck(populated_project) == {}
    assert populated_project.run_cli("run", "--env", "staging").code == 0


def test_a_gate_may_reuse_an_old_object_while_gc_runs(populated_project):
    store, build, other = (
        open_project_store(populated_project),
        Build({"a": File(b"1")}),
        Build({"a": File(b"2")}),
    )
    save_files(store, build), save_files(store, other)
    shift_mtimes_back(populated_project, 2)
    save_files(store, build)  # The gate finds its objects there, and writes nothing.
    assert len(populated_project.run_ok("gc", "--json").json["retired"]) == 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("replaygate.inputs.builds.registry.save_files", lambda store, build: build.id)
        register_build(store, build, ".")
    assert run_fsck(populated_project) == {} and load_build(store, build.id).files == build.files
    shift_mtimes_back(populated_project, 2)
    result = populated_project.run_ok("gc", "--json").json
    assert f"objects/builds/{build.id}" in result["restored"]
    assert get_retired_key(f"objects/builds/{other.id}") in result["deleted"]
    assert store.backend.list_keys("objects/retired/") == [] and run_fsck(populated_project) == {}


def test_gc_deletes_old_staged_files_and_corrupt_cache(populated_project):
    populated_project.write_files({"store/objects/packs/.old.staged": "x"})
    shift_mtimes_back(populated_project, 2)
    cached = open_project_store(populated_project).backend.list_keys("cache/")[0]
    populated_project.write_files({"store/objects/packs/.new.staged": "x", f"store/{cached}": "x"})
    result = populated_project.run_ok("gc", "--json").json
    assert (result["staged"], result["deleted"]) == (["objects/packs/.old.staged"], [cached])
    assert [path.name for path in populated_project.root.rglob("*.staged")] == [".new.staged"]


def test_gc_removes_nothing_from_a_corrupt_store(populated_project):
    before = open_project_store(populated_project).backend.list_keys("")
    with mutate_key(populated_project, "logs/traces/0000000002", None):
        assert "nothing was removed" in populated_project.run_expecting_error("gc", *IMMEDIATE_GC_OPTIONS)
    assert open_project_store(populated_project).backend.list_keys("") == before


def test_what_was_removed_on_purpose_is_not_missing(populated_project):
    project = Project.open(populated_project.root)
    TraceRepository(project.store, project.redactor).remove_traces(["where-is-my-order"])
    (artifact,) = project.store.backend.list_keys("objects/cases/")
    populated_project.run_ok(
        "case", "delete-artifact", artifact.rpartition("/")[2], "--reason", "personal data"
    )
    assert run_fsck(populated_project) == {}


def test_the_journal_is_read_from_its_end(populated_project):
    promotions = populated_project.run_ok("journal", "--event", "promote", "--last", 2, "--json").json[
        "entries"
    ]
    assert [entry["details"]["environment"] for entry in promotions] == ["staging", "production"]
    lines = populated_project.run_ok("journal", "--last", 100).out.splitlines()
    assert [int(line.split()[0]) for line in lines] == list(
        range(1, len(open_project_store(populated_project).journal) + 1)
    )
    assert any('by="Example Reviewer"' in line for line in lines)
