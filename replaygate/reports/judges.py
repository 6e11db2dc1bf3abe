"""Judge formatting shared by the report renderers."""

from collections import Counter

from replaygate.model.judges import EQUIVALENCE, Judgement, JudgeResponse
from replaygate.model.report import Report
from replaygate.verdict.judge_summary import describe_tier

JUDGE_DECISION_HEADINGS = ["Case", "Trial", "Check", "Ruling", "Decided by", "Opinions"]


def format_judge_lines(report: Report) -> list[str]:
    """Return lines with the number of pairs that each level decided, and each judge's cost."""
    levels = Counter(
        _format_deciding_level(judgement)
        for result in report.results
        for judgement in result.judgements
        if judgement.check == EQUIVALENCE
    )
    decided = ", ".join(f"{level}: {count:,}" for level, count in sorted(levels.items()))
    return [*([f"pairs decided by {decided}"] if levels else []), *map(describe_tier, report.judges)]


def build_judge_decision_rows(report: Report) -> list[list[str]]:
    """Return a row for each decision that involved a model, those that did not pass first."""
    rows = [
        [
            result.case_id,
            f"{judgement.side} {judgement.attempt + 1}",
            judgement.check,
            judgement.ruling.outcome,
            _format_deciding_level(judgement),
            " → ".join(map(format_judge_response, judgement.ruling.opinions)),
        ]
        for result in report.results
        for judgement in result.judgements
        if judgement.ruling.opinions
    ]
    return sorted(rows, key=lambda row: row[3] == "pass")


def _format_deciding_level(judgement: Judgement) -> str:
    decision = judgement.ruling
    if decision.outcome == "unavailable":
        return "none"
    if judgement.check != EQUIVALENCE:
        return "rubric"
    return f"tier {decision.level}" if decision.level else "level 0"


def format_judge_response(response: JudgeResponse) -> str:
    if response.error is not None:
        return f"{response.judge.id}: {response.error}"
    result_text = (
        f"{response.verdict} {response.confidence}" if response.score is None else f"score {response.score:g}"
    )
    return f"{response.judge.id}: {result_text} ({'; '.join(response.reasons)})"
