"""Pool the reads in a project's recordings, for live trials that make reads their own recording lacks."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from replaygate.corpus.comparison import Comparison
from replaygate.corpus.grading_config import GradingConfig
from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import TraceRepository
from replaygate.model.trace import Trace
from replaygate.sdk.effects import ToolRules, find_nested_steps
from replaygate.sdk.live_fixtures import collect_initial_reads

MAX_STORED_TRACES = 2000


def collect_pooled_reads(traces: Iterable[Trace], rules: ToolRules) -> list[dict[str, Any]]:
    """Return each distinct read once. Conflicting reads are all included, so that none of them is served."""
    reads = {}
    for trace in traces:
        steps = msgspec.to_builtins(trace.steps)
        nested_steps = find_nested_steps([(step.get("parent"), step.get("name")) for step in steps], rules)
        for read in () if trace.incomplete else collect_initial_reads(steps, nested_steps, rules):
            reads[msgspec.json.encode(read)] = read
    return list(reads.values())


def iter_project_recordings(
    project: Project, comparison: Comparison, grading_config: GradingConfig
) -> Iterator[Trace]:
    """Return the cases' recordings and the latest stored traces.

    A recording that the candidate adds is used only for the candidate's own cases.
    """
    cases = comparison.baseline_cases
    if grading_config.owner is not comparison.baseline:
        cases = cases + comparison.candidate_cases
    repository = TraceRepository(project.store, project.redactor)
    stored = map(repository.load_trace, repository.list_entries()[-MAX_STORED_TRACES:])
    return chain((loaded.recording.trace for loaded in cases if loaded.recording), stored)
