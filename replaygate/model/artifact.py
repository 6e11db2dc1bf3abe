"""Records for stored case versions and for the results of grading runs against them."""

from datetime import datetime
from typing import Literal

from replaygate.model.case import Case
from replaygate.model.config import Coordinates
from replaygate.model.digest import FORMAT
from replaygate.model.judges import JudgeConfig, JudgeResponse
from replaygate.model.trace import Record, Trace
from replaygate.model.trial import Failure, Outcome

Mode = Literal["recorded", "hermetic", "sampled"]
"""The origin of a run: imported or recorded from the agent, or a hermetic or sampled gate trial."""


class Artifact(Record):
    """One version of a case, with everything needed to grade it. Its id is the digest of its JSON."""

    case: Case
    notice: str
    coordinates: Coordinates = {}
    recording: Trace | None = None
    judges: dict[str, JudgeConfig] = {}
    format: int = FORMAT


class Version(Record):
    """An entry in a case's log of versions."""

    number: int
    artifact: str
    at: datetime
    cause: str
    """`guard`, `edit`, `recapture`, `backfill`, or `file` for a version first seen in the case's file."""
    observation: str | None = None
    """The observation digest of the source trace."""


class Receipt(Record, omit_defaults=False):
    """The result of grading one stored run against one case version."""

    case_id: str
    run_id: str
    verdict: Outcome
    verifies: bool
    """Whether the run verifies a fix: it passes a version that the source trace fails."""
    version: int
    artifact: str
    mode: Mode
    checks: list[str]
    """The case's expectations, formatted as sentences."""
    failures: list[Failure]
    unknown: str | None
    """The reason why a check could not be evaluated."""
    judges: list[JudgeResponse]
    limits: list[str]
    at: datetime
