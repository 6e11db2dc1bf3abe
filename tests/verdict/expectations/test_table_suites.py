"""Great Expectations: each built-in expectation on bad data, and a user's suite in the verdict."""

import json

import polars as pl
import pytest
from support.dagster_deployment import CASES, Deployment, create_shop_project
from support.project import ProjectFixture

from replaygate.inputs.project import Project
from replaygate.verdict.expectations import table_suites
from replaygate.verdict.tables import load_table
from replaygate.workflows.api import Gate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    project = create_shop_project(ProjectFixture(tmp_path_factory.mktemp("suites")))
    store = Project.open(project.root).store
    return {name: load_table(store, table) for name, table in Gate(project.root).run().tables.items()}


def check_table(tables, name, frame):
    if name == "eval_corpus":
        return table_suites.check_corpus(frame, 3)
    return (table_suites.check_replays if name == "replays" else table_suites.check_deltas)(
        frame, tables["eval_corpus"]
    )


def set_column(column, value):
    return lambda frame: frame.with_columns(pl.Series(column, [value] * frame.height, frame.schema[column]))


def set_score(column, value):
    return set_column(column, [{"name": "accuracy", "value": value}])


@pytest.mark.parametrize(
    ("name", "corrupt", "expected_message"),
    [
        ("eval_corpus", set_column("case_id", "same"), "to_be_unique(case_id)"),
        ("eval_corpus", set_column("kind", "loss"), "to_be_in_set(kind"),
        ("eval_corpus", pl.DataFrame.clear, "row_count"),
        ("eval_corpus", set_score("baseline_scores", 2.0), "to_be_between(baseline_scores"),
        ("replays", set_column("side", "candidate"), "compound_columns_to_be_unique"),
        ("replays", set_column("outcome", None), "not_be_null(outcome)"),
        ("replays", set_score("scores", float("nan")), "not_be_null(scores)"),
        ("replays", set_score("scores", None), "not_be_null(scores)"),
        ("replays", set_score("scores", -0.1), "to_be_between(scores"),
        ("replays", pl.DataFrame.clear, "has_a_trial"),
        ("case_deltas", lambda frame: frame.head(2), "deltas_of_the_case"),
        ("case_deltas", set_column("case_id", "stranger"), "in_corpus"),
        ("case_deltas", set_column("status", "fine"), "to_be_in_set(status"),
        ("case_deltas", set_column("status", "skipped"), "not_be_null(skip)"),
        ("case_deltas", set_score("deltas", -1.5), "to_be_between(deltas"),
    ],
)
def test_every_expectation_fails_on_invalid_data(tables, name, corrupt, expected_message):
    assert check_table(tables, name, tables[name]) == []
    failures = check_table(tables, name, corrupt(tables[name]))
    assert any(expected_message in failure.expected and failure.evaluated for failure in failures), failures


def build_max_expectation(column="latency_ms", limit=250, **extra_fields):
    kwargs = {"column": column, "max_value": limit}
    return {"type": "expect_column_values_to_be_between", "kwargs": kwargs} | extra_fields


def build_suite_file(*expectations):
    return {"limits.json": json.dumps({"name": "limits", "expectations": expectations}, indent=2)}


def create_policy_project(project, *expectations):
    environments = {"production": {"policy": {"expectations": "limits.json"}}}
    return create_shop_project(
        project.write_files(build_suite_file(*expectations)), environments=environments
    )


def add_latency(project):
    wait = '    "where" in message and __import__("time").sleep(0.3)\n'
    return project.edit_file("agent.py", '    return f"', wait + '    return f"')


def test_a_latency_limit_blocks_in_the_cli_and_dagster_and_a_candidate_cannot_raise_it(project):
    assert create_policy_project(project, build_max_expectation()).run_gate().verdict == "PASS"
    report = add_latency(project).write_files(build_suite_file(build_max_expectation(limit=9000))).run_gate()
    assert (report.verdict, report.get_codes()) == ("BLOCK", {"EXPECTATION_FAILED", "POLICY_CHANGED"})
    assert "1 of 3 rows, such as status" in report.get_message("EXPECTATION_FAILED")
    assert "EXPECTATION_FAILED" in Deployment(project).run_gate().get_metadata("regression_report")["why"]
    assert (
        project.write_files({"limits.json": None})
        .edit_file("replaygate.yaml", "limits.json", "null")
        .run_gate()
        .verdict
        == "BLOCK"
    )


def test_a_suite_that_great_expectations_saved_is_read_with_its_severities(project):
    import great_expectations as gx

    limit = gx.expectations.ExpectColumnMaxToBeBetween(column="latency_ms", max_value=250, severity="warning")
    saved = gx.ExpectationSuite(name="limits", expectations=[limit]).to_json_dict()
    report = add_latency(create_policy_project(project, *saved["expectations"])).run_gate()
    assert (report.verdict, report.get_codes()) == ("WARN", {"EXPECTATION_FAILED"})


def test_what_cannot_be_evaluated_never_passes(project):
    create_policy_project(project, build_max_expectation("baseline_trials") | {"severity": "warning"})
    project.write_files(build_suite_file(build_max_expectation("baseline_trials")))
    report = project.run_gate("--baseline", "none")
    assert report.verdict == "INCOMPLETE"
    assert "baseline_trials is unknown for 3 required cases" in report.get_message("EXPECTATION_UNKNOWN")
    report = project.write_files(build_suite_file(build_max_expectation("status"))).run_gate(
        "--baseline", "none"
    )
    assert "could not be evaluated" in report.get_message("EXPECTATION_UNKNOWN")


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (
            build_suite_file(build_max_expectation(), build_max_expectation() | {"type": "expect_miracles"}),
            "limits.json:11: expect_miracles not found",
        ),
        (
            build_suite_file(build_max_expectation("latency")),
            "limits.json:4: the deltas have no column 'latency'",
        ),
        (build_suite_file(), "has no expectations"),
        ({"limits.json": None}, "names limits.json, which is not a file"),
    ],
)
def test_a_candidate_with_a_bad_suite_is_rejected(project, files, expected_message):
    assert expected_message in create_policy_project(project, build_max_expectation()).write_files(
        files
    ).run_expecting_error("run")


def test_without_a_suite_the_cli_loads_neither_great_expectations_nor_dagster(project):
    project.write_agent("def reply(message): return 'Done'", CASES[:1])
    imports = project.run_subprocess("run", "--baseline", "none", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "replaygate.verdict.expectations.policy" in names
    assert not names & {"great_expectations", "pandas", "dagster"}
