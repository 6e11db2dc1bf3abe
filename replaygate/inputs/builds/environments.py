"""Promotion logs. The last entry of an environment's log is its current build."""

from datetime import datetime
from typing import Literal

from replaygate.model.trace import Record
from replaygate.store.keys import LogKind, encode_key_segment
from replaygate.store.store import Log, Store


class Promotion(Record):
    build: str
    at: datetime
    guards: list[str] = []
    """The scenario digests of the build's confirmed guards, which later builds must also satisfy."""
    former_guards: dict[str, str] = {}
    """The obligations from earlier entries that this build lacks, each with the last build that had it."""
    action: Literal["promote", "rollback"] = "promote"
    baseline: str | None = None
    """The baseline that the build was gated against.

    A rollback copies this and the other fields from the build's promotion.
    """
    report: str | None = None
    verdict: str | None = None
    artifact_sha256: str | None = None
    attestation: str | None = None
    approved_by: str | None = None
    overridden_by: str | None = None
    reason: str = ""

    @property
    def obligations(self) -> dict[str, str]:
        """Every guard in the log up to this entry, mapped to the last build that had it."""
        return dict.fromkeys(self.guards, self.build) | self.former_guards


def get_promotion_log(store: Store, environment: str) -> Log[Promotion]:
    return Log(store, LogKind.ENVIRONMENTS.build_name(encode_key_segment(environment)), Promotion)


def read_current_build_id(store: Store, environment: str) -> str | None:
    last = get_promotion_log(store, environment).read_last()
    return last.build if last else None
