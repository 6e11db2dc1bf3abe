"""Word-level diff of two texts."""

import re
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

from replaygate.grading.diff.similarity import SubstringMatcher

_TOKENS = re.compile(r"\w+(?:[.,]\d+)*|\s+|.")
# Matching is quadratic on repetitive text, so a longer span is marked as entirely changed.
_MAX_MATCHED_TOKENS = 2000
_MAX_SEGMENT_LENGTH = 3000


class Segment(NamedTuple):
    text: str
    changed: bool = False


def diff_words(old: str, new: str) -> tuple[list[Segment], list[Segment]]:
    """Split both texts into changed and unchanged segments.

    The middle of a long segment is elided, so that a change near the end stays visible.
    """
    if old == new:
        return to_unchanged_segments(old), to_unchanged_segments(new)
    left, right = _TOKENS.findall(old), _TOKENS.findall(new)
    blocks = _find_matching_blocks(left, right)
    return (
        _build_segments(left, [range(start, start + size) for start, _, size in blocks]),
        _build_segments(right, [range(start, start + size) for _, start, size in blocks]),
    )


def to_unchanged_segments(text: str) -> list[Segment]:
    return [Segment(_truncate_middle(text))]


def _find_matching_blocks(left: list[str], right: list[str]) -> list[tuple[int, int, int]]:
    head = len(commonprefix([left, right]))  # noqa: RUF071
    tail = len(commonprefix([left[head:][::-1], right[head:][::-1]]))  # noqa: RUF071
    old, new = left[head : len(left) - tail], right[head : len(right) - tail]
    blocks = [(0, 0, head), (len(left) - tail, len(right) - tail, tail)]
    if max(len(old), len(new)) <= _MAX_MATCHED_TOKENS:
        for old_start, new_start, size in SubstringMatcher(*_encode_tokens(old, new)).get_matching_blocks():
            # A space between two changed words reads better as part of the change.
            if "".join(old[old_start : old_start + size]).strip():
                blocks.append((head + old_start, head + new_start, size))
    return blocks


def _encode_tokens(*sequences: list[str]) -> list[str]:
    """Encode each sequence as a string that has one character for each token."""
    codes: dict[str, str] = {}
    return ["".join(codes.setdefault(token, chr(len(codes))) for token in tokens) for tokens in sequences]


def _build_segments(tokens: list[str], matching_ranges: list[range]) -> list[Segment]:
    unchanged_indexes = {index for block in matching_ranges for index in block}
    runs = groupby(enumerate(tokens), lambda pair: pair[0] not in unchanged_indexes)
    return [Segment(_truncate_middle("".join(token for _, token in run)), changed) for changed, run in runs]


def _truncate_middle(text: str) -> str:
    if len(text) <= _MAX_SEGMENT_LENGTH + 100:
        return text
    half = _MAX_SEGMENT_LENGTH // 2
    return f"{text[:half]}\n… {len(text) - _MAX_SEGMENT_LENGTH:,} characters left out …\n{text[-half:]}"
