"""Read and format the most recent journal entries."""

from collections.abc import Sequence
from itertools import islice

from replaygate.sdk.values import format_preview
from replaygate.store.store import JournalEntry, Store

_PAGE_SIZE = 32


def read_latest_entries(store: Store, count: int, events: Sequence[str]) -> list[tuple[int, JournalEntry]]:
    """Return the last `count` entries with their numbers, oldest first. Empty `events` matches all."""
    numbers = range(len(store.journal), 0, -1)
    page_size = _PAGE_SIZE if events else min(count, _PAGE_SIZE)
    pages = (numbers[start : start + page_size] for start in range(0, len(numbers), page_size))
    entries = (
        numbered_entry
        for page in pages
        for numbered_entry in zip(page, store.journal.read_entries(page), strict=True)
    )
    matching_entries = (
        numbered_entry for numbered_entry in entries if not events or numbered_entry[1].event in events
    )
    return list(islice(matching_entries, count))[::-1]


def format_journal_entry(number: int, entry: JournalEntry) -> str:
    details = entry.details
    if run := details.get("run"):
        details = {"verdict": run["verdict"], "build": run["spec"]["candidate"], "report": run["report"]}
    elif review := details.get("review"):
        details = {"build": details["build"]} | {name: review[name] for name in ("environment", "by")}
    formatted_details = " ".join(f"{name}={format_preview(value)}" for name, value in details.items())
    return f"{number:>5}  {entry.at:%Y-%m-%d %H:%M:%S}  {entry.event}  {formatted_details}"
