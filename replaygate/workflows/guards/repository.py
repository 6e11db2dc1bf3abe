"""Read the cases of a project's working tree."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from replaygate.corpus.loader import CaseReader, list_case_paths, resolve_recording_path
from replaygate.errors import UsageError
from replaygate.grading.offline import is_renewed
from replaygate.inputs.builds.snapshot import snapshot_tree
from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.digest import digest_bytes
from replaygate.model.loaded_case import LoadedCase, Recording
from replaygate.model.trace import Trace


class _LenientReader(CaseReader):
    """Reads a case whose recording is missing, so that it can be recaptured."""

    def load_recording(self, name: str, case_path: str) -> Recording | None:
        present = self._read_file(resolve_recording_path(name, case_path)) is not None
        return super().load_recording(name, case_path) if present else None


class CaseRepository:
    """A snapshot of the working tree's cases. Create a new instance to see later changes."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.build = snapshot_tree(project)
        self.config = self.build.config
        self.cases = _LenientReader(self.config, self.build.read_file).read_files(list_case_paths(self.build))

    @cached_property
    def traces(self) -> TraceRepository:
        return TraceRepository(self.project.store, self.project.redactor)

    def get_case(self, case_id: str) -> LoadedCase:
        if match := next((loaded for loaded in self.cases if loaded.id == case_id), None):
            return match
        similar_ids = get_close_matches(case_id, [loaded.id for loaded in self.cases], n=1)
        hint = f"did you mean {similar_ids[0]}?" if similar_ids else "`replaygate case list` shows them"
        raise UsageError(f"no case is called {case_id}; {hint}")

    def get_file_version(self, loaded: LoadedCase) -> str:
        return digest_bytes(self.build.read_file(loaded.path) or b"")

    def preview_case(self, files: dict[str, bytes], path: str, case_id: str) -> LoadedCase:
        """Return the case as it would load after `files` are written."""
        reader = _LenientReader(self.config, lambda name: files.get(name) or self.build.read_file(name))
        return next(loaded for loaded in reader.read_files([path]) if loaded.id == case_id)

    def is_available(self, case_id: str, paths: Iterable[str]) -> bool:
        """Return whether `case_id` and `paths` are unused.

        Paths are compared case-insensitively, as on some file systems.
        """
        existing_paths = {path.lower() for path in self.build.files}
        return all(loaded.id != case_id for loaded in self.cases) and not any(
            path.lower() in existing_paths or (self.project.root / path).exists() for path in paths
        )

    def to_absolute_paths(self, files: dict[str, bytes]) -> dict[Path, bytes]:
        return {(self.project.root / path).resolve(): data for path, data in files.items()}

    def load_stored_source(self, loaded: LoadedCase) -> Trace | None:
        """Return the source trace of `loaded`, if the store still has it unchanged."""
        source = loaded.case.source
        if source is None or source.trace_id not in self._trace_ids:
            return None
        trace = self.traces.get_trace(source.trace_id)
        return trace if trace.observation_digest == source.observation else None

    def attach_source(self, loaded: LoadedCase) -> LoadedCase:
        """Return `loaded` with its stored source trace replacing a missing or renewed recording."""
        trace = self.load_stored_source(loaded) if is_renewed(loaded.case) or not loaded.recording else None
        return replace(loaded, recording=Recording("", trace)) if trace else loaded

    def needs_recapture(self, loaded: LoadedCase) -> bool:
        """Return whether `loaded` came from a trace of which no complete copy remains."""
        recording = self.attach_source(loaded).recording
        return bool(recording.trace.incomplete if recording else loaded.case.source or loaded.case.recording)

    @cached_property
    def _trace_ids(self) -> set[str]:
        return {entry.id for entry in self.traces.list_entries()}
