"""The schema of case files: an input and its expectations."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, field

from replaygate.model.config import Count, Fraction, Positive, Text
from replaygate.model.judges import JudgeIdentity
from replaygate.model.patterns import check_patterns
from replaygate.model.timestamps import parse_timestamp
from replaygate.model.trace import Record

Kind = Literal["guard", "win", "failure"]


class Stub(Record):
    tool: Text
    args: dict[str, Any] | None = None
    """The stub matches calls that have these arguments; other arguments are ignored."""
    result: Any = UNSET
    error: str | None = None
    writes: dict[str, Any] | None = None
    """The values that the call assigns to state, by dotted path, such as `ctx.context.seat`."""

    def __post_init__(self) -> None:
        if (self.result is UNSET) == (self.error is None):
            raise ValueError(f"the stub for {self.tool} needs either `result` or `error`")


class OutputExpectation(Record):
    contains: list[Text] = []
    not_contains: list[Text] = []
    matches: list[Text] = []
    equals: Any = UNSET
    turns: Literal["last", "all"] = "last"
    """The turns whose answers are searched."""

    def __post_init__(self) -> None:
        if self.matches:
            check_patterns(*self.matches)

    def __bool__(self) -> bool:
        return bool(self.contains or self.not_contains or self.matches) or self.equals is not UNSET


class CallCount(Record):
    min: Count = 0
    max: Count | None = None

    def __post_init__(self) -> None:
        if self.max is None and not self.min:
            raise ValueError("a count needs `max`, or a `min` above 0")
        if self.max is not None and self.max < self.min:
            raise ValueError("`max` is below `min`")


class ArgumentRule(Record):
    tool: Text
    path: Text
    equals: Any = UNSET
    one_of: Annotated[list[Any], Meta(min_length=1)] | None = None
    matches: Text | None = None
    min: int | float | None = None
    max: int | float | None = None
    absent: bool | None = None

    def __post_init__(self) -> None:
        import jsonpath

        check_patterns(self.matches)
        try:
            jsonpath.compile(self.path, strict=True)
        except jsonpath.JSONPathError:
            raise ValueError(f"{self.path!r} is not a JSONPath such as $.amount") from None
        limits = (self.one_of, self.matches, self.min, self.max)
        constrained = self.equals is not UNSET or any(limit is not None for limit in limits)
        if not constrained and self.absent is None:
            raise ValueError("an argument rule needs equals, one_of, matches, min, max or absent")
        if constrained and self.absent:
            raise ValueError("an argument cannot be absent and have a value")


class ToolExpectation(Record):
    required: list[Text] = []
    forbidden: list[Text] = []
    sequence: list[Text] | None = None
    mode: Literal["strict", "in_order", "unordered", "subset", "superset"] = "in_order"
    calls: dict[str, CallCount] = {}
    args: list[ArgumentRule] = []
    tolerate_errors: bool | None = None

    def __post_init__(self) -> None:
        if self.sequence is None and self.mode != "in_order":
            raise ValueError("`mode` needs a `sequence`")
        if self.sequence == [] and self.mode in ("in_order", "superset"):
            raise ValueError(f"an empty sequence always matches in mode {self.mode}; use mode strict")

    def __bool__(self) -> bool:
        constraints = self.required or self.forbidden or self.calls or self.args
        return bool(constraints) or self.sequence is not None or self.tolerate_errors is False


class ContextExpectation(Record):
    require: list[Text] = []
    forbid: list[Text] = []
    max_tokens: Positive | None = None

    def __bool__(self) -> bool:
        return bool(self.require or self.forbid or self.max_tokens)


class Expect(Record):
    output: OutputExpectation | None = None
    tools: ToolExpectation | None = None
    context: ContextExpectation | None = None
    judges: list[Text] = []
    no_error: bool = False
    """Implicit in every case. Setting it allows a case to have no other expectation."""
    from_turn: Positive = 1
    """The first turn to check.

    Earlier turns are replayed, but their tool calls and answers are not checked.
    """

    @property
    def has_agent_checks(self) -> bool:
        return bool(self.output or self.tools or self.judges or self.no_error)


class Source(Record):
    """The trace that a historical case came from."""

    trace_id: str
    observation: str
    agent: str | None = None
    agent_version: str | None = None
    environment: str | None = None
    at: datetime | None = None
    input_digest: str | None = None


class Case(Record):
    id: Annotated[str, Meta(min_length=1, max_length=300)] | int
    kind: Kind = "win"
    status: Literal["confirmed", "draft"] = "confirmed"
    description: str | None = None
    input: Any = UNSET
    then: list[Any] = []
    recording: Text | None = None
    stubs: list[Stub] = []
    expect: Expect = field(default_factory=Expect)
    baseline_scores: dict[str, Fraction] = {}
    judged_by: list[JudgeIdentity] = []
    """The judge identities at the time the case was captured or last blessed."""
    environment: str | None = None
    at: str | None = None
    providers: dict[str, str] = {}
    source: Source | None = None
    metadata: dict[str, Any] = {}
    reproduced: str | None = None
    """The digest of the expectations and the source trace, as of the last time that trace was verified to
    fail them.
    """

    def __post_init__(self) -> None:
        if self.at is not None:
            self.at = parse_timestamp(self.at).isoformat().replace("+00:00", "Z")

    @property
    def runs_agent(self) -> bool:
        return self.input is not UNSET

    @property
    def required(self) -> bool:
        return self.kind != "failure" and self.status == "confirmed"

    @property
    def is_guard(self) -> bool:
        return self.kind == "guard" and self.status == "confirmed"

    @property
    def has_reference(self) -> bool:
        """Whether the recording's side effects and answers are expected too."""
        return self.kind == "win" and self.recording is not None


class Decision(Record):
    """A committed file that changes one obligation."""

    action: Literal["bless", "retire", "quarantine"]
    reason: Text
    old: str
    """The scenario digest of the case, or the digest of the setting, that it changes."""
    new: str | None = None
    case: str | None = None
    setting: str | None = None
    """`tool:NAME`, `scorer:NAME`, `judge:NAME`, `cascade`, `masks` or `tool_errors`."""
    recording: str | None = None
    """The digest of the blessed case's recording."""
    before: dict[str, str] = {}
    """What `old` omits: the level and content of a case, or the code of a tool or scorer."""
    after: dict[str, str] = {}
    """What `new` omits."""
    until: date | None = None
    at: datetime | None = None

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a decision needs a reason")
        if (self.case is None) == (self.setting is None):
            raise ValueError("a decision needs either `case` or `setting`")
        if (self.action == "quarantine") != (self.until is not None):
            raise ValueError("a quarantine, and no other decision, has an expiry under `until`")
        if (self.action == "bless") != (self.new is not None):
            raise ValueError("a blessing, and no other decision, has a digest under `new`")
