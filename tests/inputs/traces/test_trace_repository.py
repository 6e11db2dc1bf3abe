from concurrent.futures import ThreadPoolExecutor

import pytest

from replaygate.errors import UsageError
from replaygate.inputs.traces import repository
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.digest import compute_digest
from replaygate.model.trace import ToolCall, Trace, Turn
from replaygate.sdk.redaction import Redactor
from replaygate.store.store import open_store


@pytest.fixture
def open_repository(tmp_path):
    return lambda: TraceRepository(open_store("store", tmp_path), Redactor())


def make_trace(trace_id, user_input="Hi", **fields):
    return Trace(id=trace_id, turns=[Turn(input=user_input, output="Hello")], **fields)


def read_stored_bytes(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_adding_twice_writes_nothing(open_repository, tmp_path):
    traces = [make_trace("a"), make_trace(""), make_trace("a", "Other")]
    first = open_repository().add_traces(traces)
    before = read_stored_bytes(tmp_path)
    assert open_repository().add_traces(traces) == [outcome._replace(new=False) for outcome in first]
    assert read_stored_bytes(tmp_path) == before


def test_a_different_trace_with_a_duplicate_id_is_stored_under_a_new_id(open_repository):
    open_repository().add_traces([make_trace("a", "One")])
    (outcome,) = open_repository().add_traces([make_trace("a", "Two")])
    assert outcome.taken_id == "a"
    assert (open_repository().get_trace("a").input, open_repository().get_trace(outcome.id).input) == (
        "One",
        "Two",
    )
    open_repository().remove_traces(["a"])
    assert not open_repository().add_traces([make_trace("a", "Two")])[0].new


def test_traces_share_packs_and_the_index_needs_none(open_repository, tmp_path, monkeypatch):
    monkeypatch.setattr(repository, "PACK_BYTES", 2000)
    open_repository().add_traces(make_trace(str(number), agent="bot") for number in range(100))
    assert [trace.id for trace in open_repository()] == list(map(str, range(100)))
    packs = list((tmp_path / "store/objects/traces").iterdir())
    assert 1 < len(packs) < 10
    for pack in packs:
        pack.unlink()
    assert {(entry.agent, entry.input_digest) for entry in open_repository().list_entries()} == {
        ("bot", compute_digest("Hi"))
    }


def test_concurrent_writers_lose_and_repeat_nothing(open_repository, monkeypatch):
    monkeypatch.setattr(repository, "PACK_BYTES", 300)

    def add_traces(writer):
        return open_repository().add_traces(
            [*(make_trace(f"shared-{n}") for n in range(12)), make_trace("taken", f"by {writer}")]
        )

    with ThreadPoolExecutor(4) as pool:
        outcomes = [outcome for added in pool.map(add_traces, range(4)) for outcome in added]
    assert sum(outcome.new for outcome in outcomes) == len(list(open_repository())) == 16
    assert {trace.input for trace in open_repository().select_traces(where=["id~taken"])} == {
        f"by {n}" for n in range(4)
    }


def test_removal_erases_the_text_and_is_journalled(open_repository, tmp_path):
    open_repository().add_traces([make_trace("a", "private words"), make_trace("b")])
    reader = open_repository()
    _, retained_entry = reader.list_entries()
    open_repository().remove_traces(["a"])
    assert not any(b"private words" in data for data in read_stored_bytes(tmp_path).values())
    assert list(open_repository()) == [reader.load_trace(retained_entry)] == [make_trace("b")]
    journal = open_store("store", tmp_path).journal.read_all()
    assert [(entry.event, entry.details) for entry in journal] == [
        ("import", {"traces": 2}),
        ("remove_traces", {"ids": ["a"]}),
    ]


def test_an_unknown_id_suggests_similar_ids(open_repository):
    open_repository().add_traces([make_trace("task-10"), make_trace("0af7651916cd43dd")])
    with pytest.raises(UsageError, match="did you mean task-10"):
        open_repository().get_trace("task-1")
    assert open_repository().get_trace("0af76519").id == "0af7651916cd43dd"


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["metadata.reward=1"], "a"),
        (["metadata.reward = 1.0"], "a"),
        (["metadata.reward=true"], "c"),
        (["metadata.reward!=1"], "bc"),
        (["metadata.reward<0.5"], "b"),
        (["metadata.reward>=0", "agent=bot"], "a"),
        (["metadata.task=007"], "b"),
        (["metadata.session.id=s"], "c"),
        (["metadata.tags.0=x"], "c"),
        (["environment=null"], "ac"),
        (["error=true"], "b"),
        (["error=False"], "ac"),
        (["error~TIME"], "b"),
        (["tools=refund"], "c"),
    ],
)
def test_where(open_repository, where, expected):
    traces = [
        make_trace("a", agent="bot", metadata={"reward": 1.0, "task": 7}),
        make_trace("b", environment="test", error="timeout", metadata={"reward": 0, "task": "007"}),
        make_trace(
            "c", steps=[ToolCall(name="refund")], metadata={"reward": True, "session.id": "s", "tags": ["x"]}
        ),
    ]
    open_repository().add_traces(traces)
    assert "".join(trace.id for trace in open_repository().select_traces(where=where)) == expected


@pytest.mark.parametrize(("where", "hint"), [("reward=1", "metadata.reward"), ("reward", "FIELD=VALUE")])
def test_a_mistyped_condition_is_an_error(open_repository, where, hint):
    with pytest.raises(UsageError, match=hint):
        open_repository().select_traces(where=[where])
