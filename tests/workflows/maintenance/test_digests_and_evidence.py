import json

import polars as pl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import ProjectFixture

from replaygate.corpus.artifacts import compute_artifact_id
from replaygate.corpus.loader import load_cases
from replaygate.gate import stages
from replaygate.gate.plan import plan_comparison
from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.project import Project
from replaygate.inputs.traces.repository import compute_content_digest
from replaygate.model.digest import compute_digest
from replaygate.model.report import PASSING_VERDICTS, compute_verdict
from replaygate.store.store import seal_payload
from replaygate.trials.budget import Amount, Budget
from replaygate.trials.progress import Progress
from replaygate.verdict.case_findings import collect_case_findings
from replaygate.verdict.guards import collect_guard_findings

RECORDING = {
    "turns": [{"input": "Refund 42", "output": "Done, café."}],
    "steps": [
        {"type": "tool", "name": "refund", "arguments": {"order": "42", "amount": 9.5}, "result": "ok"}
    ],
}
CASE = b"""id: refund
input: Refund 42
recording: a.recording.json
at: 2026-05-01
expect: {output: {contains: [Done]}, tools: {calls: {refund: {max: 1}}}}
"""


def test_known_digests():
    """Stores, decisions and signatures contain these digests. Changing one requires a new format number."""
    build = Build(
        {"cases/a.yaml": File(CASE), "cases/a.recording.json": File(json.dumps(RECORDING).encode())}
    )
    (loaded,) = load_cases(build)
    assert {
        "value": compute_digest({"b": [1, 2.5, None, True], "a": "é"}),
        "seal": seal_payload("records/a", b"{}").decode(),
        "build": build.id,
        "scenario": loaded.scenario,
        "recording": loaded.recording.digest,
        "observation": loaded.recording.trace.observation_digest,
        "trace": compute_content_digest(loaded.recording.trace),
        "artifact": compute_artifact_id(loaded, build.config),
    } == {
        "value": "0c187fb652afca8017b5ef38178eeef0",
        "seal": "1 7f062d6ab37fe249ba429058912d09c3\n{}",
        "build": "1d20deb7fe054f3ece47b9157a191fd2",
        "scenario": "a65519000482e03f57aee2f3138d4bd5",
        "recording": "9951ba8f07ff621c43b8dfe3bfd0c312",
        "observation": "6e12e30fc238f3c5210d132fc799e657",
        "trace": "41ea0b7f33124300573286c3c99e81b7",
        "artifact": "5be9a105b7e930046592116f5daf23aa",
    }


WORDS = st.text("abcé \n", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=2), inner, max_size=4)
    ),
    max_leaves=8,
)


def shuffle_keys(value, rng):
    if isinstance(value, dict):
        return {key: shuffle_keys(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffle_keys(item, rng) for item in value] if isinstance(value, list) else value


def compute_scenario_digest(name, text):
    (loaded,) = load_cases(Build({f"cases/{name}": File(text.encode())}))
    return loaded.scenario


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(VALUES, VALUES, st.randoms(use_true_random=False), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_a_scenario_ignores_key_order_line_ends_and_the_files_format(case_input, answer, rng, line_end, bom):
    calls = {"a": {"min": 1, "max": 2}, "b": {"max": 0}}
    case = {
        "id": "a",
        "input": case_input,
        "expect": {"output": {"equals": answer}, "tools": {"calls": calls}},
    }
    expected = compute_scenario_digest("a.json", json.dumps(case))
    reordered = shuffle_keys(case, rng)
    assert compute_digest(reordered) == compute_digest(case)
    for name, text in {
        "b.json": json.dumps(reordered, indent=1),
        "b.jsonl": json.dumps(reordered) + "\n",
        "b.yaml": yaml.safe_dump(reordered, sort_keys=False, allow_unicode=True),
        "c.yaml": yaml.safe_dump(reordered, sort_keys=False, default_style="|"),
    }.items():
        assert compute_scenario_digest(name, "\ufeff" * bom + text.replace("\n", line_end)) == expected
    assert compute_scenario_digest("a.json", json.dumps(case | {"input": [case_input]})) != expected


ANSWERS = ("ok good", "ok", "no good")


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """A real run with each kind of case, and each transition between passing, scoring lower and failing."""
    cases = [
        {"id": f"{kind} {old}/{new}", "kind": kind, "input": [old, new, kind]}
        | {"expect": {"output": {"contains": ["ok"]}}}
        for kind in ("win", "guard", "failure")
        for old in ANSWERS
        for new in ANSWERS
    ]
    project = ProjectFixture(tmp_path_factory.mktemp("evidence"))
    project.write_files({"scoring.py": "def good(case, trace): return float('good' in trace.output)"})
    project.write_agent(
        "def reply(both): return both[0]", cases, scorers={"good": "scoring:good"}
    ).set_baseline()
    project.edit_file("agent.py", "both[0]", "both[1]")
    opened_project = Project.open(project.root)
    comparison = plan_comparison(opened_project, baseline=project.baseline)
    corpus = stages.eval_corpus(comparison)
    return (
        comparison,
        corpus,
        stages.replays(opened_project, comparison, corpus, Progress(), Budget(Amount()), {})[0],
    )


def compute_verdicts(comparison, corpus, trials):
    deltas = stages.case_deltas(comparison.policy, corpus, trials)
    guards = stages.incident_guards(comparison, deltas)
    findings = [*collect_case_findings(deltas, comparison.policy), *collect_guard_findings(guards)]
    return {
        name: compute_verdict([finding for finding in findings if finding.case_id == name])
        for name in corpus["case_id"]
    }


def mark_timed_out(trials):
    empty_lists = {name: pl.col(name).list.head(0) for name in ("failures", "scores")}
    return trials.with_columns(
        outcome=pl.lit("INCOMPLETE"), skip=pl.lit("timeout"), detail=pl.lit("slow"), **empty_lists
    ).cast(trials.schema)


@pytest.mark.slow
@settings(max_examples=40, derandomize=True, deadline=None)
@given(rng=st.randoms(use_true_random=True), share=st.sampled_from([0.2, 0.5, 1.0]), side=st.integers(0, 2))
def test_losing_trials_never_lets_a_blocked_case_pass(evidence, rng, share, side):
    comparison, corpus, trials = evidence
    before = compute_verdicts(comparison, corpus, trials)
    assert set(before.values()) >= {"PASS", "BLOCK"}
    sides = [("baseline",), ("candidate",), ("baseline", "candidate")][side]
    is_timed_out = pl.Series([trial_side in sides and rng.random() < share for trial_side in trials["side"]])
    # A candidate trial may also be missing entirely.
    is_missing = (pl.col("side") == "candidate") & (rng.random() < 0.5)
    remaining = pl.concat(
        [trials.filter(~is_timed_out), mark_timed_out(trials.filter(is_timed_out).filter(~is_missing))]
    )
    after = compute_verdicts(comparison, corpus, remaining.sort("case_id", "side", "attempt"))
    for name in (name for name in before if before[name] not in PASSING_VERDICTS):
        # A known failure is not required, so leaving it unchecked only warns.
        assert after[name] not in (["PASS"] if name.startswith("failure") else PASSING_VERDICTS), name
