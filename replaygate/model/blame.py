"""The result of blame analysis for one regressed case."""

from typing import Literal

from msgspec import Struct

Kind = Literal["one", "pair", "independent", "several", "unknown"]


class CaseBlame(Struct):
    case_id: str
    culprits: list[str]
    """Ids of rules and other materials, paths of files, and settings as `replaygate.yaml:agent.env`."""
    kind: Kind
    """`pair`: two changes fail only together.

    `independent`: each fails the case alone. `several`: a larger subset.
    """
    reason: str
    """A sentence that states the conclusion, or why there is none."""
    helps: list[str] = []
    """The ids of cases that have a better result with `culprits` than without."""
    sampled: bool = False
    trials: int = 0
    """The number of partial-build trials that the result is based on, including stored ones."""
