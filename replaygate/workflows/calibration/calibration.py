"""Measure the cascade, and each of its judges individually, against labelled pairs."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from replaygate.errors import UsageError
from replaygate.grading.judges.cascade import classify_response
from replaygate.grading.judges.judges import Judges
from replaygate.model.judges import Agreement, Calibration, JudgeResponse, PairResult
from replaygate.sdk.effects import ToolRules
from replaygate.verdict.judge_summary import summarize_tiers
from replaygate.workflows.calibration.labels import LabelledPair


def calibrate_judges(judges: Judges, pairs: Iterable[LabelledPair], rules: ToolRules) -> Calibration:
    """Return the agreement of the cascade and of each judge with the labels of `pairs`.

    Every judge evaluates every pair, including pairs that the cascade would not send to it.
    """
    if not judges.cascade:
        raise UsageError(
            "replaygate.yaml has no `cascade`; list the judges to measure there, cheap to strong"
        )
    cascade_results: list[PairResult] = []
    results_by_judge: dict[str, list[PairResult]] = {judge_id: [] for judge_id in judges.cascade}
    responses: list[JudgeResponse] = []
    for pair in pairs:
        decision = judges.judge_equivalence(pair.reference, pair.candidate, rules)
        cascade_results.append(
            PairResult(id=pair.id, label=pair.label, outcome=decision.outcome, reasons=decision.reasons)
        )
        for judge_id, results in results_by_judge.items():
            cascade_response = next(
                (response for response in decision.opinions if response.judge.id == judge_id), None
            )
            response = cascade_response or judges.fetch_response(
                judge_id, pair.reference, pair.candidate, rules
            )
            responses.append(replace(response, tier=judges.cascade.index(judge_id) + 1))
            reasons = response.reasons if response.error is None else [response.error]
            results.append(
                PairResult(id=pair.id, label=pair.label, outcome=classify_response(response), reasons=reasons)
            )
    return Calibration(
        cascade=compute_agreement("cascade", cascade_results),
        judges=[compute_agreement(judge_id, results) for judge_id, results in results_by_judge.items()],
        spend=summarize_tiers(responses),
    )


def compute_agreement(judge: str, results: list[PairResult]) -> Agreement:
    """Return the agreement rate, Cohen's kappa and error counts of `results`."""
    mismatches = [result for result in results if result.outcome != result.label]
    labels, outcomes = (
        Counter(result.label for result in results),
        Counter(result.outcome for result in results),
    )
    observed = (len(results) - len(mismatches)) / len(results)
    chance_agreement = sum(labels[label] * outcomes[label] for label in labels) / len(results) ** 2
    mismatch_counts = Counter(mismatch.outcome for mismatch in mismatches)
    return Agreement(
        judge=judge,
        pairs=len(results),
        agreement=observed,
        kappa=(observed - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else None,
        false_passes=mismatch_counts["pass"],
        false_fails=mismatch_counts["fail"],
        undecided=mismatch_counts["unavailable"],
        misses=mismatches,
    )
