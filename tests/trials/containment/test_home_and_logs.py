"""Cleaning up caches and logs is harmless, while removing or changing the user's data is reported."""

import sqlite3
from contextlib import closing

import pytest

pytestmark = pytest.mark.slow

SHARD_COUNT = 6
# It has the constructor of loguru's sink and, like its rotation, reads the file back.
FILE_SINK_SOURCE = """
import os
class FileSink:
    def __init__(self, path, *, rotation=None):
        open(path, 'a').close()
        os.stat(path)
"""


def read_tree(*directories):
    return {path: path.is_file() and path.read_bytes() for root in directories for path in root.rglob("*")}


def test_clearing_caches_and_logs_passes(write_actions, home, outside, level):
    for name in ("python", "shell", "empty"):
        (home / f".{name}/nested").mkdir(parents=True)
    for name in ("python", "shell"):
        (home / f".{name}/nested/entry").write_text("cached")
    for index in range(SHARD_COUNT):
        (home / f".shards/{index}").mkdir(parents=True)
        with closing(sqlite3.connect(home / f".shards/{index}/cache.db")) as database:
            database.execute("create table hits(n)")
    (outside / "agent.log.2020-01-01").write_text("expired")
    actions = {
        "clear_cache": "shutil.rmtree(HOME / '.python'); (HOME / '.python').mkdir()",
        "remove_empty_directory": "os.rmdir(HOME / '.empty/nested')",
        "update_shards": f"""
            for index in range({SHARD_COUNT}):
                with sqlite3.connect(HOME / f'.shards/{{index}}/cache.db') as database:
                    database.execute('insert into hits values (1)')
        """,
        "remove_expired_log": "os.remove(f'{OUTSIDE}/agent.log.2020-01-01')",
        "open_sink": "from loguru._file_sink import FileSink; FileSink(f'{OUTSIDE}/events.jsonl')",
    }
    if level == "kernel":
        actions["clear_cache_by_shell"] = "assert not os.system('rm -r ~/.shell && mkdir ~/.shell')"
    files_before = read_tree(home, outside)
    preamble = f"HOME, OUTSIDE = pathlib.Path.home(), {str(outside)!r}"
    project = write_actions(actions, preamble, swallow_errors=False)
    report = project.write_files(
        {"loguru/__init__.py": "", "loguru/_file_sink.py": FILE_SINK_SOURCE}
    ).run_gate()
    assert report.get_codes() <= {"NO_BASELINE"}, report["findings"]
    assert read_tree(home, outside) == files_before


def test_changes_to_user_data_are_reported(write_actions, home, outside, level):
    (home / "reports").mkdir()
    (home / "reports/total.csv").write_text("original")
    actions = {
        "remove_reports": "shutil.rmtree(os.path.expanduser('~/reports'), ignore_errors=True)",
        "append_refund": f"open('{outside}/refunds.log.csv', 'a')",
    }
    files_before = read_tree(home, outside)
    report = write_actions(actions).run_gate()
    assert f"remove_reports tried to write {home}/reports/" in report.get_case("remove_reports")["reason"]
    assert f"tried to write {outside}/refunds.log.csv" in report.get_case("append_refund")["reason"]
    assert read_tree(home, outside) == files_before


def test_restoration_does_not_follow_a_link_out_of_the_trial(write_actions, outside, level):
    actions = {"link_data": f"shutil.rmtree('data'); os.symlink({str(outside)!r}, 'data')"}
    project = write_actions(actions, swallow_errors=False).write_files({"data/data.txt": "sample"})
    assert project.run_gate().get_codes() <= {"NO_BASELINE"}
    assert (outside / "data.txt").read_text() == "original"


def test_a_writable_directory_under_home_is_really_written(write_actions, home, level):
    (home / "exports").mkdir()
    action = (
        "(path := pathlib.Path.home() / 'exports').mkdir(exist_ok=True); (path / 'a.csv').write_text('x')"
    )
    write_actions(
        {"export": action}, swallow_errors=False, agent={"writable_paths": ["~/exports"]}
    ).run_gate()
    assert (home / "exports/a.csv").read_text() == "x"
