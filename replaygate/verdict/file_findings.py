"""Findings about the files that trials write."""

from collections.abc import Iterator

from replaygate.model.agent_metadata import AgentMetadata
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.model.trial import Side
from replaygate.verdict.trial_rows import TrialRow

_MAX_NAMED_FILES = 10


def collect_file_findings(
    metadata: dict[Side, AgentMetadata],
    rows: dict[Side, dict[str, list[TrialRow]]],
    writable_paths: list[str],
) -> Iterator[Finding]:
    """Yield a finding for the import, and for each case, after which the builds leave different files."""
    if writable_paths and metadata:
        message = f"trials may really write to {', '.join(writable_paths)}; those writes are not compared"
        yield Finding(FindingCode.WRITABLE_PATHS, "info", message)
    if len(metadata) < 2:
        return
    if names := _format_differences(metadata["baseline"].files, metadata["candidate"].files):
        yield Finding(
            FindingCode.FILES_DIFFER, "warn", f"importing the builds leaves different files: {names}"
        )
    for case_id, (candidate_row, *_) in rows["candidate"].items():
        baseline, candidate = rows["baseline"][case_id][0].trial.run, candidate_row.trial.run
        # An aborted trial lacks files only because it ended early.
        if baseline.files != candidate.files and not (baseline.stop or candidate.stop):
            names = _format_differences(baseline.files or {}, candidate.files or {})
            yield Finding(
                FindingCode.FILES_DIFFER, "warn", f"the builds leave different files: {names}", case_id
            )


def collect_uncontained_findings(metadata: dict[Side, AgentMetadata], names: set[str]) -> Iterator[Finding]:
    """Yield a finding for what ran uncontained: `names` in this run, and those that stored trials used."""
    if all_names := sorted(names.union(*(entry.uncontained for entry in metadata.values()))):
        message = f"{', '.join(all_names)} ran uncontained, so their writes and connections were not checked"
        yield Finding(FindingCode.RAN_UNCONTAINED, "info", message)


def _format_differences(baseline: dict[str, str], candidate: dict[str, str]) -> str:
    """List the files whose digests differ, each with the build that changed it if only one did."""
    names = sorted({name for name, _ in baseline.items() ^ candidate.items()})
    labels = [
        name
        if name in baseline and name in candidate
        else f"{name} ({'baseline' if name in baseline else 'candidate'} only)"
        for name in names[:_MAX_NAMED_FILES]
    ]
    omitted_count = len(names) - len(labels)
    return ", ".join(labels) + (f" and {omitted_count:,} more" if omitted_count else "")
