"""The report's case list, compressed to fit a size limit.

Each case is rendered here. The page's script only decompresses the list and inserts one page of it into the
document, so that 10,000 cases load as quickly as 50.
"""

import zlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from markupsafe import Markup

from replaygate.errors import UsageError
from replaygate.model.report import CaseResult, Report
from replaygate.model.text import escape_unprintable
from replaygate.reports.html.environment import get_template_environment
from replaygate.reports.html.trial_loader import CaseEvidence

MAX_DETAILED_CASES = 500
# Compressed bytes. Base64 adds a third, and the rest of the page is bounded too, so a file stays under 10 MB.
_MAX_EVIDENCE_BYTES = 2_500_000
_MAX_LIST_BYTES = 5_500_000
_MAX_EVIDENCE_CHARACTERS = 30_000_000  # before compression: bounds the browser's memory
_MAX_CASE_CHARACTERS = 1_000_000
_MAX_STATIC_CASES, _MAX_STATIC_CHARACTERS = 50, 300_000

_STATUS_RANKS = {"regressed": 0, "skipped": 2, "improved": 3, "unchanged": 4}


@dataclass
class CaseList:
    static_html: list[Markup] = field(default_factory=list)
    """The HTML of the first cases, for a viewer that runs no script."""
    packed: str = ""
    listed_count: int = 0
    detailed_count: int = 0
    """The number of cases that include their runs."""


def is_failing(result: CaseResult) -> bool:
    return result.candidate is not None and result.candidate.outcome == "FAIL"


def sort_results(report: Report, case_patterns: tuple[str, ...] = ()) -> list[CaseResult]:
    """Sort the results: matches of `case_patterns`, then regressions, then failing required cases."""
    ids, selected_ids = [result.case_id for result in report.results], set[str]()
    for name in case_patterns:
        if not (
            matched_ids := [name]
            if name in ids
            else [case_id for case_id in ids if fnmatchcase(case_id, name)]
        ):
            raise UsageError(f"the report has no case {name}; its JSON lists them under `results`")
        selected_ids.update(matched_ids)

    def get_sort_key(result: CaseResult) -> tuple[bool, int]:
        is_blocking = result.required and is_failing(result)
        return result.case_id not in selected_ids, min(_STATUS_RANKS[result.status], 1 if is_blocking else 4)

    return sorted(report.results, key=get_sort_key)


def pack_cases(
    results: list[CaseResult], evidence: Iterator[CaseEvidence], *, open_first: bool, **template_context: Any
) -> CaseList:
    """Render and compress `results`. `template_context` has the report-wide template variables."""
    macros = get_template_environment().get_template("case.html").make_module(template_context)
    render_case = macros.render_case_details  # type: ignore[attr-defined]
    case_list, compressor, packed, character_count = CaseList(), zlib.compressobj(), bytearray(), 0
    for result in results:
        has_capacity = len(packed) < _MAX_EVIDENCE_BYTES and character_count < _MAX_EVIDENCE_CHARACTERS
        case_evidence = next(evidence, None) if has_capacity else None
        html = render_case(result, case_evidence, open_first and not case_list.listed_count)
        if len(html) > _MAX_CASE_CHARACTERS:
            case_evidence, html = None, render_case(result, None, False)
        search_text = escape_unprintable(
            f"{result.case_id} {result.reason[:240]} {result.trace_id or ''}"
        ).lower()
        filter_tags = [result.status, result.kind, *(["failing"] if is_failing(result) else [])]
        packed += compressor.compress(
            msgspec.json.encode([result.case_id, filter_tags, search_text, str(html)]) + b"\n"
        )
        character_count += len(html)
        case_list.listed_count += 1
        case_list.detailed_count += case_evidence is not None
        if case_list.listed_count <= _MAX_STATIC_CASES and character_count <= _MAX_STATIC_CHARACTERS:
            case_list.static_html.append(html)
        if len(packed) > _MAX_LIST_BYTES:
            break
    case_list.packed = b64encode(packed + compressor.flush()).decode()
    return case_list
