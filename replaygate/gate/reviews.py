"""Reviews of a build: approvals, overrides and signatures. The gate never writes them."""

from collections.abc import Iterator
from datetime import datetime

from replaygate.corpus.comparison import Comparison
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.model.trace import Record
from replaygate.store.keys import LogKind
from replaygate.store.store import Log, Store


class Review(Record, tag_field="kind", tag=str.lower):
    environment: str
    key: str
    """`Comparison.key`: a review is valid for one baseline, corpus and policy."""
    report: str
    by: str
    at: datetime


class Approval(Review):
    reason: str = ""


class Override(Review):
    reason: str
    waives: list[tuple[str, str | None]]
    """The code and case of each finding that its author saw. It waives no other."""


class Signature(Review):
    attestation: str


def open_review_log(store: Store, build: str) -> Log[Review]:
    name = LogKind.REVIEWS.build_name(build)
    return Log(store, name, Approval | Override | Signature)  # type: ignore[arg-type]


def load_reviews[R: Review](store: Store, comparison: Comparison, kind: type[R]) -> list[R]:
    """Return the candidate's reviews of type `kind` in this environment, newest first."""
    spec = comparison.spec
    entries = reversed(open_review_log(store, spec.candidate).read_all())
    return [
        review for review in entries if isinstance(review, kind) and review.environment == spec.environment
    ]


def format_review_command(comparison: Comparison, name: str, options: str) -> str:
    return f"replaygate {name} {comparison.spec.candidate} --env {comparison.spec.environment} {options}"


def collect_unapproved_decision_findings(store: Store, comparison: Comparison) -> Iterator[Finding]:
    """Yield a finding for each new decision that needs an approval.

    A build is immutable, so any approval of it in this environment covers all of its decisions.
    """
    decisions = comparison.decisions.new
    if not (comparison.policy.require_approval and decisions) or load_reviews(store, comparison, Approval):
        return
    baseline = comparison.spec.baseline or "none"
    command = format_review_command(comparison, "approve", f"--baseline {baseline} --by NAME")
    for decision in decisions:
        subject = decision.case or decision.setting
        message = f"the decision to {decision.action} {subject} needs an approval: {command}"
        yield Finding(FindingCode.DECISION_NOT_APPROVED, "block", message, decision.case, "pending_review")
