"""Derive the gate's status and reason from the suite, impacts, coverage and judge review."""

from replaygate.model.code_report import Coverage, Impact, JudgeReview, Status, Suite
from replaygate.model.text import format_count

UNVERIFIED_KINDS = ("unparsed", "pin-fails-on-base")
_LEVELS = ("violated", "at-risk", "clear")


def sort_impacts(impacts: list[Impact]) -> list[Impact]:
    """Deduplicate `impacts` and sort them by severity.

    Within a level, pin impacts come first, because they show old and new values, and judge claims last.
    """
    unique = {(i.status, i.path, i.line, i.message): i for i in impacts}.values()
    return sorted(unique, key=lambda i: (_LEVELS.index(i.status), i.kind == "judge", i.kind != "pin"))


def decide_code_status(
    suite: Suite, impacts: list[Impact], coverage: Coverage, probe: JudgeReview
) -> tuple[Status, str]:
    """Return the status and its reason. `impacts` must be sorted by `sort_impacts`."""
    violated = [impact for impact in impacts if impact.status == "violated"]
    count_suffix = f" (the worst of {len(violated)} violations)" if violated[1:] else ""
    reasons = [f"{violated[0]}{count_suffix}"] if violated else []
    if suite.status == "fail":
        reasons.insert(bool(violated) and violated[0].kind != "judge", suite.summary)
    if reasons:
        return "fail", "; ".join(reasons)
    unverified_reasons = [suite.summary] if suite.status == "unverified" else []
    unverified_reasons += [str(impact) for impact in impacts if impact.kind in UNVERIFIED_KINDS][:1]
    if probe.failed:
        unverified_reasons.append(f"the judge {probe.summary}")
    risks = []
    if untested := coverage.changed_untested:
        more = f" and {len(untested) - 1} more" if len(untested) > 1 else ""
        risks.append(f"changed lines of {untested[0]}{more} are untested")
    if at_risk := sum(impact.status == "at-risk" for impact in impacts):
        risks.append(f"{format_count(at_risk, 'finding')} at risk")
    if unverified_reasons:
        return "unverified", "; ".join(unverified_reasons + risks)
    return "pass", "; ".join([f"{suite.summary} and nothing is violated", *risks])
