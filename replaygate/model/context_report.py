"""Report records for the context of two builds and for the diff between the builds."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

CONTEXT_BUDGET_CHECK = "context.budget"
"""The name prefix of the checks that fail when a context exceeds a token limit."""

State = Literal["included", "excluded", "trimmed", "stale", "unknown"]


class Change(Struct, gc=False):
    name: str
    change: Literal["added", "removed", "changed"]
    before: str | None
    after: str | None


class BuildDiff(Struct, kw_only=True):
    sources: list[Change] = []
    """Materials other than rules, compared by revision."""
    rules: list[Change] = []
    layers: list[Change] = []
    """Each layer's settings and rendered text, their order, and the budget."""
    providers: list[Change] = []
    tools: list[Change] = []
    model_settings: list[Change] = []
    """The settings observed in the two agents' model requests."""
    cases: list[Change] = []
    policy: list[Change] = []
    """Each environment's policy and coordinates."""
    settings: list[Change] = []
    """The rest of replaygate.yaml."""
    files: list[Change] = []
    """Code and other files that are in no layer."""

    def list_changes(self) -> list[tuple[str, Change]]:
        """Return every change, paired with the name of its field."""
        return [(area, change) for area, changes in structs.asdict(self).items() for change in changes]


class Rate(Struct):
    n: int
    of: int
    rate: float | None
    """None if the denominator `of` is zero."""

    @classmethod
    def from_counts(cls, n: int, of: int) -> Rate:
        return cls(n, of, n / of if of else None)

    def __str__(self) -> str:
        return f"{self.n:,} of {self.of:,}"


class LayerMetrics(Struct):
    """One layer's metrics, averaged over the cases. Token counts are estimates."""

    name: str
    materials: float | None
    tokens: float | None
    trimmed_materials: float | None
    trimmed_tokens: float | None


class ContextMetrics(Struct, kw_only=True):
    """One build's context metrics over all cases of the run. A material counts once for each case."""

    required_included: Rate
    forbidden_leaked: Rate
    stale_rendered: int
    unknown_applicability: int
    budget_failures: int
    tests_passed: Rate
    """Counted over the cases that have `expect.context`."""
    tests_unknown: int
    mean_materials: float | None
    mean_tokens: float | None
    layers: list[LayerMetrics]


class AssertionChange(Struct, gc=False):
    case_id: str
    check: str
    """Such as `context.forbidden:engineering-notes`."""
    baseline: Literal["PASS", "FAIL", "UNKNOWN"]
    candidate: Literal["PASS", "FAIL", "UNKNOWN"]
    message: str


class MaterialState(Struct, gc=False):
    material: str
    layer: str
    path: str
    revision: str | None
    """None for a provider that returned no text."""
    state: State
    reason: str
    rendered: bool
    tokens: int


class Explanation(Struct, kw_only=True):
    """The state of each material in one context resolution."""

    coordinates: dict[str, Any]
    at: datetime
    tokens: int
    budget: int | None
    materials: list[MaterialState]
    left_out: int = 0
    """The number of materials omitted from `materials` in a sample."""


class Sample(Struct):
    case_id: str
    baseline: Explanation | None
    candidate: Explanation


class ContextReport(Struct, kw_only=True):
    baseline: ContextMetrics | None
    candidate: ContextMetrics
    changed_assertions: list[AssertionChange]
    samples: list[Sample]
    """A few cases, first those whose assertions changed or failed."""
