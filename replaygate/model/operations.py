"""The `operations` section of replaygate.yaml: settings for Dagster sensors and schedules."""

from typing import Annotated

from msgspec import Meta

from replaygate.model.trace import Record


class NightlyBudget(Record):
    """Limits that apply separately to the nightly gate and to each environment's drift check."""

    max_trials: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        if not (self.max_trials or self.max_tokens or self.max_cost):
            raise ValueError("`nightly_live` needs `max_trials`, `max_tokens` or `max_cost`")


class OperationsConfig(Record):
    inbox: Annotated[str, Meta(min_length=1)] | None = None
    """A directory, or s3://BUCKET/PREFIX, whose trace files are imported."""
    settle_s: Annotated[float, Meta(ge=0)] = 10
    """How long files must stay unchanged before they are read."""
    poll_s: Annotated[int, Meta(ge=1)] = 15
    nightly: str = "0 2 * * *"
    timezone: str = "UTC"
    nightly_live: NightlyBudget | None = None
    keep_traces_days: Annotated[int, Meta(ge=1, le=36500)] | None = None

    def __post_init__(self) -> None:
        from zoneinfo import ZoneInfo

        if len(self.nightly.split()) != 5:
            raise ValueError(f"`nightly` is {self.nightly!r}; expected five cron fields, such as '0 2 * * *'")
        try:
            ZoneInfo(self.timezone)
        except KeyError, ValueError, OSError:
            raise ValueError(f"`timezone` is {self.timezone!r}; expected a name like Europe/Paris") from None
