"""Group failed traces by failure signature."""

import re
from collections.abc import Sequence

import msgspec

from replaygate.errors import UsageError
from replaygate.grading.diff.effects import is_failed_call, list_visible_calls
from replaygate.grading.factory import create_grader
from replaygate.grading.grader import Grader
from replaygate.grading.offline import count_started_turns, grade_offline, truncate_turns
from replaygate.inputs.project import Project
from replaygate.model.case import Expect
from replaygate.model.digest import compute_digest, shorten_id
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Trace
from replaygate.sdk.effects import WRITE_EFFECTS
from replaygate.sdk.values import to_text
from replaygate.workflows.guards.contracts import find_unexecuted_tools
from replaygate.workflows.guards.create import UnsuitableTraceError, create_guard
from replaygate.workflows.guards.edit import SavedCase
from replaygate.workflows.guards.repository import CaseRepository
from replaygate.workflows.guards.runs import matches_agent

MAX_ERROR_LENGTH = 200
# What differs between two occurrences of one error: quoted values, addresses, and words with a digit.
_VARIABLE_PARTS = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|\S*(?:://|@)\S+|[\w.:/-]*\d(?:[\w.:/-]*\w)?""")


class FailureCluster(msgspec.Struct):
    id: str
    """The digest of the next four fields, which is stable as traces are added and removed."""
    agent: str | None
    checks: list[str]
    error: str | None
    """The run's error, else its first tool error, with the values masked."""
    tools: list[str]
    """The tools that write and were called."""
    traces: list[str] = []
    """Shortest first."""
    guards: list[str] = []
    """The guards that some of these traces fail."""


def mask_error(error: str) -> str:
    return _VARIABLE_PARTS.sub("*", " ".join(error.split())[: 2 * MAX_ERROR_LENGTH])[:MAX_ERROR_LENGTH]


def find_failure_clusters(project: Project, where: Sequence[str] = ()) -> list[FailureCluster]:
    """Return the clusters of failed traces, largest first.

    `where` selects the failed traces; the default is those that fail any check.
    """
    repository = CaseRepository(project)
    grader = create_grader(repository.config)
    by_input: dict[str, list[LoadedCase]] = {}
    for loaded in repository.cases:
        if loaded.turns and (loaded.case.expect.tools or loaded.case.expect.output or loaded.case.is_guard):
            by_input.setdefault(compute_digest(loaded.case.input), []).append(loaded)
    clusters: dict[str, FailureCluster] = {}
    lengths = {}
    for trace in repository.traces.iter_matching(where=where):
        cases = [
            loaded
            for loaded in by_input.get(compute_digest(trace.input), ())
            if matches_agent(loaded, trace.agent)
        ]
        trace_cluster = _build_cluster(truncate_turns(trace, count_started_turns(trace)), cases, grader)
        if where or trace_cluster.checks or trace_cluster.guards:
            cluster = clusters.setdefault(trace_cluster.id, trace_cluster)
            cluster.traces.append(trace.id)
            cluster.guards = sorted({*cluster.guards, *trace_cluster.guards})
            lengths[trace.id] = len(trace.steps)
    for cluster in clusters.values():
        cluster.traces.sort(key=lambda name: (lengths[name], name))
    return sorted(clusters.values(), key=lambda cluster: (-len(cluster.traces), cluster.id))


def promote_cluster(
    project: Project,
    cluster_id: str,
    expect: Expect | None = None,
    *,
    where: Sequence[str] = (),
    case_id: str | None = None,
    environment: str | None = None,
) -> SavedCase:
    """Create a guard from the cluster's shortest trace that fails the contract."""
    cluster = next(
        (cluster for cluster in find_failure_clusters(project, where) if cluster.id == cluster_id), None
    )
    if cluster is None:
        raise UsageError(
            f"there is no cluster {cluster_id}; give the same --where as to `replaygate traces clusters`"
        )
    errors = []
    for trace_id in cluster.traces:
        try:
            return create_guard(project, trace_id, expect, case_id=case_id, environment=environment)
        except UnsuitableTraceError as error:
            errors.append(error)
    raise UsageError(f"no trace of cluster {cluster_id} can be the guard's source. The first: {errors[0]}")


def _build_cluster(trace: Trace, cases: list[LoadedCase], grader: Grader) -> FailureCluster:
    rules = grader.rules
    calls = list_visible_calls(trace, rules)
    failed = [call for call in calls if is_failed_call(call, rules)]
    checks = {f"tools.error:{call.name}" for call in failed}
    checks |= {f"tools.never_run:{name}" for name in find_unexecuted_tools(trace)}
    checks |= {"raised"} if trace.error is not None else set()
    guards = []
    for loaded in cases:
        failures = grade_offline(grader, msgspec.structs.replace(loaded, recording=None), trace).failures
        if loaded.case.kind != "guard":
            checks |= {failure.check for failure in failures}
        elif failures:  # not in the signature, so that promoting a cluster does not split it
            guards.append(loaded.id)
    error = trace.error or next((call.error or to_text(call.result) for call in failed), None)
    writes = sorted({call.name for call in calls if rules.get_effect(call.name) in WRITE_EFFECTS})
    signature = (trace.agent, sorted(checks), error and mask_error(error), writes)
    return FailureCluster(shorten_id(compute_digest(signature)), *signature, guards=guards)
