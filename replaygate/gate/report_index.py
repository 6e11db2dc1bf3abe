"""Look up stored reports."""

import re
from collections.abc import Iterator
from operator import attrgetter

from replaygate.errors import UsageError
from replaygate.gate.report_store import StoredRun, open_compare_log, open_run_log, parse_journal_run
from replaygate.model.digest import DIGEST_LENGTH
from replaygate.model.report import Report
from replaygate.store.concurrency import map_concurrently
from replaygate.store.keys import LogKind, ObjectKind
from replaygate.store.store import Log, Store

_MIN_PREFIX_LENGTH = 6


def iter_gate_runs(store: Store) -> Iterator[StoredRun]:
    """Iterate lazily over the comparisons of builds, most recently finished first."""
    return (parse_journal_run(entry) for entry in store.journal.iter_newest_first() if entry.event == "run")


def list_stored_runs(store: Store) -> list[StoredRun]:
    """Return all stored runs, including those of `compare`, latest first."""
    candidates = {
        key.removeprefix(LogKind.RUNS.prefix).partition("/")[0]
        for key in store.list_keys(LogKind.RUNS.prefix)
    }
    logs = [open_compare_log(store), *(open_run_log(store, candidate) for candidate in candidates)]
    runs = [run for entries in map_concurrently(Log.read_all, logs) for run in reversed(entries)]
    return sorted(runs, key=lambda run: run.at, reverse=True)


def find_report(store: Store, prefix: str | None) -> str:
    """Return the id of the report that `prefix` identifies.

    `prefix` is matched against report ids, then against candidate ids (selecting the latest report). If it is
    None, the most recent report is returned.
    """
    if prefix is None:
        return _find_last_report(store)
    prefix = prefix.lower()
    if re.fullmatch(f"[0-9a-f]{{{DIGEST_LENGTH}}}", prefix):  # as in every link, and it needs no search
        if store.has_key(ObjectKind.REPORTS.build_key(prefix)):
            return prefix
        if run := open_run_log(store, prefix).read_last():
            return run.report
    if not (runs := list_stored_runs(store)):
        raise _build_no_reports_error(store)
    for get_id in (attrgetter("report"), attrgetter("spec.candidate")):
        matches = [run for run in runs if get_id(run).startswith(prefix)]
        if len(prefix) >= _MIN_PREFIX_LENGTH and len(set(map(get_id, matches))) == 1:
            return matches[0].report
    raise UsageError(
        f"{prefix!r} names no single report or gated build; give {_MIN_PREFIX_LENGTH} or more characters "
        "of an id that `replaygate report --list` shows"
    )


def find_report_run(store: Store, report: Report) -> StoredRun | None:
    """Return the stored run that produced `report`, or None."""
    runs = reversed(
        (open_run_log(store, report.candidate) if report.environment else open_compare_log(store)).read_all()
    )
    return next((run for run in runs if run.at == report.evaluation.instant), None)


def _find_last_report(store: Store) -> str:
    for entry in store.journal.iter_newest_first():
        if entry.event in ("run", "compare"):
            return parse_journal_run(entry).report if entry.event == "run" else entry.details["report"]
    raise _build_no_reports_error(store)


def _build_no_reports_error(store: Store) -> UsageError:
    return UsageError(f"{store.location} has no reports; make one with `replaygate run`")
