"""Grade a stored trace against a complete contract, including judge and context checks."""

from typing import NamedTuple

import msgspec

from replaygate.grading import context
from replaygate.grading.factory import create_grader, create_judge_grader
from replaygate.grading.offline import get_source_trace, grade_offline
from replaygate.inputs.builds.build import Build
from replaygate.inputs.context.materials import load_materials
from replaygate.inputs.project import Project
from replaygate.model.case import ContextExpectation
from replaygate.model.judges import JudgeDecision, JudgeResponse
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Trace
from replaygate.model.trial import Failure, Grade, TrialAbort
from replaygate.sdk.skip_reasons import NOT_REPLAYABLE
from replaygate.sdk.values import to_text


class GradedTrace(NamedTuple):
    grade: Grade
    judge_responses: list[JudgeResponse]


def grade_stored_trace(
    project: Project, build: Build, loaded: LoadedCase, trace: Trace, abort: TrialAbort | None = None
) -> GradedTrace:
    """Grade `trace` against the case `loaded`, calling the case's judges if it has any."""
    grader, expect = create_grader(build.config), loaded.case.expect
    grade, judge_responses = grade_offline(grader, loaded, trace, abort), []
    if grader.needs_judges(loaded) and abort is None and not trace.incomplete:
        grade = create_judge_grader(project, grader).complete_grade(loaded, trace, grade, over_redacted=False)
        decisions = msgspec.json.decode(grade.rulings or "{}", type=dict[str, JudgeDecision])
        judge_responses = [response for decision in decisions.values() for response in decision.opinions]
    if expect.context:
        _check_context(grade, expect.context, project, build, trace)
    if grade.failures:
        grade.outcome = "FAIL"
    return GradedTrace(grade, judge_responses)


def grade_source_trace(project: Project, build: Build, loaded: LoadedCase) -> Grade | None:
    """Grade the case's source trace, or return None if it has no recording."""
    trace = get_source_trace(loaded)
    return grade_stored_trace(project, build, loaded, trace).grade if trace else None


def _check_context(
    grade: Grade, expect: ContextExpectation, project: Project, build: Build, trace: Trace
) -> None:
    """Add failures of `expect` to `grade`.

    A trace does not list its materials, so its system prompts are searched for their text.
    """
    prompts = {
        to_text(settings["system"]) for _, settings, _ in trace.iter_requests() if settings.get("system")
    }
    bodies = {material.id: material.body for material in load_materials(build)}
    for name in (*expect.require, *expect.forbid):
        if not prompts or name not in bodies:
            reason = f"the project has no material {name}" if prompts else "the trace has no system prompt"
            grade.mark_incomplete(NOT_REPLAYABLE, f"its context cannot be checked: {reason}")
            continue
        body = project.redactor.redact_text(bodies[name]).strip()
        present = any(body in prompt for prompt in prompts)
        if name in expect.require and not present:
            grade.failures.append(Failure(f"{context.MISSING}:{name}", f"the system prompt lacks {name}"))
        if name in expect.forbid and present:
            grade.failures.append(Failure(f"{context.FORBIDDEN}:{name}", f"the system prompt holds {name}"))
    if expect.max_tokens:
        grade.mark_incomplete(
            NOT_REPLAYABLE, "`context.max_tokens` is checked on a build, by `replaygate run`"
        )
