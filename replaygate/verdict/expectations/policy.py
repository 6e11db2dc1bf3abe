"""Run the suite that a policy's `expectations` names. Like the policy, it comes from the baseline."""

import posixpath
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import polars as pl

from replaygate.errors import UsageError
from replaygate.inputs.builds.build import Build
from replaygate.inputs.documents.parser import read_document
from replaygate.model.config import Policy
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding, Severity
from replaygate.model.text import format_count, to_single_line
from replaygate.verdict.expectations.costs import compute_case_costs
from replaygate.verdict.expectations.validation import (
    Expectation,
    compile_expectation,
    describe_expectation,
    list_expectation_columns,
    validate_frame,
)

_SEVERITIES: dict[str, Severity] = {"critical": "block", "warning": "warn", "info": "info"}


class _Expectation(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    kwargs: dict[str, Any]
    severity: Literal["critical", "warning", "info"] = "critical"
    # Great Expectations saves these too.
    id: Any = None
    meta: Any = None
    notes: Any = None
    description: Any = None
    rendered_content: Any = None


class _Suite(msgspec.Struct):
    expectations: list[_Expectation]


def collect_expectation_findings(
    policy: Policy, baseline: Build | None, candidate: Build, deltas: pl.DataFrame, trials: pl.DataFrame
) -> Iterator[Finding]:
    path, owner = policy.expectations, baseline or candidate
    next_paths = {environment.policy.expectations for environment in candidate.config.environments.values()}
    if path is None and next_paths == {None}:
        return
    table = deltas.select(~pl.selectors.nested()).join(
        compute_case_costs(trials), on="case_id", how="left", maintain_order="left"
    )
    # Once promoted, a suite that does not load would stop every later comparison.
    for next_path in filter(None, next_paths):
        _load_suite(candidate, next_path, table.columns)
    if path is None:
        return
    suite = _load_suite(owner, path, table.columns)
    if path in next_paths and _read_suite_file(candidate, path) != _read_suite_file(owner, path):
        yield Finding(FindingCode.POLICY_CHANGED, "warn", f"{path} changed; this run uses the baseline's")
    for failure in validate_frame(table, suite):
        message = f"{path}: {failure.expected} is not met: {failure.actual}"
        if failure.evaluated:
            yield Finding(FindingCode.EXPECTATION_FAILED, _SEVERITIES[failure.severity], message)
        else:
            yield Finding(FindingCode.EXPECTATION_UNKNOWN, "incomplete", message)
    yield from _collect_missing_value_findings(path, suite, table)


def _collect_missing_value_findings(
    path: str, suite: list[Expectation], table: pl.DataFrame
) -> Iterator[Finding]:
    """Yield findings for missing numbers, which Great Expectations lets pass any upper bound."""
    for expectation in suite:
        numeric_columns = [
            name for name in list_expectation_columns(expectation) if table.schema[name].is_numeric()
        ]
        for name in numeric_columns if "null" not in expectation["type"] else ():
            missing = pl.col(name).cast(pl.Float64).fill_nan(None).is_null()
            if count := table.filter(missing & pl.col("required")).height:
                problem = f"{name} is unknown for {format_count(count, 'required case')}"
                severity: Severity = "incomplete" if expectation["severity"] == "critical" else "warn"
                yield Finding(
                    FindingCode.EXPECTATION_UNKNOWN,
                    severity,
                    f"{path}: {describe_expectation(expectation)}: {problem}",
                )


def _read_suite_file(build: Build, path: str) -> bytes | None:
    return build.read_file(posixpath.normpath(path))


def _load_suite(build: Build, path: str, columns: list[str]) -> list[Expectation]:
    if (data := _read_suite_file(build, path)) is None:
        raise UsageError(f"policy.expectations names {path}, which is not a file of build {build.id}")
    document = read_document(path, data)
    suite: list[Expectation] = [
        {"type": entry.type, "kwargs": entry.kwargs, "severity": entry.severity}
        for entry in document.convert_single(_Suite).expectations
    ]
    if not suite:
        raise document.create_error("the suite has no expectations")
    for index, expectation in enumerate(suite):
        try:
            compile_expectation(expectation)
        except Exception as error:  # of Great Expectations, of pydantic, or a TypeError
            raise document.create_error(to_single_line(str(error)), path=["expectations", index]) from None
        if unknown := [name for name in list_expectation_columns(expectation) if name not in columns]:
            problem = f"the deltas have no column {unknown[0]!r}; they have {', '.join(columns)}"
            raise document.create_error(problem, path=["expectations", index])
    return suite
