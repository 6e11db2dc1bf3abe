"""Invariants of the tables between stages, independent of the agent's behaviour.

Null and NaN pass a range check and an empty table passes almost any check, so values and rows are required
explicitly.
"""

from typing import get_args

import polars as pl

from replaygate.model.case import Kind
from replaygate.model.report import Status
from replaygate.model.trial import Outcome, Side
from replaygate.verdict.expectations.validation import (
    Expectation,
    FailedExpectation,
    build_expectation,
    list_expectation_columns,
    validate_frame,
)


def check_corpus(corpus: pl.DataFrame, expected_count: int) -> list[FailedExpectation]:
    """Return the failed expectations of `corpus`, which must have `expected_count` rows."""
    suite = [
        build_expectation("table_row_count_to_equal", value=expected_count),
        build_expectation("column_values_to_be_unique", column="case_id"),
        *_expect_not_null("case_id", "required", "scenario"),
        *_expect_in_set("kind", Kind),
    ]
    return _validate_columns(corpus, suite) + _check_score_range(corpus, "baseline_scores", 0)


def check_replays(replays: pl.DataFrame, corpus: pl.DataFrame) -> list[FailedExpectation]:
    suite = [
        build_expectation("compound_columns_to_be_unique", column_list=["case_id", "side", "attempt"]),
        *_expect_not_null("case_id", "attempt"),
        *_expect_in_set("side", Side),
        *_expect_in_set("outcome", Outcome),
    ]
    candidate_ids = (
        replays.filter(pl.col("side") == "candidate").select("case_id").unique(maintain_order=True)
    )
    return (
        _validate_columns(replays, suite)
        + _check_score_range(replays, "scores", 0)
        + _check_one_row_per_case(corpus, candidate_ids, "has_a_trial")
    )


def check_deltas(deltas: pl.DataFrame, corpus: pl.DataFrame) -> list[FailedExpectation]:
    suite = [
        *_expect_not_null("case_id", "required"),
        *_expect_in_set("status", Status),
        *_expect_in_set("kind", Kind),
    ]
    skipped = deltas.filter(pl.col("status") == "skipped")
    return [
        *_validate_columns(deltas, suite),
        *_validate_columns(skipped, _expect_not_null("skip", "reason")),
        *_check_score_range(deltas, "deltas", -1),
        *_check_one_row_per_case(corpus, deltas, "deltas_of_the_case"),
    ]


def _expect_not_null(*columns: str) -> list[Expectation]:
    return [build_expectation("column_values_to_not_be_null", column=column) for column in columns]


def _expect_in_set(column: str, values: object) -> list[Expectation]:
    in_set = build_expectation("column_values_to_be_in_set", column=column, value_set=list(get_args(values)))
    return [*_expect_not_null(column), in_set]


def _check_score_range(frame: pl.DataFrame, column: str, min_value: int) -> list[FailedExpectation]:
    scored = frame.select("case_id", column).filter(pl.col(column).list.len() > 0).explode(column)
    values = scored.with_columns(pl.col(column).struct.field("value").alias(column))
    in_range = build_expectation(
        "column_values_to_be_between", column=column, min_value=min_value, max_value=1
    )
    return _validate_columns(values, [*_expect_not_null(column), in_range])


def _check_one_row_per_case(corpus: pl.DataFrame, rows: pl.DataFrame, name: str) -> list[FailedExpectation]:
    """Check that each case of `corpus` has exactly one of `rows`, and that each row has a case."""
    obligations = corpus.select("case_id", in_corpus=pl.lit(True))
    counts = obligations.join(rows.group_by("case_id").len(name), on="case_id", how="full", coalesce=True)
    exactly_once = build_expectation("column_values_to_be_in_set", column=name, value_set=[1])
    return _validate_columns(
        counts.with_columns(pl.col(name).fill_null(0)), [exactly_once, *_expect_not_null("in_corpus")]
    )


def _validate_columns(frame: pl.DataFrame, suite: list[Expectation]) -> list[FailedExpectation]:
    """Validate `frame` against `suite`, converting only the referenced columns to pandas."""
    used_columns = {
        "case_id",
        *(column for expectation in suite for column in list_expectation_columns(expectation)),
    }
    return validate_frame(frame.select(sorted(used_columns)), suite)
