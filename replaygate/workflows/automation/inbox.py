"""Import trace files from an inbox directory or bucket prefix. The files are never modified."""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from replaygate.errors import StoreError, UsageError
from replaygate.inputs.project import Project
from replaygate.inputs.traces.importer import TraceImport
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.digest import compute_digest
from replaygate.model.trace import Record
from replaygate.store.keys import RecordKind, decode_last_segment
from replaygate.store.temporary_directory import create_temporary_directory

_PARTIAL_FILE_SUFFIXES = (".tmp", ".part", ".partial", ".crdownload")


class InboxFile(NamedTuple):
    name: str
    size: int
    modified: float
    save_to: Callable[[Path], object]

    @property
    def key(self) -> str:
        """The identity of this version of the file.

        A file that grows or is replaced is imported again. The trace library deduplicates traces.
        """
        return compute_digest([self.name, self.size, self.modified])


class InboxReceipt(Record):
    name: str
    problem: str | None = None


class InboxImportResult(NamedTuple):
    receipts: list[InboxReceipt]
    new_traces: int


def list_pending_files(project: Project) -> list[InboxFile]:
    """Return the files that are not yet imported and have been unmodified for `settle_s`."""
    config = project.config.operations
    if config is None or config.inbox is None:
        return []
    inbox_files = (
        _list_bucket_files(config.inbox)
        if "://" in config.inbox
        else _list_directory_files(project.root / config.inbox)
    )
    imported_keys = set(map(decode_last_segment, project.store.list_keys(RecordKind.INBOX_RECEIPTS.prefix)))
    modified_cutoff = time.time() - config.settle_s
    return [
        inbox_file
        for inbox_file in inbox_files
        if _is_complete(inbox_file, modified_cutoff) and inbox_file.key not in imported_keys
    ]


def import_inbox(project: Project) -> InboxImportResult:
    """Import all pending files and store a receipt for each.

    The files are read together, because an exporter may split one trace's spans across several.
    """
    pending_files = list_pending_files(project)
    problems: dict[str, str] = {}
    with create_temporary_directory() as directory:
        files_by_copy_path = {}
        for index, inbox_file in enumerate(pending_files):
            copy_path = Path(directory, str(index), PurePosixPath(inbox_file.name).name)
            copy_path.parent.mkdir()
            try:
                inbox_file.save_to(copy_path)
                files_by_copy_path[str(copy_path)] = inbox_file
            except (FileNotFoundError, PermissionError) as error:
                problems[inbox_file.name] = f"{inbox_file.name} cannot be read: {error.strerror}"
        trace_import = TraceImport(project, list(map(Path, files_by_copy_path)), None, None)
    for record in trace_import.bad_records:
        name = files_by_copy_path[record.file].name
        problems.setdefault(name, str(record._replace(file=name)))
    # Receipts are written after the traces: a crash in between repeats the import, which is idempotent.
    receipts = [
        InboxReceipt(name=inbox_file.name, problem=problems.get(inbox_file.name))
        for inbox_file in pending_files
    ]
    for inbox_file, receipt in zip(pending_files, receipts, strict=True):
        project.store.replace_record(RecordKind.INBOX_RECEIPTS.build_key(inbox_file.key), receipt)
    return InboxImportResult(receipts, sum(outcome.new for outcome in trace_import.added))


def compute_library_version(project: Project) -> tuple[int, str]:
    """Return the number of traces in the library and their digest."""
    index = TraceRepository(project.store, project.redactor).list_entries()
    return len(index), compute_digest([(entry.id, entry.content) for entry in index])


def _is_complete(inbox_file: InboxFile, modified_cutoff: float) -> bool:
    is_hidden = any(part.startswith(".") for part in inbox_file.name.split("/"))
    return (
        inbox_file.modified <= modified_cutoff
        and not is_hidden
        and not inbox_file.name.endswith(_PARTIAL_FILE_SUFFIXES)
    )


def _list_directory_files(directory: Path) -> Iterator[InboxFile]:
    if not directory.is_dir():
        raise UsageError(f"operations.inbox: the directory {directory} does not exist; create it")
    for path in sorted(directory.rglob("*")):
        try:
            file_stat = path.stat()
        except OSError:
            continue  # renamed since the listing, or a broken link
        if path.is_file():
            name = path.relative_to(directory).as_posix().encode(errors="replace").decode()
            yield InboxFile(name, file_stat.st_size, file_stat.st_mtime, partial(shutil.copyfile, path))


def _list_bucket_files(location: str) -> Iterator[InboxFile]:
    from replaygate.store.bucket import LOCATION_PATTERN
    from replaygate.store.connection import Connection

    if not (parts := LOCATION_PATTERN.fullmatch(location)):
        raise StoreError("operations.inbox must be a directory or s3://BUCKET/PREFIX")
    connection, bucket, prefix = Connection(location), parts[1], f"{parts[2]}/" if parts[2] else ""
    client = connection.client

    def download_object(key: str, path: Path) -> None:
        connection.call_with_retries(f"read {key}", lambda: client.fget_object(bucket, key, str(path)))

    for item in connection.call_with_retries(
        "list", lambda: list(client.list_objects(bucket, prefix, recursive=True))
    ):
        if (key := item.object_name) and item.last_modified and not key.endswith("/"):
            modified = item.last_modified.timestamp()
            yield InboxFile(key.removeprefix(prefix), item.size or 0, modified, partial(download_object, key))
