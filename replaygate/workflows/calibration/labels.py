"""Read a user's file of labelled pairs."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from replaygate.errors import UsageError
from replaygate.inputs.documents.parser import read_document
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.judges import Outcome
from replaygate.model.trace import Record, Trace, Turn

LABELS: dict[str, Outcome] = {"equivalent": "pass", "improved": "pass", "regressed": "fail"}
FILE_SUFFIXES = (".jsonl", ".json", ".yaml", ".yml")


class PairEntry(Record):
    """Each side is an answer to `input`, or the id of a stored trace."""

    label: str
    id: str | int | None = None
    input: Any = None
    reference: Any = UNSET
    candidate: Any = UNSET
    reference_trace: str | None = None
    candidate_trace: str | None = None


class LabelledPair(NamedTuple):
    id: str
    reference: Trace
    candidate: Trace
    label: Outcome


def read_labelled_pairs(path: Path, repository: TraceRepository) -> list[LabelledPair]:
    if path.suffix.lower() not in FILE_SUFFIXES:
        raise UsageError(
            f"{path}: labelled pairs are read from {', '.join(FILE_SUFFIXES)} files; save it as one"
        )
    document = read_document(str(path), path.read_bytes())
    pairs: list[LabelledPair] = []
    for index, value in enumerate(document.values):
        for item_index, entry in enumerate(value if isinstance(value, list) else [value]):
            if entry is None:
                continue
            try:
                pairs.append(_build_pair(msgspec.convert(entry, PairEntry), len(pairs) + 1, repository))
            except (msgspec.ValidationError, UsageError) as error:
                raise document.create_error(
                    str(error), index, [item_index] if entry is not value else []
                ) from None
    if not pairs:
        raise UsageError(f"{path} contains no pairs; each needs `reference`, `candidate` and `label`")
    return pairs


def _build_pair(entry: PairEntry, number: int, repository: TraceRepository) -> LabelledPair:
    def load_side(name: str, answer: Any, trace_id: str | None) -> Trace:
        if (answer is UNSET) == (trace_id is None):
            raise UsageError(f"give either `{name}`, an answer, or `{name}_trace`, a stored trace's id")
        return (
            Trace(turns=[Turn(input=entry.input, output=answer)])
            if trace_id is None
            else repository.get_trace(trace_id)
        )

    if (label := LABELS.get(entry.label.strip().lower())) is None:
        raise UsageError(f"the label is {entry.label!r}; expected one of {', '.join(LABELS)}")
    reference = load_side("reference", entry.reference, entry.reference_trace)
    candidate = load_side("candidate", entry.candidate, entry.candidate_trace)
    return LabelledPair(f"pair {number}" if entry.id is None else str(entry.id), reference, candidate, label)
