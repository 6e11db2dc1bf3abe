"""The view model of two runs in aligned columns."""

from dataclasses import dataclass
from itertools import groupby

from replaygate.grading.diff.alignment import align_traces
from replaygate.grading.diff.effects import is_failed_call
from replaygate.model.behaviour import AlignedRow
from replaygate.model.trace import ToolCall, Trace
from replaygate.reports.html.environment import format_value
from replaygate.reports.html.word_diff import Segment, diff_words, to_unchanged_segments
from replaygate.sdk.effects import WRITE_EFFECTS, ToolRules
from replaygate.sdk.values import to_text

ROW_LIMIT = 300

_LABELS = {
    "same": "same",
    "missing": "missing",
    "new": "new",
    "reargued": "other arguments",
    "reordered": "moved",
    "outcome": "failed on one side",
    "changed": "changed",
    "unreached": "not reached",
}


@dataclass
class Cell:
    segments: list[Segment]
    call: ToolCall | None = None
    failed: bool = False


@dataclass
class Row:
    aligned: AlignedRow
    cells: tuple[Cell | None, Cell | None]
    annotation: str | None
    """Set on the first divergence and on the first changed write."""

    @property
    def label(self) -> str:
        return _LABELS[self.aligned.status]

    @property
    def is_expanded(self) -> bool:
        """Whether the row starts expanded. Answers after a divergence are expected to differ, so do not."""
        return bool(self.annotation) or (self.differs and self.aligned.kind != "answer")

    @property
    def differs(self) -> bool:
        return _is_different(self.aligned)


@dataclass
class TurnView:
    number: int
    inputs: list[str]
    """The user input: one value, or one per run if they differ."""
    rows: list[Row]

    @property
    def state(self) -> str:
        if any(row.differs or row.annotation for row in self.rows):
            return "differs"
        return "same" if all(row.aligned.status == "same" for row in self.rows) else "unreached"


@dataclass
class SideBySide:
    titles: tuple[str, str]
    turn_groups: list[tuple[str, list[TurnView]]]
    """Consecutive turns with the same state, which the page can collapse."""
    answers: tuple[list[Segment], list[Segment]]
    omitted_count: int


def build_side_by_side(
    reference: Trace, actual: Trace, rules: ToolRules, titles: tuple[str, str]
) -> SideBySide:
    """Align `reference` and `actual`, limited to `ROW_LIMIT` rows around the first divergence."""
    aligned = align_traces(reference, actual, rules)
    annotations = _build_annotations(aligned)
    start = max(0, min(min(annotations, default=0) - ROW_LIMIT // 2, len(aligned) - ROW_LIMIT))
    rows = [
        Row(row, _build_cells(row, reference, actual, rules), annotations.get(index))
        for index, row in enumerate(aligned[start : start + ROW_LIMIT], start)
    ]
    turns = [
        TurnView(turn + 1, _get_turn_inputs(turn, reference, actual), list(members))
        for turn, members in groupby(rows, lambda row: row.aligned.turn)
    ]
    turn_groups = [(state, list(members)) for state, members in groupby(turns, lambda turn: turn.state)]
    answers = diff_words(format_value(reference.output), format_value(actual.output))
    return SideBySide(titles, turn_groups, answers, len(aligned) - len(rows))


def _is_different(row: AlignedRow) -> bool:
    return row.status not in ("same", "unreached")


def _build_annotations(rows: list[AlignedRow]) -> dict[int, str]:
    """Return the row annotations by index.

    The first changed write is annotated separately, because live models diverge at their first answer, long
    before their actions differ.
    """
    if differing := [index for index, row in enumerate(rows) if _is_different(row)]:
        writes = [index for index in differing if rows[index].effect in WRITE_EFFECTS]
        return dict.fromkeys(writes[:1], "First changed write") | {differing[0]: "First divergence"}
    unreached = [index for index, row in enumerate(rows) if row.status == "unreached"]
    return dict.fromkeys(unreached[:1], "Replay stopped here")


def _get_turn_inputs(turn: int, *traces: Trace) -> list[str]:
    user_inputs = (to_text(trace.turns[turn].input) for trace in traces if turn < len(trace.turns))
    return list(dict.fromkeys(user_inputs))


def _build_cells(
    row: AlignedRow, reference: Trace, actual: Trace, rules: ToolRules
) -> tuple[Cell | None, Cell | None]:
    expected_text, actual_text = format_value(row.expected), format_value(row.actual)
    left, right = (
        diff_words(expected_text, actual_text)
        if row.status in ("reargued", "changed")
        else (to_unchanged_segments(expected_text), to_unchanged_segments(actual_text))
    )
    if row.kind == "call":
        return _build_call_cell(reference, row.reference_step, left, rules), _build_call_cell(
            actual, row.actual_step, right, rules
        )
    return None if row.expected is None else Cell(left), None if row.actual is None else Cell(right)


def _build_call_cell(
    trace: Trace, step: int | None, segments: list[Segment], rules: ToolRules
) -> Cell | None:
    call = None if step is None else trace.steps[step]
    return Cell(segments, call, is_failed_call(call, rules)) if isinstance(call, ToolCall) else None
