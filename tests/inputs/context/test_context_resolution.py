"""Tests of which materials the context text includes, and of the reported reasons."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.context.metrics import compute_context_metrics
from replaygate.inputs.context.resolver import Resolver
from replaygate.model.case import Case

LAYERS = [
    {"name": "policy", "files": "policy/*", "required": True},
    {"name": "rules", "files": ["rules/*.md", "rules/*.jsonl"], "rules": True},
    {"name": "account", "provider": "crm"},
    {"name": "notes", "files": "notes/**/*.md"},
]


def format_material(body, **header):
    return f"---\n{json.dumps(header)}\n---\n{body}"


def configure_project(project, files, **context):
    environments = {"production": {"coordinates": {"audience": "customer", "tier": 2, "beta": True}}}
    config = {"context": {"layers": LAYERS, **context}, "environments": environments}
    return project.write_files({"replaygate.yaml": config, "policy/policy.md": "POLICY"} | files)


def run_explain(project, *options):
    return project.run_ok("explain", "--json", "--at", "2026-06-01", *options).json


def get_states(document):
    return {material["path"]: (material["state"], material["reason"]) for material in document["materials"]}


def test_every_material_has_a_state_a_reason_and_a_revision(project):
    files = {
        "notes/a.md": format_material(
            "A", when={"audience": ["customer", "partner"], "tier": "2", "beta": "true"}
        ),
        "notes/b.md": format_material("B", when={"audience": "engineer", "region": "eu"}),
        "notes/deep/c.md": format_material("C", when={"region": "eu"}),
        "notes/d.md": format_material("D", valid_until="2026-06-01"),
        "notes/e.md": format_material("E", valid_from="2026-06-02"),
        "notes/f.md": format_material("F" * 400, priority=-1),
        "rules/g.md": format_material("G", status="proposed"),
        "rules/h.md": format_material("H", status="Active", valid_from="2026-06-01"),
        "policy/.gitkeep": "",
    }
    document = run_explain(configure_project(project, files, budget_tokens=20))
    assert get_states(document) == {
        "policy/policy.md": ("included", "it applies everywhere"),
        "rules/g.md": ("excluded", "its status is proposed"),
        "rules/h.md": ("included", "it applies everywhere"),
        "provider:crm": ("unknown", "no text is given"),
        "notes/a.md": ("included", "it matches audience=customer, tier=2, beta=true"),
        "notes/b.md": ("excluded", "audience is customer, not engineer"),
        "notes/d.md": ("stale", "it expired at 2026-06-01T00:00:00+00:00"),
        "notes/deep/c.md": ("unknown", "the case has no coordinate region"),
        "notes/e.md": ("excluded", "it is valid from 2026-06-02T00:00:00+00:00"),
        "notes/f.md": ("trimmed", "it does not fit the budget of 20 tokens"),
    }
    assert len({material["revision"] for material in document["materials"]}) == 10
    assert document["text"] == "POLICY\n\nH\n\nA"
    wider = run_explain(project, "--coordinate", "region=eu", "--provider", "crm=Gold")
    assert wider["text"] == "POLICY\n\nH\n\nGold\n\nA\n\nC"
    assert "it does not fit the budget" in project.run_ok("explain").out


def test_the_agent_receives_exactly_the_text_that_explain_prints(project):
    text = " one\r\n\r\n\n\nGold\n\ntwo --- é\n"
    case = {"id": "c", "input": "hi", "providers": {"crm": "Gold"}, "expect": {"output": {"equals": text}}}
    project.write_agent("def reply(message, context): return context.text", case, context={"layers": LAYERS})
    project.write_files(
        {
            "policy/p.md": b"\xef\xbb\xbf---\r\nid: one\r\n---\r\n one\r\n\r\n",
            "notes/n.md": "two --- é\n".encode(),
        }
    )
    assert project.run_gate().get_case()["candidate"]["outcome"] == "PASS"
    assert project.run_ok("explain", "--case", "c", "--json").json["text"] == text
    assert project.run_ok("explain", "--case", "c", "--text").out == text


@pytest.mark.parametrize(
    ("index", "text", "stale"),
    [("2024-06-01", "OLD", []), ("2025-01-01", "NEW", []), ("2026-06-01", "NEW", ["policy/new.md"])],
)
def test_a_required_layer_keeps_only_the_last_version_when_all_have_expired(project, index, text, stale):
    files = {
        "policy/policy.md": format_material("OLD", id="p", valid_until="2025-01-01"),
        "policy/new.md": format_material("NEW", id="p", valid_from="2025-01-01", valid_until="2026-01-01"),
    }
    document = run_explain(configure_project(project, files), "--at", index)
    assert document["text"] == text
    assert [path for path, (state, _) in get_states(document).items() if state == "stale"] == stale


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_front_matter_counts_whatever_ends_its_lines(project, ending):
    files = {"notes/a.md": format_material("A", when={"audience": "engineer"}), "notes/b.md": "---\n---\nB"}
    configure_project(project, {path: text.replace("\n", ending).encode() for path, text in files.items()})
    assert run_explain(project)["text"] == "POLICY\n\nB"


def test_a_line_that_activates_a_rule_keeps_its_audience(project):
    lines = [
        {"id": "secret", "rule": "SECRET", "when": {"audience": "engineer"}, "status": "candidate"},
        {"id": "open", "rule": "OPEN", "status": "candidate", "learned_from": "t1"},
        {"id": "secret", "status": "active"},
        {"id": "open", "status": "active"},
    ]
    configure_project(project, {"rules/learned.jsonl": "\n".join(map(json.dumps, lines))})
    assert run_explain(project)["text"] == "POLICY\n\nOPEN"


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"notes/a.md": "---\nwhne: {audience: x}\n---\nA"}, [], "notes/a.md:2: unknown key `whne`"),
        ({"notes/a.md": "---\nwhen: {audience: x}\nA"}, [], "no closing"),
        ({"notes/a.md": format_material("A", valid_until="01/02/2026")}, [], "is not a date such as"),
        (
            {"notes/a.md": format_material("A", valid_from="2026-02-01", valid_until="2026-01-01")},
            [],
            "never apply",
        ),
        ({"notes/policy.md": "A"}, [], "the id 'policy' is taken by policy/policy.md"),
        ({"notes/a.md": b"\xff\xfeA"}, [], "not UTF-8"),
        ({"rules/r.jsonl": '{"id": "r"}'}, [], "rules/r.jsonl:1: a rule needs"),
        ({}, ["--env", "moon"], "no environment moon"),
        ({}, ["--case", "nope"], "no case nope"),
        ({}, ["--at", "soon"], "is not a date such as"),
        ({}, ["--provider", "cmr=x"], "uses cmr"),
        ({}, ["--coordinate", "eu"], "NAME=VALUE"),
        ({}, ["--live-providers"], "no `context.providers`"),
    ],
)
def test_bad_input_is_named(project, files, options, message):
    assert message in configure_project(project, files).run_expecting_error("explain", *options)


def test_drift_describes_builds_environments_and_times_and_gives_no_verdict(project):
    files = {"notes/a.md": format_material("A", when={"audience": "engineer"}, valid_until="2100-01-01")}
    configure_project(project, files).edit_file(
        "replaygate.yaml", "environments:\n", "environments:\n  lab: {coordinates: {audience: engineer}}\n"
    )
    baseline = project.create_build()

    def get_transitions(*options):
        document = project.run_ok("drift", "--json", *options).json
        assert "verdict" not in document
        return [(change["before"].split()[0], change["after"].split()[0]) for change in document["materials"]]

    assert get_transitions("--to-env", "lab") == [("excluded", "included")]
    assert get_transitions("--env", "lab", "--to-at", "2100-01-01") == [("included", "stale")]
    assert "no differences" in project.run_ok("drift", "--baseline", baseline).out
    project.write_files({"notes/a.md": "A"})
    assert get_transitions("--baseline", baseline) == [("excluded", "included")]
    assert "notes as rendered" in project.run_ok("drift", "--baseline", baseline).out
    assert "nothing to compare" in project.run_expecting_error("drift")


YEARS = st.sampled_from([2024, 2025, 2026])
MATERIALS = st.fixed_dictionaries(
    {
        "directory": st.sampled_from(["policy", "rules", "notes"]),
        "size": st.integers(0, 70),
        "priority": st.integers(-1, 1),
        "when": st.dictionaries(st.sampled_from("ab"), st.lists(st.sampled_from("xy"), max_size=2)),
        "years": st.tuples(YEARS, st.integers(1, 2)),
    }
)
RESOLUTION_INPUTS = st.tuples(
    st.dictionaries(st.sampled_from("ab"), st.sampled_from("xy")),
    YEARS,
    st.none() | st.text("p", max_size=40),
)


def compute_expected_parts(materials, budget, coordinates, year, provider_text):
    """Return the rendered parts by applying the documented rules to one material at a time."""
    parts = []
    for layer in ("policy", "rules", "account", "notes"):
        if layer == "account" and provider_text is not None:
            parts.append((layer, 0, provider_text))
        for number, material in enumerate(materials):
            start, length = material["years"]
            matches = all(coordinates.get(name) in values for name, values in material["when"].items())
            current = start <= year and (year < start + length or layer == "policy")
            if material["directory"] == layer and matches and current:
                parts.append((layer, material["priority"], chr(65 + number) * material["size"]))
    while len("\n\n".join(part[2] for part in parts)) > budget * 4:
        optional = [index for index, part in enumerate(parts) if part[0] != "policy"]
        if not optional:
            break
        del parts[min(optional, key=lambda index: (parts[index][1], -index))]
    return parts


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(MATERIALS, max_size=14), st.integers(1, 60), st.lists(RESOLUTION_INPUTS, min_size=1, max_size=5)
)
def test_the_resolver_and_its_metrics_agree_with_a_naive_implementation(materials, budget, inputs):
    files = {"replaygate.yaml": json.dumps({"context": {"layers": LAYERS, "budget_tokens": budget}})}
    for number, material in enumerate(materials):
        start, length = material["years"]
        files[f"{material['directory']}/m{number:02}.md"] = format_material(
            chr(65 + number) * material["size"],
            priority=material["priority"],
            when=material["when"],
            valid_from=f"{start}-01-01",
            valid_until=f"{start + length}-01-01",
        )
    resolver = Resolver(Build({path: File(text.encode()) for path, text in files.items()}))
    contexts, all_parts = [], []
    for coordinates, year, provider_text in inputs:
        providers = {} if provider_text is None else {"crm": provider_text}
        context = resolver.resolve_context(coordinates, datetime(year, 1, 1, tzinfo=UTC), providers)
        parts = compute_expected_parts(materials, budget, coordinates, year, provider_text)
        assert context.text == "\n\n".join(part[2] for part in parts)
        assert context.tokens == -(-len(context.text) // 4)
        contexts.append(context)
        all_parts += parts
    count = len(inputs)
    for layer in compute_context_metrics(
        resolver.index, [Case(id="c")] * count, contexts, [{}] * count
    ).layers:
        texts = [text for name, _, text in all_parts if name == layer.name]
        assert layer.materials == round(len(texts) / count, 2)
        assert layer.tokens == round(len("".join(texts)) / 4 / count, 2)
