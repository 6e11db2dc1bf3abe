"""Garbage collection. Logs, registered builds and everything they refer to are permanent.

A gate does not rewrite an object that is already stored, so an object's age does not prove that no new
reference is imminent. An unreferenced object is therefore first *retired*: visible to readers, but not to
writers. A collection one grace period later deletes it, or restores it if it is referenced by then.
"""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta

import msgspec

from replaygate.errors import CorruptObjectError
from replaygate.store.concurrency import map_concurrently
from replaygate.store.keys import (
    DISPOSABLE_PREFIXES,
    CacheKind,
    ObjectKind,
    RecordKind,
    get_original_key,
    get_retired_key,
    is_object_key,
)
from replaygate.store.store import Store
from replaygate.trials.cache import has_billed_trials
from replaygate.workflows.maintenance.fsck import StoreScan
from replaygate.workflows.maintenance.key_schema import COLLECTABLE_PREFIXES

_JUDGE_CACHE_PREFIXES = (CacheKind.JUDGE_RESPONSES.prefix, CacheKind.JUDGE_DECISIONS.prefix)


class GcPlan(msgspec.Struct):
    """The keys that one garbage collection deletes, retires and restores."""

    deleted: list[str]
    staged: list[str]
    """Partially written files of a directory store, which are also deleted."""
    retired: list[str]
    restored: list[str]
    freed_bytes: int
    paid_kept: int
    """The number of stale keys that are retained because they contain billed results."""


def plan_gc(store: Store, *, stale_after: timedelta, grace: timedelta, include_billed: bool) -> GcPlan:
    """Plan a garbage collection without modifying `store`.

    Stale results of billed calls are deleted only if `include_billed` is true. Raises if a key that is not
    disposable is corrupt or missing.
    """
    now = time.time()
    stats, grace_cutoff = store.stat_keys(), now - grace.total_seconds()
    free_keys, billed_keys = _find_stale_keys(
        store,
        {key: stat.modified for key, stat in stats.items()},
        min(grace_cutoff, now - stale_after.total_seconds()),
    )
    deleted = free_keys | billed_keys if include_billed else free_keys
    scan = StoreScan(store, stats, excluded_keys=deleted)
    problems = scan.find_problems(verify_all=False)
    if fatal_problems := [problem for problem in problems if not problem.key.startswith(DISPOSABLE_PREFIXES)]:
        raise CorruptObjectError(
            f"{fatal_problems[0].key} in the store is {fatal_problems[0].fault}, so reachability is unknown; "
            "nothing was removed. Run `replaygate fsck`"
        )
    deleted |= {problem.key for problem in problems}
    unreferenced = {
        key
        for key, stat in stats.items()
        if key.startswith(COLLECTABLE_PREFIXES)
        and key not in scan.referenced_by
        and stat.modified <= grace_cutoff
    }
    retired, restored = unreferenced if grace else set(), []
    deleted |= unreferenced - retired
    for key in (key for key in stats if key.startswith(ObjectKind.RETIRED.prefix)):
        original = get_original_key(key)
        if original in scan.referenced_by:
            restored.append(original)
        elif stats[key].modified <= grace_cutoff and original not in retired:
            deleted.add(key)
    staged_stats = store.stat_staged_files()
    staged = {path: stat.size for path, stat in staged_stats.items() if stat.modified <= grace_cutoff}
    freed_bytes = sum(stats[key].size for key in deleted) + sum(staged.values())
    retained_billed_count = 0 if include_billed else len(billed_keys)
    return GcPlan(
        sorted(deleted), sorted(staged), sorted(retired), sorted(restored), freed_bytes, retained_billed_count
    )


def apply_gc_plan(store: Store, plan: GcPlan) -> None:
    """Restore, delete and retire the keys in `plan`, and record the collection in the journal."""
    map_concurrently(lambda key: store.move_object(get_retired_key(key), key), plan.restored)
    # Pointers are deleted before the objects that they refer to.
    objects = [key for key in plan.deleted if is_object_key(key)]
    map_concurrently(store.delete_key, [key for key in plan.deleted if not is_object_key(key)])
    map_concurrently(store.delete_key, objects)
    map_concurrently(lambda key: store.move_object(key, get_retired_key(key)), plan.retired)
    store.delete_staged_files(plan.staged)
    if plan.deleted or plan.retired:
        store.append_journal_entry("gc", deleted=len(plan.deleted), retired=len(plan.retired))


def _find_stale_keys(
    store: Store, modified_times: dict[str, float], cutoff: float
) -> tuple[set[str], set[str]]:
    """Return the keys of groups unmodified since `cutoff`, as (free to recompute, billed).

    Evidence is deleted in entire groups, because a subset could support a different verdict.
    """

    def iter_stale_groups(
        prefix: str | tuple[str, ...], get_group: Callable[[str], str]
    ) -> Iterable[list[str]]:
        keys_by_group: dict[str, list[str]] = {}
        for key in modified_times:
            if key.startswith(prefix):
                keys_by_group.setdefault(get_group(key), []).append(key)
        return (keys for keys in keys_by_group.values() if all(modified_times[key] <= cutoff for key in keys))

    free_keys = {
        key for keys in iter_stale_groups(CacheKind.ASSETS.prefix, _get_parent_prefix) for key in keys
    }
    billed_keys = {
        key
        for keys in (
            *iter_stale_groups(_JUDGE_CACHE_PREFIXES, str),
            *iter_stale_groups(RecordKind.LIVE_TRIALS.prefix, _get_comparison_id),
        )
        for key in keys
    }
    for keys in iter_stale_groups(CacheKind.TRIALS.prefix, _get_parent_prefix):
        (billed_keys if has_billed_trials(store, keys) else free_keys).update(keys)
    return free_keys, billed_keys


def _get_parent_prefix(key: str) -> str:
    return key.rpartition("/")[0]


def _get_comparison_id(key: str) -> str:
    """Return the key component that both builds' live trials share within one comparison."""
    return key.rpartition("/")[2].partition("-")[0]
