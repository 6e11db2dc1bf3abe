"""Choose among recorded steps that equal a call, independently of thread and task scheduling.

Every candidate already equals the call, so the choice cannot make a changed call or request match.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from replaygate.sdk.branches import (
    Branch,
    are_concurrent,
    get_branch_id,
    get_current_branch,
    sequence_numbers,
)
from replaygate.sdk.tool_requests import ToolRequest, link_tool_requests

Json = dict[str, Any]


def get_concurrent_branch() -> Branch | None:
    """Return the caller's branch, or None if its turn has started no thread, job or task."""
    branch = get_current_branch()
    return branch if branch and (branch.parent or branch.children) else None


class CallMatcher:
    def __init__(self, steps: list[Json]) -> None:
        self._steps = steps
        # By `id(step)`: the caller's branch, its label and the sequence number when the step was served.
        self._served: dict[int, tuple[Branch, str, int]] = {}
        self._reordered_reads: dict[int, list[str]] = {}

    def mark_served(self, step: Json, branch: Branch) -> None:
        self._served[id(step)] = branch, branch.get_label(), next(sequence_numbers)

    def select_step(self, candidates: list[Json], branch: Branch) -> Json:
        """Return the step for a call from `branch`. `candidates` are equal, unused and in recorded order."""
        candidates = [step for step in candidates if step.get("turn") == candidates[0].get("turn")]
        if len(candidates) == 1:
            return candidates[0]
        requested = self._filter_by_reply(candidates, branch)
        branch_id = get_branch_id(branch.path)
        if self._has_labels:
            for step in requested or candidates:
                if get_branch_id(step.get("branch")) == branch_id:
                    earlier_steps = candidates[: [id(other) for other in candidates].index(id(step))]
                    if requested or all(self._were_concurrent(step, other) for other in earlier_steps):
                        return step
                    return candidates[0]
        if requested:
            return self._select_by_call_index(requested, branch)
        return candidates[0]

    def find_reordered_writes(
        self, read: Json, writes: list[Json], used_ids: set[int], branch: Branch
    ) -> list[Json] | None:
        """Return the `writes` whose order relative to `read` differs from the recording.

        Return None if one of them is not concurrent with `read`, or no reply to `branch` requested `read`.
        Between calls that the agent's own code makes, a lock or an event may be what sets the order.
        """
        if not self._filter_by_reply([read], branch):
            return None
        indexes = self._step_indexes
        reordered = [
            write for write in writes if (id(write) in used_ids) != (indexes[id(write)] < indexes[id(read)])
        ]
        for write in reordered:
            if not self._were_concurrent(read, write):
                return None
            served = self._served.get(id(write))
            if id(write) in used_ids and not (served and are_concurrent(served[1], branch.get_label())):
                return None
        return reordered

    def require_concurrency(self, writes: list[Json], branch: Branch) -> None:
        """Store that a read from `branch` was served on condition that `writes` are concurrent with it."""
        for write in writes:
            self._reordered_reads.setdefault(id(write), []).append(branch.get_label())

    def violates_concurrency(self, write: Json, branch: Branch) -> bool:
        labels = self._reordered_reads.get(id(write), ())
        return not all(are_concurrent(label, branch.get_label()) for label in labels)

    def _were_concurrent(self, left: Json, right: Json) -> bool:
        if left.get("turn") != right.get("turn"):
            return False
        if self._has_labels:
            return are_concurrent(left.get("branch"), right.get("branch"))
        if id(left) not in self._requests or id(right) not in self._requests:
            return False
        left_request, right_request = self._requests[id(left)], self._requests[id(right)]
        first, second = left_request.conversation, right_request.conversation
        if first is second:
            return left_request.model_step == right_request.model_step
        return first[0] < second[-1] and second[0] < first[-1]

    def _filter_by_reply(self, candidates: list[Json], branch: Branch) -> list[Json]:
        """Return the candidates that were requested by the served reply closest to `branch`."""
        lineage = list(branch.iterate_lineage())
        distances: dict[int, int] = {}
        for step in candidates:
            request = self._requests.get(id(step))
            if request and (served := self._served.get(id(self._steps[request.model_step]))):
                ancestors = set(served[0].iterate_lineage())
                # A reply that a concurrent sibling received belongs to another conversation.
                if served[0] in lineage or not are_concurrent(served[1], branch.get_label()):
                    distances[request.model_step] = sum(ancestor not in ancestors for ancestor in lineage)
        if not distances:
            return []
        model_step = min(distances, key=distances.__getitem__)
        return [
            step
            for step in candidates
            if (request := self._requests.get(id(step))) and request.model_step == model_step
        ]

    def _select_by_call_index(self, candidates: list[Json], branch: Branch) -> Json:
        """The n-th branch started after a reply is taken to run the reply's n-th tool call."""
        model_step = self._steps[self._requests[id(candidates[0])].model_step]
        reply_number = self._served[id(model_step)][2]
        sibling_indexes = [
            sum(
                reply_number < sibling.sequence_number < ancestor.sequence_number
                for sibling in parent.children
            )
            for ancestor in branch.iterate_lineage()
            if (parent := ancestor.parent) and ancestor.sequence_number > reply_number
        ]
        if not sibling_indexes:
            return candidates[0]
        by_index = {self._requests[id(step)].call_index: step for step in candidates}
        if step := by_index.get(next(filter(None, sibling_indexes), 0)):
            return step
        return by_index[sorted(by_index)[self._compute_rank(candidates, branch)]]

    def _compute_rank(self, candidates: list[Json], branch: Branch) -> int:
        """Count the earlier concurrent siblings that have yet to make the call; 0 if some never will."""
        first = candidates[0]
        # A live trial looks a read up before it serves it, so a candidate may already be marked as served.
        served_ids = self._served.keys() - {id(step) for step in candidates}
        callers = {
            ancestor
            for step in self._steps
            if id(step) in served_ids
            and all(step.get(field) == first.get(field) for field in ("name", "arguments"))
            for ancestor in self._served[id(step)][0].iterate_lineage()
        }
        for ancestor in branch.iterate_lineage():
            if ancestor.parent is None or ancestor in callers:
                break
            pending = [
                sibling
                for sibling in ancestor.parent.children
                if sibling is ancestor
                or (
                    sibling.function_name == ancestor.function_name
                    and not (sibling.is_finished or sibling in callers)
                    and are_concurrent(sibling.path, ancestor.path)
                )
            ]
            if rank := pending.index(ancestor):
                return rank if len(pending) <= len(candidates) else 0
        return 0

    @cached_property
    def _has_labels(self) -> bool:
        return any(step.get("branch") for step in self._steps)

    @cached_property
    def _requests(self) -> dict[int, ToolRequest]:
        return link_tool_requests(self._steps)

    @cached_property
    def _step_indexes(self) -> dict[int, int]:
        return {id(step): index for index, step in enumerate(self._steps)}
