"""Extract and diff literals: the parts of an answer in which one character changes the meaning.

Literals are compared in order, because "from JFK to LAX" and "from LAX to JFK" contain the same ones.
"""

import re
from collections import Counter
from typing import get_args

from replaygate.model.behaviour import LiteralChange, LiteralKind
from replaygate.model.text import to_single_line
from replaygate.sdk.values import format_preview

MAX_REPORTED_CHANGES = 10

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:[.,]\d+)*|(?<![\w.])\.\d+"
_SIGN = r"(?:(?<!\w)[-+])?"
_CURRENCY = r"[$€£¥₹]|\b(?:usd|eur|gbp|jpy|cad|aud|chf|inr)"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_LITERAL = re.compile(
    rf"""
    (?P<date>\b(?:
        \d{{4}}-\d\d-\d\d(?:t[\d:]+\d)? | \d{{1,4}}/\d\d?/\d{{1,4}}
      | \d\d?(?::\d\d){{1,2}}(?:\ ?[ap]\.?m)? | \d\d?\ ?[ap]\.?m
      | {_MONTH}\.?\ {_DAY} | {_DAY}\ (?:of\ )?{_MONTH}
      | (?:mon|tues|wednes|thurs|fri|satur|sun)day | today | tomorrow | yesterday
    )\b)
    | (?P<amount>{_SIGN}(?:
        (?:{_CURRENCY})\ ?-?(?:{_NUMBER})(?:k|m|bn)?
      | (?<!\w)(?:{_NUMBER})\ ?(?:%|[€£]|(?:usd|eur|gbp|dollars?|euros?|pounds?|cents?|percent)\b)
    ))
    | (?P<number>{_SIGN}(?<!\w)(?:{_NUMBER})(?!\w) | \b(?:
        zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen
      | (?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion|half|twice
    )\b)
    | (?P<negation>\b(?:
        not|no|never|none|nothing|nobody|neither|nor|without|cannot|unable|non|(?:un|in)(?:available|eligible|valid)
      | (?:do|does|did|is|are|was|were|has|have|had|ca|wo|could|would|should|must|need)nt
    )\b)
    | (?P<identifier>https?://[^\s<>"()\[\]]*[\w/] | \b\w[\w.+-]{{0,63}}@[\w-]+(?:\.[\w-]+)+)
    | (?P<word>\w+)
    """,
    re.VERBOSE,
)
_CODE = re.compile(r"\b[A-Z]{2,}\b")
_PUNCTUATION_TABLE = str.maketrans({"'": None, "\u2019": None, "*": None, "\u2212": "-"})


def diff_literals(reference: str, actual: str, turn: int = 0) -> list[LiteralChange]:
    """Return one change for each kind of literal that differs between `reference` and `actual`."""
    # An uppercase word on either side is a code on both, so that letter case alone changes no literal.
    codes = {
        code.casefold() for text in (reference, actual) if not text.isupper() for code in _CODE.findall(text)
    }
    reference_literals, actual_literals = (
        _extract_literals(reference, codes),
        _extract_literals(actual, codes),
    )
    return [
        _build_change(kind, reference_literals[kind], actual_literals[kind], turn)
        for kind in get_args(LiteralKind)
        if reference_literals[kind] != actual_literals[kind]
    ]


def normalize_text(text: str) -> str:
    """Return `text` case-folded, without apostrophes or emphasis, and with whitespace collapsed."""
    return " ".join(text.casefold().translate(_PUNCTUATION_TABLE).split())


def subtract_items(items: list[str], others: list[str]) -> list[str]:
    """Return the first `MAX_REPORTED_CHANGES` elements of the multiset difference `items` - `others`."""
    return [item[:80] for item in list((Counter(items) - Counter(others)).elements())[:MAX_REPORTED_CHANGES]]


def _extract_literals(text: str, codes: set[str]) -> dict[str, list[str]]:
    literals: dict[str, list[str]] = {kind: [] for kind in get_args(LiteralKind)}
    tokens = list(_LITERAL.finditer(normalize_text(text)))
    for index, token in enumerate(tokens):
        kind, value = token.lastgroup or "word", token[0]
        if kind == "negation":
            # Include the adjacent tokens, so that a moved "not" is detected.
            literals[kind].append(" ".join(neighbor[0] for neighbor in tokens[max(index - 2, 0) : index + 2]))
        elif kind in ("amount", "number"):
            literals[kind].append(re.sub(r",(?=\d{3}\b)| ", "", value))
        elif kind != "word":
            literals[kind].append(value)
        elif value in codes or not value.strip("_").isalpha():
            literals["identifier"].append(value)
    return literals


def _build_change(
    kind: LiteralKind, reference_literals: list[str], actual_literals: list[str], turn: int
) -> LiteralChange:
    removed, added = (
        subtract_items(reference_literals, actual_literals),
        subtract_items(actual_literals, reference_literals),
    )
    if removed or added:
        description = " → ".join(
            format_preview(", ".join(side)) if side else "(none)" for side in (removed, added)
        )
    else:
        description = "the same ones in another order"
    message = to_single_line(f"turn {turn + 1}: {kind} changed: {description}")
    return LiteralChange(kind=kind, turn=turn, removed=removed, added=added, message=message)
