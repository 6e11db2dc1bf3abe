"""`replaygate report`, and the parts of the exports that need no browser."""

import csv
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pages import HOSTILE

from replaygate.reports.html.plots import ScorePlot
from replaygate.reports.html.word_diff import diff_words

ECHO = "def reply(message):\n    return message\n"


def run_passing_then_blocked(project, *names):
    cases = [{"id": name, "input": name, "expect": {"output": {"equals": name}}} for name in names]
    passing = project.write_agent(ECHO, cases).set_baseline().run_gate()
    return passing, project.edit_file("agent.py", "return message", "return '=1+1' + message").run_gate()


@pytest.mark.slow
def test_a_report_is_found_by_its_id_by_its_build_or_as_the_latest(project):
    passing, blocked = run_passing_then_blocked(project, "one")
    reports = project.run_ok("report", "--list", "--json").json["reports"]
    assert [report["verdict"] for report in reports] == ["BLOCK", "PASS"]
    assert project.run_ok("report", "--json").json == blocked
    assert project.run_ok("report", reports[1]["id"][:8], "--json").json == passing
    assert project.run_ok("report", passing["candidate"], "--json").json == passing
    assert "names no single report" in project.run_expecting_error("report", "0000000")
    assert "no case two" in project.run_expecting_error("report", "--case", "two", "--html", "out.html")


def test_an_empty_store_suggests_the_run_command(project):
    assert "replaygate run" in project.write_agent(ECHO).run_expecting_error("report")


@pytest.mark.slow
def test_text_stays_text_in_every_export(project):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", 'a;"=1', 'é, "quoted"', HOSTILE]
    run_passing_then_blocked(project, *names)
    output = project.run_ok("report", "--csv", "r.csv", "--markdown", "r.md", "--junit", "r.xml").out
    with (project.root / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {"'=1+1", "'+1", "'-1", "'@SUM(A1)", "'=1", "a;'\"=1", 'é, "quoted"'} < {
        row["case_id"] for row in rows
    }
    assert {(row["status"], row["candidate_passed"]) for row in rows} == {("regressed", "0")}
    markdown = (project.root / "r.md").read_text()
    assert "<img" not in markdown and "[a](" not in markdown
    assert len(ElementTree.parse(project.root / "r.xml").findall(".//failure")) == len(names)
    assert "\\x1b[31m\\u202e" in output


texts = st.lists(st.sampled_from(["not", "paid", "$49.99", "$499.99", " ", "\n", "é", "."])).map("".join)


@settings(derandomize=True, deadline=None)
@given(texts, texts)
def test_a_word_diff_loses_nothing_and_marks_every_difference(old, new):
    sides = diff_words(old, new)
    assert ["".join(segment.text for segment in side) for side in sides] == [old, new]
    left, right = ("".join(segment.text for segment in side if not segment.changed) for side in sides)
    assert left == right


def test_a_change_at_the_end_of_a_huge_answer_still_shows():
    _, segments = diff_words("word " * 50_000 + "$49.99", "word " * 50_000 + "$499.99")
    assert [segment.text for segment in segments if segment.changed] == ["499.99"]
    assert sum(len(segment.text) for segment in segments) < 4000


def test_the_smallest_drop_is_plotted_as_a_drop():
    assert ScorePlot("score", [-0.001, -0.1, 0, 0.3, 1, 7]).bins == {-1: 2, 0: 1, 3: 1, 10: 2}
