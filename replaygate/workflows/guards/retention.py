"""Backfill case artifacts, and prune traces while retaining the sources of cases."""

from datetime import datetime

import msgspec

from replaygate.corpus.artifacts import compute_artifact_id
from replaygate.inputs.project import Project
from replaygate.workflows.guards.artifacts import is_artifact_deleted, is_artifact_stored, store_version
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.runs import get_trace_timestamp


class BackfillResult(msgspec.Struct):
    """Case ids, grouped by the outcome of the backfill."""

    made: list[str] = []
    present: list[str] = []
    deleted: list[str] = []
    """Cases whose artifacts were deliberately deleted, and are not recreated."""
    needs_recapture: list[str] = []


class PruneResult(msgspec.Struct):
    """Trace ids, grouped by the outcome of pruning."""

    removed: list[str]
    kept_for_cases: list[str]
    """Expired traces that are retained because each is the only copy of a case's source."""


def backfill_artifacts(project: Project) -> BackfillResult:
    """Store the missing artifacts of guards and historical cases. No file of the project changes."""
    repository, store, result = CaseRepository(project), project.store, BackfillResult()
    for loaded in repository.cases:
        if not (loaded.case.kind == "guard" or loaded.case.source or loaded.case.recording):
            continue
        if repository.needs_recapture(loaded):
            result.needs_recapture.append(loaded.id)
            continue
        complete_case = repository.attach_source(loaded)
        artifact = compute_artifact_id(complete_case, repository.config)
        if is_artifact_deleted(store, artifact):
            result.deleted.append(loaded.id)
        else:
            (result.present if is_artifact_stored(store, artifact) else result.made).append(loaded.id)
            store_version(store, complete_case, repository.config, "backfill")
    if result.made:
        store.append_journal_entry("backfill", made=len(result.made), needs_recapture=result.needs_recapture)
    return result


def prune_traces(project: Project, before: datetime, *, dry_run: bool = False) -> PruneResult:
    """Delete the traces that ran before `before`. A trace without a timestamp uses its import time."""
    repository = CaseRepository(project)
    needed = {
        loaded.case.source.trace_id
        for loaded in repository.cases
        if loaded.case.source and not loaded.recording
    }
    expired = [entry.id for entry in repository.traces.list_entries() if get_trace_timestamp(entry) < before]
    pruned = PruneResult(
        [trace_id for trace_id in expired if trace_id not in needed],
        [trace_id for trace_id in expired if trace_id in needed],
    )
    if not dry_run:
        repository.traces.remove_traces(pruned.removed)
    return pruned
