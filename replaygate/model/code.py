"""The `code:` section of replaygate.yaml."""

from typing import Annotated

from msgspec import Meta

from replaygate.model.trace import Record

Positive = Annotated[int, Meta(ge=1)]


class CodeConfig(Record):
    test_command: str | list[str] | None = None
    """A shell command or an argument list. Default: detected from the project's files."""
    junit: str | None = None
    """A glob of the JUnit files that the command writes. pytest needs none."""
    timeout_s: Annotated[float, Meta(gt=0)] = 1800
    """The timeout for one run of the test suite."""
    high_blast_radius: Positive = 3
    """The minimum number of dependents for a change to have a high blast radius."""
    max_candidates: Positive = 5
    """The maximum number of characterization candidates; the rest are reported as remaining risk."""
    judge: str | None = None
    """Which of `judges` tries to refute a change. Default: the cascade's last, else the first."""
