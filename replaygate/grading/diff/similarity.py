"""Measure the textual similarity of two answers.

It can escalate a pair to a stronger judge but proves nothing.
"""

import json
import zlib
from difflib import Match, SequenceMatcher
from os.path import commonprefix
from typing import Any

from replaygate.sdk.values import to_text

# difflib is quadratic on prose and cubic on repetitive model output. Above these lengths, answers are matched
# segment by segment, which can only miss distant matches.
PROSE_LIMIT = 5000
LOOP_LIMIT = 1000
SEGMENT_LENGTH = 250


class SubstringMatcher(SequenceMatcher[str]):
    """`SequenceMatcher(autojunk=False)` for strings, with the same results and its inner loop in C."""

    def __init__(self, reference_text: str, actual_text: str) -> None:
        super().__init__(None, reference_text, actual_text, autojunk=False)
        self._old, self._new = reference_text, actual_text

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        """Find the longest common substring. Ties go to the lowest index in `old`, then in `new`."""
        reference_text, actual_text = self._old[alo:ahi], self._new[blo:bhi]
        prefix_length = best_start = size = 0
        while prefix_length + size < len(reference_text):
            if reference_text[prefix_length : prefix_length + size + 1] in actual_text:
                best_start, size = prefix_length, size + 1
            else:
                prefix_length += 1
        return Match(
            alo + best_start, blo + actual_text.find(reference_text[best_start : best_start + size]), size
        )


def serialize_answer(answer: Any) -> str:
    """Return `answer` as text, with object keys sorted."""
    if isinstance(answer, (dict, list)):
        return json.dumps(answer, ensure_ascii=False, sort_keys=True)
    return to_text(answer)


def compute_similarity(reference: Any, actual: Any) -> float:
    """Return difflib's ratio without autojunk, ignoring case and repeated whitespace."""
    reference_text, actual_text = (
        " ".join(serialize_answer(answer).casefold().split()) for answer in (reference, actual)
    )
    if reference_text == actual_text:
        return 1.0
    matched = (
        _count_matches(reference_text, actual_text)
        if _can_match_directly(reference_text) and _can_match_directly(actual_text)
        else _count_matches_by_segment(reference_text, actual_text)
    )
    return 2 * matched / (len(reference_text) + len(actual_text))


def _can_match_directly(text: str) -> bool:
    if len(text) > PROSE_LIMIT:
        return False
    return len(text) <= LOOP_LIMIT or len(zlib.compress(text.encode(errors="replace"))) > len(text) // 10


def _count_matches(reference_text: str, actual_text: str) -> int:
    return sum(block.size for block in SubstringMatcher(reference_text, actual_text).get_matching_blocks())


def _count_matches_by_segment(reference_text: str, actual_text: str) -> int:
    prefix_length = len(commonprefix([reference_text, actual_text]))  # noqa: RUF071
    reference_text, actual_text = reference_text[prefix_length:][::-1], actual_text[prefix_length:][::-1]
    suffix_length = len(commonprefix([reference_text, actual_text]))  # noqa: RUF071
    reference_text, actual_text = reference_text[suffix_length:], actual_text[suffix_length:]
    segment_count = max(len(reference_text), len(actual_text)) // SEGMENT_LENGTH + 1
    return (
        prefix_length
        + suffix_length
        + sum(
            _count_matches(
                _slice_segment(reference_text, index, segment_count),
                _slice_segment(actual_text, index, segment_count),
            )
            for index in range(segment_count)
        )
    )


def _slice_segment(text: str, index: int, segment_count: int) -> str:
    return text[len(text) * index // segment_count : len(text) * (index + 1) // segment_count]
