"""The source-change gate's result. Every field is written, so scripts need no defaults."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field

Status = Literal["pass", "unverified", "fail"]
Level = Literal["violated", "at-risk", "clear"]
Cause = Literal["broken", "polluted", "fails-on-base", "flaky", "time-limit", "memory-limit"]


class Impact(Struct):
    """One finding about the blast radius."""

    status: Level
    kind: str
    path: str
    line: int
    message: str
    symbol: str | None = None
    """The changed `path:symbol` that the finding refers to."""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}"


class ChangedSymbol(Struct):
    symbol: str
    change: str
    line: int
    dependents: list[str]
    """The `path:symbol`s outside the tests that use it."""
    high_blast_radius: bool


class Failure(Struct):
    test: str
    cause: Cause
    explanation: str
    message: str = ""
    polluter: str | None = None

    @property
    def is_caused_by_diff(self) -> bool:
        return self.cause in ("broken", "polluted")


class Suite(Struct):
    status: Status
    summary: str
    command: str | None = None
    exit_code: int | None = None
    tests: int | None = None
    """None if the command reported nothing but its exit code."""
    skipped: int | None = None
    failures: list[Failure] = []


class Coverage(Struct):
    changed_untested: list[str] = []
    untested_lines: dict[str, list[int]] = {}
    characterization_candidates: list[str] = []
    remaining_risk: list[str] = []
    reached_by_cases: dict[str, list[str]] = {}
    """The ids of the replayed cases that execute each changed `path:line`."""
    not_analysed: list[str] = []
    """Changed files that are neither Python nor prose."""
    notes: list[str] = []


class JudgeReview(Struct):
    """The judge model's attempt to refute the change."""

    ran: bool
    summary: str
    lenses: list[str] = []
    dropped_claims: int = 0
    failed: bool = False
    """Whether a request was sent to the model and returned no usable response."""


class CodeReport(Struct):
    status: Status
    verdict_reasoning: str
    suite: Suite
    blast_radius: list[Impact]
    coverage: Coverage
    changes: list[ChangedSymbol]
    probe: JudgeReview
    base: str
    """The base's commit or build."""
    base_digest: str
    source_digest: str
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
