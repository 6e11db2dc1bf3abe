import polars as pl


def compute_case_costs(trials: pl.DataFrame) -> pl.DataFrame:
    """Return each case's mean `cost_usd` per live candidate trial: 0 if replayed, null if unknown."""
    candidate_trials = trials.filter(pl.col("side") == "candidate")
    if "cost_usd" not in candidate_trials.columns:
        return candidate_trials.select("case_id").unique().with_columns(cost_usd=pl.lit(0.0))
    cost = pl.when(pl.col("purpose").is_null()).then(0.0).otherwise("cost_usd")
    graded = pl.col("outcome") != "INCOMPLETE"
    mean_cost = pl.when(cost.is_not_null().all()).then(
        cost.filter(graded | pl.col("purpose").is_null()).mean()
    )
    return candidate_trials.group_by("case_id").agg(cost_usd=mean_cost)
