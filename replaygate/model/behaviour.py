"""Records for the deterministic comparison of two runs, which calls no model."""

from typing import Any, Literal

from replaygate.model.trace import Record
from replaygate.sdk.effects import IRREVERSIBLE_EFFECTS

EffectKind = Literal["missing", "new", "reargued", "reordered"]
RowStatus = Literal[EffectKind, "same", "outcome", "changed", "unreached"]
DivergenceKind = Literal[EffectKind, "outcome", "answer", "error"]
LiteralKind = Literal["number", "amount", "date", "identifier", "negation"]


class EffectChange(Record):
    kind: EffectKind
    tool: str
    effect: str
    message: str

    @property
    def is_hard(self) -> bool:
        """Whether this change fails a trial regardless of any judge's decision."""
        return self.kind != "reordered" and self.effect in IRREVERSIBLE_EFFECTS


class PairedStep(Record):
    """Corresponding positions in a reference run and an actual run.

    A run that lacks the call has no step index.
    """

    turn: int
    """Zero-based, like the step indexes. Messages number turns from 1."""
    tool: str | None = None
    effect: str | None = None
    reference_step: int | None = None
    actual_step: int | None = None
    expected: Any = None
    """The reference's arguments, answer or error."""
    actual: Any = None


class AlignedRow(PairedStep, kw_only=True):
    """One line of a side-by-side view."""

    kind: Literal["call", "answer", "error"]
    status: RowStatus
    """`outcome`: the same call failed on one side only. `unreached`: the replay stopped before it."""


class Divergence(PairedStep, kw_only=True):
    """The first difference between two runs. A long `expected` or `actual` is truncated to a text excerpt."""

    kind: DivergenceKind
    message: str


class LiteralChange(Record):
    kind: LiteralKind
    turn: int
    removed: list[str]
    added: list[str]
    message: str


class TraceComparison(Record):
    identical: bool
    """Whether the calls, answers and error are all equal."""
    structural: bool
    """Whether calls of any class, the turns answered, a JSON answer or the run's error differ."""
    effects_changed: bool
    """Whether the successful writes differ in name or arguments, order ignored."""
    answers_changed: bool
    similarity: float
    """The minimum similarity over all turns, so that a long conversation cannot dilute one changed answer."""
    effects: list[EffectChange] = []
    facts: list[LiteralChange] = []
    words: list[str] = []
    """A sample of the words that were removed, added or moved in the answers, excluding courtesy phrases."""
    first_divergence: Divergence | None = None
