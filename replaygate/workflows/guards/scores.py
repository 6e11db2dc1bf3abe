"""Check a stored run against its case's `baseline_scores`, as the gate does without a baseline."""

from replaygate.inputs.builds.build import Build
from replaygate.inputs.project import Project
from replaygate.model.case import Case
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Trace
from replaygate.model.trial import NO_SCORES, Failure, Grade
from replaygate.trials.scorers import score_traces
from replaygate.verdict.margin import SCORE_DECIMALS, is_at_least_margin


def check_baseline_scores(
    project: Project, build: Build, loaded: LoadedCase, trace: Trace, grade: Grade
) -> None:
    """Score `trace`, and add a failure to `grade` for each score that regressed.

    `grade` already has the judges' scores. A run that raised has failed, and is not scored.
    """
    if trace.error is not None:
        return
    config, case = build.config, loaded.case
    (scored,) = score_traces(project, build, [(case, trace)])
    scored.record_problems(grade)
    scores = scored.scores | {score.name: score.value for score in grade.scores}
    margin = config.environments[case.environment or config.default_environment].policy.regress_margin
    for name, baseline_score in case.baseline_scores.items():
        if name not in scores:
            grade.mark_incomplete(NO_SCORES, f"no scorer gives {name}")
        elif is_at_least_margin(round(baseline_score - scores[name], SCORE_DECIMALS), margin, tolerance=0):
            grade.failures.append(Failure(f"score:{name}", f"{name} {baseline_score:g} → {scores[name]:g}"))
            grade.outcome = "FAIL"


def describe_score_checks(case: Case) -> list[str]:
    return [
        f"{name} is not `regress_margin` below {baseline_score:g}."
        for name, baseline_score in case.baseline_scores.items()
    ]
