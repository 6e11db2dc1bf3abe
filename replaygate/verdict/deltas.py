"""The `case_deltas` stage: compute each case's status from the rows of `replays` only."""

import polars as pl
from polars import col, lit, when

from replaygate.model.config import Policy
from replaygate.model.trial import NO_SCORES, NOT_DETERMINISTIC
from replaygate.sdk.skip_reasons import NOT_REPLAYABLE
from replaygate.verdict.margin import SCORE_DECIMALS, is_at_least_margin

_NONDETERMINISTIC_DETAIL = (
    "the agent is not deterministic: replays of this case from the same recording ended differently"
)


def classify_cases(corpus: pl.DataFrame, replays: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Return one delta row for each case of `corpus`, including cases without trials."""
    trials = replays.lazy().drop("trace")
    baseline, candidate = (trials.filter(col("side") == side) for side in ("baseline", "candidate"))
    first_baseline = baseline.filter(col("attempt") == 0)
    attempts = (
        corpus.lazy()
        .join(candidate, on="case_id", how="left", maintain_order="left_right")
        .join(_select_baseline_columns(first_baseline), on="case_id", how="left", maintain_order="left")
        .join(
            _compute_score_changes(corpus.lazy(), first_baseline, candidate, policy),
            on=["case_id", "attempt"],
            how="left",
            maintain_order="left",
        )
    )
    return _aggregate_cases(
        _classify_attempts(attempts),
        _count_outcomes(baseline, "baseline"),
        _count_outcomes(candidate, "candidate"),
    ).collect()


def list_blocking_cases(deltas: pl.DataFrame) -> list[str]:
    """Return the ids of the cases that regressed, or that are required and failed."""
    failed = col("required") & (col("candidate_outcome") == "FAIL")
    return deltas.filter((col("status") == "regressed") | failed)["case_id"].to_list()


def _extract_field(column: str, field: str) -> pl.Expr:
    return col(column).list.eval(pl.element().struct.field(field))


def _select_baseline_columns(first_baseline: pl.LazyFrame) -> pl.LazyFrame:
    return first_baseline.select(
        "case_id",
        was=col("outcome"),
        was_skip=col("skip"),
        was_detail=col("detail"),
        was_failing=_extract_field("failures", "check"),
        was_effects=col("effects"),
    )


def _compute_score_changes(
    corpus: pl.LazyFrame, first_baseline: pl.LazyFrame, candidate: pl.LazyFrame, policy: Policy
) -> pl.LazyFrame:
    """Compare each score with the baseline's or, if it has none, with the case's `baseline_scores`."""

    def flatten_scores(frame: pl.LazyFrame, column: str, *keys: str) -> pl.LazyFrame:
        scored = frame.select("case_id", *keys, column).filter(col(column).list.len() > 0)
        return scored.explode(column).unnest(column)

    unblessed = first_baseline.join(corpus.filter(~col("blessed")), on="case_id", how="semi")
    reference = (
        pl.concat([flatten_scores(unblessed, "scores"), flatten_scores(corpus, "baseline_scores")])
        .unique(["case_id", "name"], keep="first")
        .rename({"value": "old"})
        .join(candidate.select("case_id", "attempt"), on="case_id")
    )
    changes = flatten_scores(candidate, "scores", "attempt").join(
        reference, on=["case_id", "attempt", "name"], how="full", coalesce=True
    )
    delta = col("delta")
    decreased = is_at_least_margin(-delta, policy.regress_margin, tolerance=0)
    increased = is_at_least_margin(delta, policy.promote_margin, tolerance=0)
    description = pl.format("{} {} → {}", "name", col("old").round(4), col("value").round(4))
    return (
        changes.with_columns(delta=(col("value") - col("old")).round(SCORE_DECIMALS))
        .sort("name")
        .group_by("case_id", "attempt")
        .agg(
            deltas=pl.struct("name", value=delta).filter(delta.is_not_null()),
            fell=description.filter(decreased),
            rose=description.filter(increased),
            vanished=col("name").filter(col("value").is_null()),
            unmatched=col("name").filter(col("old").is_null()),
        )
    )


def _is_nonempty(column: str) -> pl.Expr:
    return col(column).list.len().fill_null(0) > 0


def _classify_attempts(attempts: pl.LazyFrame) -> pl.LazyFrame:
    """Add a status and a skip reason to each of the candidate's trials."""
    failing, baseline_failing = _extract_field("failures", "check"), col("was_failing").fill_null([])
    attempts = attempts.with_columns(
        broken=failing.list.set_difference(baseline_failing),
        fixed=baseline_failing.list.set_difference(failing),
    )
    has_baseline = col("was").is_not_null()
    baseline_skipped = col("was_skip").is_not_null()
    # Context is checked without the agent, so the baseline's is known even where its run is not.
    context_regressed = col("broken").list.eval(pl.element().str.starts_with("context.")).list.any()
    had_passed = has_baseline & (~baseline_skipped | (col("was_skip") == NO_SCORES) | context_regressed)
    # Without a baseline result, a win or a guard is assumed to have passed, and a failure case is not.
    regressed = (_is_nonempty("broken") & (had_passed | (col("kind") != "failure"))) | _is_nonempty("fell")
    passed = col("outcome") == "PASS"
    nothing_compared = (
        col("scores_only")
        & ~_is_nonempty("deltas")
        & ~col("blessed")
        & (col("was") != "FAIL").fill_null(True)
    )
    skips = [
        (col("outcome").is_null(), lit(NOT_REPLAYABLE), lit("no trial came back for it")),
        (
            col("skip").is_not_null() & ~(col("required") & (col("outcome") == "FAIL")),
            col("skip"),
            col("detail"),
        ),
        (_is_nonempty("broken") & baseline_skipped, col("was_skip"), "on the baseline, " + col("was_detail")),
        (
            passed & _is_nonempty("vanished"),
            lit(NO_SCORES),
            "no scorer gives " + col("vanished").list.join(", "),
        ),
        (
            passed
            & (
                nothing_compared
                | (_is_nonempty("unmatched") & baseline_skipped & (col("origin") != "candidate"))
            ),
            lit(NO_SCORES),
            lit("neither a baseline trial nor `baseline_scores` has them"),
        ),
    ]
    attempts = attempts.with_columns(
        regressed=regressed,
        stopped=col("detail"),
        skip=when(~regressed).then(
            pl.coalesce(when(condition).then(reason) for condition, reason, _ in skips)
        ),
        detail=pl.coalesce(when(condition).then(detail) for condition, _, detail in skips),
        effects_changed=when(has_baseline & ~baseline_skipped & col("skip").is_null())
        .then(col("effects") != col("was_effects"))
        .otherwise(
            col("broken").list.eval(pl.element().str.contains(r"^effects\.(new|missing|reargued)")).list.any()
        )
        .fill_null(False),
        improved=(_is_nonempty("fixed") & col("skip").is_null()) | _is_nonempty("rose"),
    )
    return attempts.with_columns(
        status=when("regressed")
        .then(lit("regressed"))
        .when(col("skip").is_not_null())
        .then(lit("skipped"))
        .when("improved")
        .then(lit("improved"))
        .otherwise(lit("unchanged"))
    )


def _count_outcomes(trials: pl.LazyFrame, side: str) -> pl.LazyFrame:
    outcome = col("outcome")
    return trials.group_by("case_id").agg(
        when(outcome.min() == outcome.max())
        .then(outcome.first())
        .otherwise(lit("INCOMPLETE"))
        .alias(f"{side}_outcome"),
        (outcome == "PASS").sum().cast(pl.Int64).alias(f"{side}_passed"),
        pl.len().cast(pl.Int64).alias(f"{side}_trials"),
    )


def _aggregate_cases(attempts: pl.LazyFrame, baseline: pl.LazyFrame, candidate: pl.LazyFrame) -> pl.LazyFrame:
    result_key = pl.concat_str("status", "outcome", ignore_nulls=True)
    varies = col("varies")
    waived = (col("pending") & (col("baseline_outcome") == "FAIL")).fill_null(False)
    cases = (
        attempts.with_columns(varies=result_key.n_unique().over("case_id") > 1)
        .filter(col("attempt").eq_missing(col("attempt").min().over("case_id")))
        .join(baseline, on="case_id", how="left", maintain_order="left")
        .join(candidate, on="case_id", how="left", maintain_order="left")
        .with_columns(
            status=when(varies).then(lit("skipped")).otherwise("status"),
            skip=when(varies).then(lit(NOT_DETERMINISTIC)).otherwise("skip"),
            detail=when(varies).then(lit(_NONDETERMINISTIC_DETAIL)).otherwise("detail"),
        )
    )
    return cases.select(
        "case_id",
        "kind",
        "status",
        _build_reason().alias("reason"),
        "skip",
        "field",
        (col("required") & ~waived).alias("required"),
        (col("advisory") | waived).alias("advisory"),
        waived.alias("waived"),
        "origin",
        "trace_id",
        col("failures").fill_null([]),
        col("broken").fill_null([]),
        _is_nonempty("fell").alias("score_fell"),
        col("deltas").fill_null([]),
        "effects_changed",
        pl.selectors.matches("^(baseline|candidate)_(outcome|passed|trials)$"),
        "sampled",
        "latency_ms",
        "input_tokens",
        "output_tokens",
    )


def _build_reason() -> pl.Expr:
    status = col("status")
    messages = _extract_field("failures", "message").list.head(3).list.join("; ")
    stopped = when(col("stopped").is_not_null()).then("then replay stopped: " + col("stopped"))
    return (
        when(status == "skipped")
        .then(pl.format("{}: {}", "skip", "detail"))
        .when(status == "improved")
        .then(
            _join_parts(
                when(_is_nonempty("fixed")).then("now passes " + col("fixed").list.join(", ")),
                _join_list("rose"),
            )
        )
        .otherwise(_join_parts(_join_list("fell"), when(_is_nonempty("failures")).then(messages), stopped))
    )


def _join_list(column: str) -> pl.Expr:
    return when(_is_nonempty(column)).then(col(column).list.join(", "))


def _join_parts(*parts: pl.Expr) -> pl.Expr:
    return pl.concat_str(parts, separator="; ", ignore_nulls=True)
