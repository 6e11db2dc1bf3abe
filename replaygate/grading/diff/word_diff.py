"""Detect changes of meaning other than literals: "economy" to "business", "before" to "after".

No list of significant words can be complete, so this module lists the words to ignore.
"""

import re

from replaygate.grading.diff.literals import normalize_text, subtract_items

_FILLER = frozenset(
    "the an please kindly just simply really very certainly sure absolutely great okay ok alright "  # noqa: SIM905
    "hello hi hey well so also that thanks".split()
)
_COURTESY = re.compile(r"\b(?:thank you|of course|feel free to|go ahead and)\b")
# Letters and digits, or one symbol such as < or ✓. Sentence and Markdown punctuation is excluded.
_WORD = re.compile(r"""[^\W_]+|!=|[^\w\s.,;:!?"()\[\]#`|•…“”\u2018\u2013\u2014。、\uff0c\uff01\uff1f-]""")


def diff_words(reference: str, actual: str) -> list[str]:
    """Return the first few removed, added or moved words, ignoring courtesy phrases and punctuation."""
    reference_words, actual_words = _tokenize_words(reference), _tokenize_words(actual)
    if reference_words == actual_words:
        return []
    moved = next(
        ([left, right] for left, right in zip(reference_words, actual_words, strict=False) if left != right),
        [],
    )
    return (
        subtract_items(reference_words, actual_words) + subtract_items(actual_words, reference_words) or moved
    )


def _tokenize_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(_COURTESY.sub("", normalize_text(text))) if word not in _FILLER]
