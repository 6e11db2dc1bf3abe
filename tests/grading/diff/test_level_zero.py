import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.grading.diff.alignment import VALUE_LIMIT, align_traces, find_first_divergence
from replaygate.grading.diff.answers import is_same_answer
from replaygate.grading.diff.comparison import compare_traces
from replaygate.grading.diff.effects import (
    compute_effects_digest,
    diff_effects,
    filter_successful_writes,
    list_visible_calls,
)
from replaygate.grading.diff.similarity import compute_similarity
from replaygate.model.trace import ModelCall, ToolCall, Trace, Turn
from replaygate.sdk.effects import ToolRules
from replaygate.sdk.values import is_json_equal

TOOLS = {
    "lookup": {"effect": "read"},
    "plan": {"effect": "none"},
    "note": {"effect": "write_reversible"},
    "refund": {"effect": "spend", "ignore_args": ["request_id"]},
}
RULES = ToolRules([TOOLS], "^Error")
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def build_call(name, **arguments):
    return ToolCall(name=name, arguments=arguments)


def build_trace(*steps, answer="Done.", error=None):
    return Trace(turns=[Turn(input="Hi", output=answer, answered=not error)], steps=list(steps), error=error)


def build_model_call(count):
    return ModelCall(reply={"role": "assistant", "tool_calls": [{}] * count})


def list_change_kinds(reference, actual):
    return [change.kind for change in compare_traces(reference, actual, RULES).effects]


def test_only_declared_arguments_are_ignored():
    reference = build_trace(build_call("refund", customer_id="c1", amount=250, request_id="a"))
    assert compare_traces(
        reference, build_trace(build_call("refund", amount=250.0, customer_id="c1")), RULES
    ).identical
    comparison = compare_traces(
        reference, build_trace(build_call("refund", customer_id="c2", amount=250)), RULES
    )
    [change] = comparison.effects
    assert (change.message, change.effect, change.is_hard) == (
        'refund: customer_id "c1" → "c2"',
        "spend",
        True,
    )
    assert comparison.effects_changed and comparison.first_divergence.kind == "reargued"


def test_calls_match_one_to_one():
    once, twice = build_trace(build_call("refund")), build_trace(build_call("refund"), build_call("refund"))
    assert (list_change_kinds(once, twice), list_change_kinds(twice, once)) == (["new"], ["missing"])


def test_a_changed_call_pairs_with_its_closest():
    old = [build_call("refund", order=1, amount=5), build_call("refund", order=2, amount=6)]
    new = [build_call("refund", order=2, amount=7), build_call("refund", order=1, amount=8)]
    messages = [change.message for change in diff_effects(old, new, RULES)]
    assert messages == ["refund: amount 5 → 8", "refund: amount 6 → 7"]


def test_a_failed_write_changed_nothing_but_an_unanswered_one_counts():
    calls = [
        ToolCall(name="refund", result="Error: no"),
        ToolCall(name="refund", error="boom"),
        ToolCall(name="refund", error="no recording", source="missing"),
        build_call("lookup"),
    ]
    assert filter_successful_writes(calls, RULES) == [calls[2]]
    assert list_change_kinds(build_trace(build_call("refund")), build_trace(calls[0])) == ["missing"]
    assert (
        find_first_divergence(build_trace(build_call("refund")), build_trace(calls[0]), RULES).kind
        == "outcome"
    )


def test_a_served_tool_hides_its_inner_calls():
    trace = build_trace(
        build_call("plan"),
        ToolCall(name="refund", parent=0),
        ToolCall(name="plan", parent=1),
        ToolCall(name="note", parent=2),
        ToolCall(name="lookup", executed=False),
    )
    assert [step.name for step in list_visible_calls(trace, RULES)] == ["plan", "refund"]


def test_order_is_ignored_only_among_parallel_calls():
    refund, note = build_call("refund"), build_call("note")
    assert compare_traces(
        build_trace(build_model_call(2), refund, note), build_trace(build_model_call(2), note, refund), RULES
    ).identical
    for model in (build_model_call(1), build_model_call(0)):
        comparison = compare_traces(
            build_trace(model, refund, model, note), build_trace(model, note, model, refund), RULES
        )
        assert [(change.kind, change.is_hard) for change in comparison.effects] == [("reordered", False)]
        assert (
            comparison.structural
            and not comparison.effects_changed
            and comparison.first_divergence.kind == "reordered"
        )


def build_aborted_trace(*steps):
    return build_trace(*steps, error="no recording")


def test_what_a_stopped_replay_never_reached_is_no_divergence():
    model, lookup = build_model_call(1), build_call("lookup")
    reference = build_trace(model, lookup, model, build_call("refund"), model)
    stale = build_aborted_trace(model, lookup, ModelCall(source="missing", recorded_step=2))
    assert find_first_divergence(reference, stale, RULES) is None
    assert [row.status for row in align_traces(reference, stale, RULES)] == ["same", "unreached", "unreached"]
    went_past = build_aborted_trace(model, lookup, model, ModelCall(source="missing", recorded_step=4))
    divergence = find_first_divergence(reference, went_past, RULES)
    assert (divergence.kind, divergence.tool, divergence.reference_step) == ("missing", "refund", 3)
    other = build_aborted_trace(
        model, lookup, model, ToolCall(name="refund", arguments={"to": 2}, source="missing")
    )
    assert find_first_divergence(reference, other, RULES).message == "turn 1: refund: to (absent) → 2"


def test_a_crash_is_named_before_what_it_prevented():
    divergence = find_first_divergence(
        build_trace(build_call("lookup"), build_call("refund")),
        build_trace(build_call("lookup"), error="KeyError"),
        RULES,
    )
    assert (divergence.kind, divergence.actual) == ("error", "KeyError")


def test_every_turn_counts_but_a_trailing_unanswered_one():
    long = Turn(output="Fine. " * 500)
    reference = Trace(turns=[Turn(output="Yes"), long, Turn(input="Bye", answered=False)])
    assert compare_traces(reference, Trace(turns=reference.turns[:2]), RULES).identical
    assert compare_traces(reference, Trace(turns=reference.turns[:1]), RULES).structural
    comparison = compare_traces(reference, Trace(turns=[Turn(output="No"), long]), RULES)
    assert (comparison.similarity, comparison.first_divergence.turn) == (0, 0)


def test_long_runs_align_and_long_values_are_truncated():
    polls = [build_call("lookup")] * 5000
    rows = align_traces(
        build_trace(build_call("note"), *polls, build_call("note")),
        build_trace(*polls, build_call("refund")),
        RULES,
    )
    assert [row.status for row in rows if row.status != "same"] == ["missing", "missing", "new"]
    comparison = compare_traces(
        build_trace(answer="a" + "xy " * 20_000 + "b"), build_trace(answer="c" + "xy " * 20_000), RULES
    )
    assert comparison.similarity > 0.99 and len(comparison.first_divergence.actual) == VALUE_LIMIT


@pytest.mark.parametrize(
    ("reference", "actual", "expected"),
    [
        (" a\n", "a", True),
        (None, "", True),
        ('{"a": 1}', {"a": 1.0}, True),
        ("a", "A", False),
        ("a b", "a  b", False),
        ("1", True, False),
        (0, None, False),
    ],
)
def test_same_answer(reference, actual, expected):
    assert is_same_answer(reference, actual) is expected


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("We have issued it", "We have not issued it", "negation"),
        ("It can be done", "It can\u2019t be done", "negation"),
        ("Tea is not free, milk is free", "Tea is free, milk is not free", "negation"),
        ("$49.99", "$499.99", "amount"),
        ("$49.99", "$4999", "amount"),
        ("$5", "€5", "amount"),
        ("$5", "-$5", "amount"),
        ("$5 now and $9 later", "$9 now and $5 later", "amount"),
        ("0.5", "5", "number"),
        ("12", "-12", "number"),
        ("two bags", "three bags", "number"),
        ("May 20", "June 20", "date"),
        ("at 9:00 AM", "at 9:00 PM", "date"),
        ("2026-05-01", "2026-01-05", "date"),
        ("flight HAT123", "flight HAT124", "identifier"),
        ("from JFK to LAX", "from LAX to JFK", "identifier"),
        ("a.b@example.com", "ab@example.com", "identifier"),
    ],
)
def test_changed_literals(old, new, kind):
    assert [
        fact.kind for fact in compare_traces(build_trace(answer=old), build_trace(answer=new), RULES).facts
    ] == [kind]


def test_cosmetic_edits_change_no_literal_or_word():
    old, new = "Thank you. **JFK** costs $1,200, and isn't\nfull.", "jfk costs $1,200 and isn\u2019t  full!"
    comparison = compare_traces(build_trace(answer=old), build_trace(answer=new), RULES)
    assert comparison.answers_changed and not (comparison.facts or comparison.words or comparison.structural)


def test_any_change_to_a_json_answer_is_structural():
    assert compare_traces(build_trace(answer={"id": "a"}), build_trace(answer={"id": "A"}), RULES).structural
    assert compare_traces(build_trace(answer='{"n": 1}'), build_trace(answer='{"n": "1"}'), RULES).structural


@seeded
@given(st.text("abAB \n", max_size=300), st.text("abAB \n", max_size=300))
def test_similarity_is_difflibs(old, new):
    texts = [" ".join(text.lower().split()) for text in (old, new)]
    assert compute_similarity(old, new) == pytest.approx(
        difflib.SequenceMatcher(None, *texts, autojunk=False).ratio()
    )


values = st.sampled_from([0, 1, 1.0, True, "1", None, [1], [1.0], {"a": 1}])
calls = st.lists(st.builds(build_call, st.sampled_from(["refund", "note"]), x=values), max_size=5)


@seeded
@given(values, values)
def test_the_digest_follows_json_equality(left, right):
    digests = [compute_effects_digest([build_call("refund", x=value)], RULES) for value in (left, right)]
    assert (digests[0] == digests[1]) == is_json_equal(left, right)


@seeded
@given(calls, calls)
def test_rows_changes_and_digest_agree(old, new):
    rows = [row for row in align_traces(build_trace(*old), build_trace(*new), RULES) if row.kind == "call"]
    assert [row.reference_step for row in rows if row.reference_step is not None] == list(range(len(old)))
    assert [row.actual_step for row in rows if row.actual_step is not None] == list(range(len(new)))
    comparison = compare_traces(build_trace(*old), build_trace(*new), RULES)
    assert comparison.effects_changed == (
        compute_effects_digest(old, RULES) != compute_effects_digest(new, RULES)
    )
    assert (comparison.first_divergence is None) == (not comparison.effects)
    assert compute_effects_digest(old[::-1], RULES) == compute_effects_digest(old, RULES)
