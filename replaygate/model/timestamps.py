from datetime import UTC, datetime


def parse_timestamp(text: str) -> datetime:
    """Parse an ISO 8601 date or time into UTC, assuming UTC if `text` has no time zone.

    Other formats are ambiguous and raise `ValueError`.
    """
    try:
        timestamp = datetime.fromisoformat(text.strip())
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise ValueError(f"{text!r} is not a date such as 2026-05-01 or 2026-05-01T09:30:00Z") from None
