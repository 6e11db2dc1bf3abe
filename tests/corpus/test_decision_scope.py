"""A decision covers exactly the change that it was made for."""

import pytest
import yaml

from replaygate.gate.plan import plan_comparison
from replaygate.inputs.project import Project

AGENT = """
CURRENCY = "USD"
@replaygate.tool(effect="spend")
def pay(amount, note="a", currency=CURRENCY):
    return "paid"
def score(case, trace):
    return compute_score()
def compute_score():
    return 0.5
def reply(message):
    return "ok"
"""
CASE = {"id": "a", "input": "x", "expect": {"output": {"contains": ["ok"]}}}


@pytest.fixture(autouse=True)
def write_baseline(project):
    project.write_agent(AGENT, CASE, scorers={"quality": "agent:score"}).set_baseline()


def load_comparison(project):
    return plan_comparison(Project.open(project.root), baseline=project.baseline)


def decide(project, *arguments):
    project.run_ok(*arguments, "--reason", "intended", "--baseline", project.baseline)


def remove_scope_digests(project):
    """Rewrite the decision files in the format that has no `before` and `after`."""
    for path in project.root.glob("decisions/*"):
        fields = yaml.safe_load(path.read_text())
        path.write_text(yaml.safe_dump({key: fields[key] for key in fields.keys() - {"before", "after"}}))


@pytest.mark.parametrize(
    ("path", "old", "new", "is_covered"),
    [
        ("agent.py", '"spend"', '"none"', False),
        ("agent.py", '@replaygate.tool(effect="spend")', "", False),
        ("agent.py", 'note="b"', 'note="c"', False),
        ("agent.py", "USD", "EUR", False),
        ("replaygate.yaml", "scorers:", "tools: {'p*': {effect: none}}\nscorers:", False),
        ("agent.py", '"paid"', '"done"', True),
        ("agent.py", '"ok"', '"ok"  # comment', True),
    ],
)
def test_a_blessed_tool_is_not_covered_after_another_declaration_change(project, path, old, new, is_covered):
    decide(project.edit_file("agent.py", 'note="a"', 'note="b"'), "bless", "tool:pay")
    assert load_comparison(project.edit_file(path, old, new)).decisions.is_tool_blessed("pay") == is_covered


def test_a_tool_that_may_run_is_blessed_with_its_body(project):
    decide(project.edit_file("agent.py", '"spend"', '"none"'), "bless", "tool:pay")
    assert load_comparison(project).decisions.is_tool_blessed("pay")
    assert not load_comparison(project.edit_file("agent.py", '"paid"', "send()")).decisions.is_tool_blessed(
        "pay"
    )


def test_a_merged_decision_does_not_cover_a_repetition_of_its_change(project):
    decide(project.edit_file("agent.py", '"spend"', '"none"'), "bless", "tool:pay")
    project.edit_file("agent.py", '"none"', '"spend"').set_baseline()
    assert not load_comparison(project.edit_file("agent.py", '"spend"', '"none"')).decisions.is_tool_blessed(
        "pay"
    )


def test_a_decision_does_not_cover_a_change_from_another_baseline(project):
    original_baseline = project.baseline
    project.edit_file("agent.py", '"spend"', '"read"').set_baseline()
    decide(project.edit_file("agent.py", '"read"', '"none"'), "bless", "tool:pay")
    project.baseline = original_baseline
    assert not load_comparison(project).decisions.is_tool_blessed("pay")


def test_a_scorer_is_blessed_with_its_helpers(project):
    decide(project.edit_file("agent.py", "0.5", "0.6"), "bless", "scorer:quality")
    assert load_comparison(project).grading_config.blessed == {"scorer:quality"}
    assert load_comparison(project.edit_file("agent.py", "0.6", "1.0")).grading_config.blessed == set()


def test_a_decision_without_code_digests_covers_only_the_configuration(project):
    project.edit_file("replaygate.yaml", "scorers:", "tools: {pay: {ignore_args: [note]}}\nscorers:")
    decide(project, "bless", "tool:pay")
    remove_scope_digests(project)
    assert load_comparison(project).decisions.is_tool_blessed("pay")
    assert not load_comparison(project.edit_file("agent.py", '"spend"', '"none"')).decisions.is_tool_blessed(
        "pay"
    )


@pytest.mark.parametrize("has_scope_digests", [True, False])
def test_retire_does_not_cover_another_case_with_the_same_scenario(project, has_scope_digests):
    other_case = CASE | {"id": "b", "stubs": [{"tool": "pay", "error": "declined"}]}
    decide(project.write_files({"cases/all.yaml": [CASE, other_case]}).set_baseline(), "retire", "a")
    if not has_scope_digests:
        remove_scope_digests(project)
    assert [entry.id for entry in load_comparison(project).entries] == ["b"]


def test_a_quarantine_does_not_cover_a_case_that_became_a_guard(project):
    decide(project, "quarantine", "a")
    assert load_comparison(project).entries[0].quarantine
    project.write_files({"cases/all.yaml": CASE | {"kind": "guard"}}).set_baseline()
    assert load_comparison(project).entries[0].quarantine is None


@pytest.mark.slow
def test_a_blessed_case_is_not_covered_after_it_is_demoted(project):
    decide(project.edit_file("cases/all.yaml", "- ok", "- o"), "bless", "a")
    assert [entry.origin for entry in load_comparison(project).entries] == ["candidate"]
    project.edit_file("cases/all.yaml", "id: a", "id: a\nkind: failure")
    assert [entry.origin for entry in load_comparison(project).entries] == ["baseline", "candidate"]
