"""The first round of live trials, which a shard can run independently of other cases' results."""

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.inputs.project import Project
from replaygate.model.trial import TrialAbort
from replaygate.sdk.skip_reasons import BUDGET_ENDED
from replaygate.trials.budget import Budget
from replaygate.trials.progress import Progress
from replaygate.trials.sampled.rounds import TrialOrder
from replaygate.trials.sampled.runner import open_sampled_runner
from replaygate.trials.sampled.scheduler import SamplingScheduler
from replaygate.trials.sampled.selection import select_sampled_cases
from replaygate.verdict.sampled_evidence import SampledEvidence
from replaygate.verdict.trial_rows import TrialRow


class _FirstRoundScheduler(SamplingScheduler):
    def _run_round(self, requests: list[TrialOrder], evidence: SampledEvidence) -> None:
        super()._run_round(requests, evidence)
        self._executor.abort_reason = TrialAbort(
            BUDGET_ENDED, "later rounds are planned over the whole corpus"
        )


def run_first_round(
    project: Project, comparison: Comparison, rows: list[TrialRow], budget: Budget, live_texts: ProviderTexts
) -> None:
    """Run the first round for cases that have no live trial yet. `rows` are their hermetic trials."""
    progress = Progress()
    with open_sampled_runner(project, comparison, budget, live_texts) as runner:
        unsampled_cases = [
            case
            for case in select_sampled_cases(comparison, rows)
            if not any(
                runner.store.load_trials(target.store_key) for target in runner.build_targets(case).values()
            )
        ]
        _FirstRoundScheduler(runner, progress).run_cases(unsampled_cases)
