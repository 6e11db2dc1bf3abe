"""Per-build metrics that are tracked across builds."""

import polars as pl

from replaygate.verdict.expectations.costs import compute_case_costs


def compute_trend_metrics(trials: pl.DataFrame) -> dict[str, float]:
    """Return the candidate's trend metrics, omitting unknown values.

    Cases have equal weight, regardless of their trial count.
    """
    graded = trials.filter(pl.col("side") == "candidate", pl.col("outcome") != "INCOMPLETE")
    cases = graded.group_by("case_id").agg(
        passed=(pl.col("outcome") == "PASS").mean(),
        tokens=(pl.col("input_tokens") + pl.col("output_tokens")).mean(),
    )
    cost = pl.col("cost_usd")
    metrics = cases.join(compute_case_costs(trials), on="case_id").select(
        pass_rate=pl.col("passed").mean().round(4),
        flaky_rate=pl.col("passed").is_between(0, 1, closed="none").mean().round(4),
        tokens_per_case=pl.col("tokens").mean().round(1),
        live_cost_per_case_usd=pl.when(cost.is_not_null().all()).then(cost.filter(cost > 0).mean().round(6)),
    )
    return {name: value for name, value in metrics.row(0, named=True).items() if value is not None}
