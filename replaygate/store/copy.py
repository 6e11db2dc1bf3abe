"""Copy one store into another, in an order that leaves the target consistent if the copy is interrupted."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from replaygate.errors import CorruptObjectError, StoreError
from replaygate.model.digest import DIGEST_LENGTH, digest_bytes
from replaygate.store.backend import Backend
from replaygate.store.keys import (
    CACHE_PREFIX,
    ENDS_PREFIX,
    LOGS_PREFIX,
    OBJECTS_PREFIX,
    RECORDS_PREFIX,
    format_entry_key,
    get_last_entry_key,
    parse_entry_number,
)
from replaygate.store.store import Store, unseal_payload

BATCH_SIZE = 64  # objects held in memory at once
DIGEST_PATTERN = re.compile(rb"[0-9a-f]{%d}" % DIGEST_LENGTH)


class CopyCounts(Struct):
    copied: int
    present: int
    """Keys that the target already had."""


def copy_store(
    source_store: Store,
    target_store: Store,
    *,
    replace_records: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> dict[str, CopyCounts]:
    """Copy the keys that `target_store` lacks, read each back, and return the counts by namespace.

    Nothing is written if the two stores conflict.
    """
    source, target = source_store.backend, target_store.backend
    if source.location == target.location:
        raise StoreError(f"the source and the target are both {source.location}; name two stores")
    # Read in the reverse of the write order, so that a source in use yields no dangling reference.
    ends = _read_keys(source, source.list_keys(ENDS_PREFIX))
    logs, records = _read_sealed(source, LOGS_PREFIX), _read_sealed(source, RECORDS_PREFIX)
    cache, objects = source.list_keys(CACHE_PREFIX), source.list_keys(OBJECTS_PREFIX)
    if not (logs or records or cache or objects):
        raise StoreError(f"there is no store at {source.location}, or it is empty; check the source")
    _require_no_gaps(source, logs)
    _require_ends(source, logs, ends)
    new_entries = _select_new_entries(logs, target)
    new_records = _select_new_records(records, target, replace=replace_records)

    steps: list[tuple[str, int, Callable[[], int]]] = [
        ("objects", len(objects), lambda: _copy_objects(source, target, objects)),
        ("records", len(records), lambda: _write_and_verify(target, new_records)),
        ("logs", len(logs), lambda: _append_entries(target, new_entries)),
        ("cache", len(cache), lambda: _copy_cache(source, target, cache)),
    ]
    counts = {}
    for namespace, total, copy in steps:
        progress(f"copying {namespace}: {total}")
        copied = copy()
        counts[namespace] = CopyCounts(copied, total - copied)
    _write_and_verify(target, ends)
    return counts


def _read_keys(backend: Backend, keys: Sequence[str]) -> dict[str, bytes]:
    return {key: data for key, data in zip(keys, backend.get_many(keys), strict=True) if data is not None}


def _read_sealed(source: Backend, prefix: str) -> dict[str, bytes]:
    items = _read_keys(source, source.list_keys(prefix))
    for key, data in items.items():
        try:
            unseal_payload(key, data)
        except CorruptObjectError:
            raise _create_corrupt_error(source, key) from None
    return items


def _require_no_gaps(source: Backend, logs: Mapping[str, bytes]) -> None:
    for key in logs:
        prefix = f"{key.rpartition('/')[0]}/"
        number = parse_entry_number(prefix, key)
        if number > 1 and format_entry_key(prefix, number - 1) not in logs:
            raise _create_corrupt_error(source, format_entry_key(prefix, number - 1))


def _require_ends(source: Backend, logs: Mapping[str, bytes], ends: Mapping[str, bytes]) -> None:
    for key, data in ends.items():
        try:
            last = get_last_entry_key(key, int(unseal_payload(key, data)))
        except CorruptObjectError:
            raise _create_corrupt_error(source, key) from None
        if last not in logs:
            raise _create_corrupt_error(source, last)


def _select_new_entries(logs: Mapping[str, bytes], target: Backend) -> dict[str, bytes]:
    """Return the entries of `logs` that `target` lacks.

    The source logs must extend the target's, because an older source could restore data that retention
    removed.
    """
    present = _read_keys(target, target.list_keys(LOGS_PREFIX))
    for key, data in present.items():
        if logs.get(key) != data:
            raise _create_diverged_error(target, key)
    return {key: data for key, data in logs.items() if key not in present}


def _select_new_records(records: Mapping[str, bytes], target: Backend, *, replace: bool) -> dict[str, bytes]:
    present = _read_keys(target, list(records))
    if not replace and (differing := [key for key, data in present.items() if data != records[key]]):
        raise StoreError(
            f"{len(differing)} of the records in {target.location} differ from the source's, such as "
            f"{differing[0]}; nothing was copied. Pass --replace-records if the source's are right"
        )
    return {key: data for key, data in records.items() if present.get(key) != data}


def _copy_objects(source: Backend, target: Backend, keys: Sequence[str]) -> int:
    """Copy the objects that `target` lacks, and return their count.

    An object that contains another's digest, such as a build manifest, is written after that object.
    """
    pending = [
        key
        for batch in iter_batches(keys)
        for key in _find_missing_or_corrupt(batch, _read_keys(target, batch))
    ]
    total = len(pending)
    while pending:
        pending_digests = {key[-DIGEST_LENGTH:].encode() for key in pending}
        deferred_keys = []
        for batch in iter_batches(pending):
            items = _read_keys(source, batch)
            if corrupt_keys := _find_missing_or_corrupt(batch, items):
                raise _create_corrupt_error(source, corrupt_keys[0])
            ready = {
                key: data
                for key, data in items.items()
                if pending_digests.isdisjoint(DIGEST_PATTERN.findall(data))
            }
            _write_and_verify(target, ready)
            deferred_keys += [key for key in batch if key not in ready]
        pending = deferred_keys  # shorter each time: content digests cannot form a cycle
    return total


def _find_missing_or_corrupt(keys: Sequence[str], objects: Mapping[str, bytes]) -> list[str]:
    return [key for key in keys if key not in objects or not key.endswith(f"/{digest_bytes(objects[key])}")]


def _append_entries(target: Backend, entries: Mapping[str, bytes]) -> int:
    # Write sequentially: an interruption must leave no gap, and a concurrent writer's entry must abort the
    # copy.
    for key, data in entries.items():
        if not target.create(key, data) and target.get(key) != data:
            raise _create_diverged_error(target, key)
    _require_stored(target, entries)
    return len(entries)


def _copy_cache(source: Backend, target: Backend, keys: Sequence[str]) -> int:
    """Copy the cache keys that `target` lacks.

    The cache is disposable, but its live trials cost money to rerun.
    """
    absent = sorted(set(keys) - set(target.list_keys(CACHE_PREFIX)))
    return sum(_write_and_verify(target, _read_keys(source, batch)) for batch in iter_batches(absent))


def _write_and_verify(target: Backend, items: Mapping[str, bytes]) -> int:
    target.put_many(items)
    _require_stored(target, items)
    return len(items)


def _require_stored(target: Backend, items: Mapping[str, bytes]) -> None:
    stored = _read_keys(target, list(items))
    for key, data in items.items():
        if stored.get(key) != data:
            raise CorruptObjectError(
                f"{key} read back from {target.location} is not what was written; copy again"
            )


def iter_batches(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + BATCH_SIZE] for start in range(0, len(keys), BATCH_SIZE))


def _create_corrupt_error(source: Backend, key: str) -> CorruptObjectError:
    return CorruptObjectError(f"{key} in {source.location} is missing or damaged; run `replaygate fsck`")


def _create_diverged_error(target: Backend, key: str) -> StoreError:
    return StoreError(
        f"{target.location} has diverged from the source or is ahead of it: the source lacks its {key}. "
        "Two histories cannot be mixed; copy into an empty directory or prefix"
    )
