"""The tables that pass between stages, and how they are stored."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from replaygate.corpus.merge import CorpusEntry
from replaygate.model.trial import Score
from replaygate.store.keys import ObjectKind
from replaygate.store.store import Store

if TYPE_CHECKING:
    from replaygate.verdict.trial_rows import TrialRow

# A row is copied twice on its way into a frame; this bounds the memory that the copies take.
_CHUNK_ROWS = 10_000

SCORES_DTYPE = pl.List(pl.Struct({"name": pl.String(), "value": pl.Float64}))
FAILURES_DTYPE = pl.List(pl.Struct({"check": pl.String(), "message": pl.String}))

CORPUS_SCHEMA = pl.Schema(
    {
        "case_id": pl.String(),
        "kind": pl.String(),
        "required": pl.Boolean(),
        "advisory": pl.Boolean(),
        "pending": pl.Boolean(),
        "blessed": pl.Boolean(),
        "scores_only": pl.Boolean(),
        "origin": pl.String(),
        "path": pl.String(),
        "scenario": pl.String(),
        "trace_id": pl.String(),
        "baseline_scores": SCORES_DTYPE,
    }
)
_GRADE_SCHEMA = pl.Schema(
    {
        "outcome": pl.String(),
        "skip": pl.String(),
        "detail": pl.String(),
        "field": pl.String(),
        "failures": FAILURES_DTYPE,
        "scores": SCORES_DTYPE,
        "effects": pl.String(),
        "unrecorded": pl.List(pl.String),
        "unjudged": pl.Boolean(),
        "rulings": pl.String(),
        "input_tokens": pl.Int64(),
        "output_tokens": pl.Int64(),
    }
)


class CorpusRow(msgspec.Struct, gc=False):
    case_id: str
    kind: str
    required: bool
    advisory: bool
    """A draft, or in quarantine: it runs, and only warns."""
    pending: bool
    """A guard with a decision that counts only if the baseline fails it too."""
    blessed: bool
    scores_only: bool
    """It has no expectation, so only a comparison of scores checks it."""
    origin: str
    path: str
    scenario: str
    trace_id: str | None
    baseline_scores: list[Score]


def build_frame(rows: Sequence[object], schema: pl.Schema) -> pl.DataFrame:
    """Build a frame from `rows` via JSON, which Polars reads much faster than nested Python objects."""
    if not rows:
        return pl.DataFrame(schema=schema)
    return pl.read_ndjson(msgspec.json.Encoder().encode_lines(rows), schema=schema)


def build_corpus_frame(entries: list[CorpusEntry]) -> pl.DataFrame:
    return build_frame([_build_corpus_row(entry) for entry in entries], CORPUS_SCHEMA)


def build_replays_frame(rows: list[TrialRow]) -> pl.DataFrame:
    """Return one row per trial. The `trace` column contains the run as JSON."""
    starts = range(0, len(rows) or 1, _CHUNK_ROWS)
    return pl.concat(
        [_build_replays_chunk(rows[start : start + _CHUNK_ROWS]) for start in starts], rechunk=False
    )


def has_sampled_columns(replays: pl.DataFrame) -> bool:
    """Return whether `replays` has the columns that only live sampling adds."""
    return "purpose" in replays.columns


def _build_replays_chunk(rows: list[TrialRow]) -> pl.DataFrame:
    runs = [row.trial.run for row in rows]
    trial_columns = [
        pl.Series("case_id", [row.entry.id for row in rows], pl.String),
        pl.Series("side", [row.side for row in rows], pl.String),
        pl.Series("attempt", [row.attempt for row in rows], pl.Int64),
        pl.Series("sampled", [run.sampled for run in runs], pl.Boolean),
        pl.Series("isolated", [row.trial.isolated for row in rows], pl.Boolean),
        pl.Series("latency_ms", [run.us / 1000 for run in runs], pl.Float64),
    ]
    # Most trials have the same few grades, so each is converted once.
    encode, grade_indexes = msgspec.json.Encoder().encode, dict[bytes, int]()
    row_indexes = [grade_indexes.setdefault(encode(row.grade), len(grade_indexes)) for row in rows]
    grades = build_frame(list(map(msgspec.Raw, grade_indexes)), _GRADE_SCHEMA)[
        pl.Series(row_indexes, dtype=pl.UInt32)
    ]
    traces = pl.Series("trace", [bytes(run.trace) for run in runs], pl.Binary)
    return pl.DataFrame([*trial_columns, *grades, traces])


def save_table(store: Store, frame: pl.DataFrame) -> str:
    data = io.BytesIO()
    frame.write_parquet(data, compression="zstd", compression_level=1, statistics=False)
    return store.put_object(ObjectKind.TABLES, data.getvalue())


def load_table(store: Store, identifier: str) -> pl.DataFrame:
    return pl.read_parquet(store.get_object(ObjectKind.TABLES, identifier))


def _build_corpus_row(entry: CorpusEntry) -> CorpusRow:
    loaded = entry.loaded
    case = loaded.case
    advisory = case.status == "draft" or entry.quarantine is not None
    return CorpusRow(
        entry.id,
        case.kind,
        case.required and not advisory,
        advisory,
        entry.pending is not None,
        entry.blessed,
        not (case.expect.has_agent_checks or case.expect.context or case.has_reference),
        entry.origin,
        loaded.path,
        loaded.scenario,
        case.source.trace_id if case.source else None,
        [Score(*score) for score in case.baseline_scores.items()],
    )
