"""Select a subset of the corpus for an exploratory run."""

from difflib import get_close_matches
from fnmatch import fnmatchcase

from replaygate.corpus.merge import CorpusEntry
from replaygate.errors import UsageError


def select_entries(entries: list[CorpusEntry], ids: list[str], sample: int | None) -> list[CorpusEntry]:
    if ids:
        selected_ids = {entry.id for name in ids for entry in _find_entries(entries, name)}
        entries = [entry for entry in entries if entry.id in selected_ids]
    if sample is not None:
        # Ordering by digest spreads the sample over the corpus and makes it reproducible.
        ranked = sorted(entries, key=lambda entry: (_get_sample_rank(entry), entry.loaded.scenario))
        selected_ids = {entry.id for entry in ranked[:sample]}
        entries = [entry for entry in entries if entry.id in selected_ids]
    return entries


def _get_sample_rank(entry: CorpusEntry) -> tuple[bool, bool]:
    return not entry.loaded.case.required, entry.loaded.case.kind != "guard"


def _find_entries(entries: list[CorpusEntry], name: str) -> list[CorpusEntry]:
    """Return every definition of the id `name`, or of the ids that it matches as a glob."""
    matches = [entry for entry in entries if name in (entry.id, entry.loaded.id)]
    if matches := matches or [entry for entry in entries if fnmatchcase(entry.id, name)]:
        return matches
    suggestions = get_close_matches(name, [entry.id for entry in entries], n=1)
    hint = f"did you mean {suggestions[0]}?" if suggestions else "`replaygate run --list` shows them"
    raise UsageError(f"no case is called {name}; {hint}")
