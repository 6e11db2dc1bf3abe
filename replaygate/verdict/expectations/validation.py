"""Run expectations on a Polars frame. Great Expectations takes seconds to import, so it is lazy."""

import gc
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import polars as pl

Expectation = dict[str, Any]
"""As in a suite's JSON: `type`, `kwargs`, and optionally `severity`."""

_MAX_EXAMPLES = 5
_OMITTED_KWARGS = ("batch_id", "column", "column_A", "column_B", "column_list", "result_format")


class FailedExpectation(NamedTuple):
    expected: str
    actual: str
    severity: str
    """`critical`, `warning` or `info`."""
    evaluated: bool
    """False if the expectation raised, so that its result is unknown."""


def build_expectation(kind: str, **kwargs: object) -> Expectation:
    return {"type": f"expect_{kind}", "kwargs": kwargs}


def list_expectation_columns(expectation: Expectation) -> list[str]:
    kwargs = expectation["kwargs"]
    columns = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    return [*columns, *kwargs.get("column_list", ())]


def compile_expectation(expectation: Expectation) -> Any:
    """Return the Great Expectations object for `expectation`, raising if it is invalid.

    A suite that receives an invalid expectation as a dict only logs the error and drops it.
    """
    configuration = (
        _import_great_expectations().expectations.expectation_configuration.ExpectationConfiguration
    )
    return configuration(**expectation).to_domain_obj()


def validate_frame(frame: pl.DataFrame, expectations: Sequence[Expectation]) -> list[FailedExpectation]:
    """Return the `expectations` that `frame` fails. Its `case_id` column identifies offending rows."""
    batch = _create_batch_definition().get_batch({"dataframe": frame.to_pandas()})
    suite = _import_great_expectations().ExpectationSuite(
        name="replaygate", expectations=list(map(compile_expectation, expectations))
    )
    result_format = {"result_format": "SUMMARY", "partial_unexpected_count": _MAX_EXAMPLES}
    results = batch.validate(suite, result_format=result_format).results
    return [_build_failure(result, frame) for result in results if not result.success]


@cache
def _import_great_expectations() -> Any:
    """Import the library with the garbage collector disabled.

    The import creates many long-lived objects, and scanning them takes a quarter of its time.
    """
    gc_was_enabled = gc.isenabled()
    gc.disable()
    try:
        import great_expectations
    finally:
        gc.freeze()
        if gc_was_enabled:
            gc.enable()
    return great_expectations


@cache
def _create_batch_definition() -> Any:
    base = _import_great_expectations().data_context.types.base
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=base.ProgressBarsConfig(globally=False),
    )
    context = _import_great_expectations().get_context(project_config=config, mode="ephemeral")
    source = context.data_sources.add_pandas("replaygate")
    return source.add_dataframe_asset("table").add_batch_definition_whole_dataframe("whole")


def describe_expectation(expectation: Expectation) -> str:
    limits = [f"{key}={value}" for key, value in expectation["kwargs"].items() if key not in _OMITTED_KWARGS]
    return f"{expectation['type']}({', '.join([*list_expectation_columns(expectation), *limits])})"


def _build_failure(result: Any, frame: pl.DataFrame) -> FailedExpectation:
    config, details = result.expectation_config, result.result
    expected = describe_expectation({"type": config.type, "kwargs": config.kwargs})
    # One record, or one for each metric that raised.
    exception_records = [result.exception_info, *result.exception_info.values()]
    errors = [record["exception_message"] for record in exception_records if _is_error(record)]
    if errors:
        actual = f"it could not be evaluated: {errors[0]}"
    elif details.get("unexpected_count"):
        rows = zip(details["partial_unexpected_index_list"], details["partial_unexpected_list"], strict=False)
        examples = ", ".join(f"{frame['case_id'][int(row)]} ({value})" for row, value in rows)
        actual = f"{details['unexpected_count']:,} of {frame.height:,} rows, such as {examples}"
    else:
        actual = str(details.get("observed_value", "another value"))
    return FailedExpectation(expected, actual, config.severity.value, not errors)


def _is_error(record: Any) -> bool:
    return hasattr(record, "get") and bool(record.get("raised_exception"))
