"""Parse the timestamp formats that logs use."""

from datetime import UTC, datetime, timedelta
from typing import Any

from replaygate.model.limits import RecordError
from replaygate.sdk.values import format_preview

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_nanoseconds(value: Any) -> int | None:
    """Return `value` as nanoseconds since the Unix epoch, or None if it is empty.

    It may be ISO 8601 (UTC by default), JavaScript's `[seconds, nanoseconds]`, or a Unix time in any unit.
    """
    if value is None or value == "":
        return None
    try:
        if isinstance(value, list):
            seconds, nanoseconds = value
            return int(seconds) * 10**9 + int(nanoseconds)
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            timestamp = datetime.fromisoformat(value.removesuffix(" UTC"))
            return (
                (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - EPOCH)
                // timedelta(microseconds=1)
                * 1000
            )
        number = value if isinstance(value, int | float) else float(value) if "." in value else int(value)
        # Seconds, milli-, micro- and nanoseconds cannot be confused for any date from 1973 to 5000.
        scale = next(10**power for power in (9, 6, 3, 0) if abs(number) * 10**power < 10**20)
        return int(number * scale)
    except (ValueError, TypeError, StopIteration) as error:
        raise RecordError(
            f"{format_preview(value)} is not a timestamp; expected ISO 8601 or a Unix time"
        ) from error


def to_datetime(epoch_nanoseconds: int | None) -> datetime | None:
    return None if epoch_nanoseconds is None else EPOCH + timedelta(microseconds=epoch_nanoseconds // 1000)
