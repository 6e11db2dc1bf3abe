"""The number of store reads of common commands does not grow with the history."""

import pytest
from msgspec.structs import replace

from replaygate.gate.report_store import open_run_log
from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.builds.environments import get_promotion_log
from replaygate.inputs.builds.registry import load_build, register_build
from replaygate.inputs.project import Project
from replaygate.store.directory import DirectoryBackend


def extend_history(store, numbers):
    log = get_promotion_log(store, "production")
    promotion = log.read_last()
    files, run = load_build(store, promotion.build).files, open_run_log(store, promotion.build).read_last()
    for number in numbers:
        build = Build(files | {"VERSION": File(b"%d" % number)})
        register_build(store, build, ".")
        open_run_log(store, build.id).append(run)
        store.append_journal_entry("run", run=run)
        log.append(replace(promotion, build=build.id))


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run", "--list"], ["report"], ["case", "show", "tone"]], ids=" ".join)
def test_a_longer_history_costs_no_more_reads(project, monkeypatch, command):
    project.write_files(
        {
            "replaygate.yaml": {"context": {"layers": [{"name": "all", "files": "*.md"}]}},
            "tone.md": "Be kind.",
            "cases/tone.yaml": {"id": "tone", "expect": {"context": {"require": ["tone"]}}},
        }
    ).run_ok("promote", ".")
    store, read_keys, original_get = Project.open(project.root).store, [], DirectoryBackend.get
    monkeypatch.setattr(
        DirectoryBackend, "get", lambda self, key: read_keys.append(key) or original_get(self, key)
    )
    counts = []
    for numbers in (range(9), range(9, 14)):
        extend_history(store, numbers)
        project.run_ok(*command)  # the first may register the working tree's build
        read_keys.clear()
        project.run_ok(*command)
        counts.append(len(read_keys))
    assert 0 < counts[0] == counts[1]
