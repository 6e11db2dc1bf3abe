"""Context tests and their policy, in a project that has no agent."""

import json

import pytest

NOTES = "---\nwhen: {audience: engineer}\n---\nINTERNAL"
EXPECT = {"context": {"require": ["policy"], "forbid": ["notes"]}}


def make_config(policy=None, audience="customer", **context):
    layers = [
        {"name": "core", "files": "core/*.md", "required": True},
        {"name": "extra", "files": "extra/*.md"},
        *context.pop("layers", []),
    ]
    return {
        "context": {"layers": layers, "budget_tokens": 200} | context,
        "environments": {"production": {"coordinates": {"audience": audience}, "policy": policy or {}}},
    }


@pytest.fixture
def context_project(project):
    files = {"core/tone.md": "T" * 200, "core/policy.md": "P" * 38, "extra/notes.md": NOTES}
    return project.write_files(
        files | {"replaygate.yaml": make_config(), "cases/c.yaml": {"id": "c", "expect": EXPECT}}
    )


def get_block_causes(report):
    return {
        finding["code"]: finding["cause"] for finding in report["findings"] if finding["severity"] == "block"
    }


def test_context_tests_alone_pass(context_project):
    report = context_project.set_baseline().write_files({"core/policy.md": "Q" * 38}).run_gate()
    assert (report.verdict, report["findings"]) == ("PASS", [])
    assert (report["evaluation"]["providers"], report["evaluation"]["determinism"]) == (
        "FIXTURE",
        "DETERMINISTIC",
    )
    assert (
        "PASS: the configured checks passed\n"
        in context_project.run_ok("run", "--baseline", context_project.baseline).out
    )


FAULTS = [
    ("block_required", "REQUIRED_CONTEXT_MISSING", {"core/policy.md": None}),
    ("block_required", "REQUIRED_CONTEXT_MISSING", {"core/policy.md": "\n"}),
    ("block_forbidden", "FORBIDDEN_CONTEXT_INCLUDED", {"extra/notes.md": "INTERNAL"}),
    ("block_forbidden", "FORBIDDEN_CONTEXT_INCLUDED", {"extra/notes.md": None, "extra/faq.md": "INTERNAL"}),
    (
        "block_stale_required",
        "STALE_REQUIRED_CONTEXT",
        {"core/tone.md": "---\nvalid_until: 2020-01-01\n---\nT"},
    ),
    ("block_budget", "BUDGET_EXCEEDED", {"core/tone.md": "T" * 900}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "code", "fault"), FAULTS)
def test_each_key_blocks_and_only_the_baseline_can_turn_it_off(context_project, key, code, fault):
    strict = context_project.create_build()
    lax = context_project.write_files({"replaygate.yaml": make_config({key: False})}).create_build()
    report = context_project.write_files(fault).run_gate("--baseline", strict)
    assert get_block_causes(report) == {"CASE_REGRESSED": "regression", code: "regression"}
    assert "POLICY_CHANGED" in report.get_codes("warn")
    report = context_project.run_gate("--baseline", lax)
    assert (report.verdict, code in report.get_codes("warn")) == ("WARN", True)


@pytest.mark.slow
def test_a_block_names_its_cause(context_project):
    context_project.write_files({"extra/notes.md": "INTERNAL"}).set_baseline()
    assert set(get_block_causes(context_project.run_gate()).values()) == {"unmet_expectation"}
    context_project.write_files(
        {"extra/notes.md": NOTES, "core/policy.md": "---\nwhen: {region: eu}\n---\nP"}
    )
    assert get_block_causes(context_project.run_gate())["REQUIRED_CONTEXT_MISSING"] == "missing_coordinate"
    source = {"trace_id": "t", "observation": "o"}
    context_project.write_files(
        {"core/policy.md": "P", "cases/c.yaml": {"id": "c", "expect": EXPECT, "source": source}}
    )
    assert get_block_causes(context_project.set_baseline().run_gate()) == dict.fromkeys(
        ("REQUIRED_CASE_FAILED", "MISSING_COORDINATE"), "missing_coordinate"
    )
    assert "because of a missing coordinate" in context_project.run_cli("run", "--baseline", ".").out


def test_redefining_an_environment_does_not_bypass_the_baselines_test(context_project):
    leak = "---\nwhen: {audience: customer}\n---\nINTERNAL"
    context_project.set_baseline().write_files(
        {"replaygate.yaml": make_config(audience="nobody"), "extra/notes.md": leak}
    )
    report = context_project.run_gate()
    assert (report.verdict, report.filter_by_status("regressed")) == ("BLOCK", {"c"})


def test_a_case_is_resolved_at_its_own_timestamp(context_project):
    cases = [{"id": "then", "at": "2019-01-01", "expect": EXPECT}, {"id": "now", "expect": EXPECT}]
    context_project.write_files({"cases/c.yaml": cases}).set_baseline()
    report = context_project.write_files(
        {"extra/notes.md": "---\nvalid_until: 2020-01-01\n---\nX"}
    ).run_gate()
    assert report.filter_by_status("regressed") == {"then"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "files", "codes"),
    [
        ({}, {"extra/a.md": "A" * 46}, set()),
        ({}, {"extra/a.md": "A" * 47}, {"TOKEN_GROWTH"}),
        ({"warn_growth_percent": None}, {"extra/a.md": "A" * 400}, set()),
        ({}, {"extra/a.md": "---\nwhen: {region: eu}\n---\nA"}, {"UNKNOWN_APPLICABILITY_INCREASED"}),
        ({"warn_unknown_increase": False}, {"extra/a.md": "---\nwhen: {region: eu}\n---\nA"}, set()),
        ({}, {"extra/notes.md": None}, {"LAYER_MATCHES_NOTHING"}),
    ],
)
def test_warnings(context_project, policy, files, codes):
    report = (
        context_project.write_files({"replaygate.yaml": make_config(policy)})
        .set_baseline()
        .write_files(files)
        .run_gate()
    )
    assert (report.get_codes(), report.verdict) == (codes, "WARN" if codes else "PASS")


@pytest.mark.parametrize(
    ("name", "severity"), [("note", "warn"), ("extra/notes.md", "warn"), ("Notes", "warn"), ("gone", "info")]
)
def test_a_forbidden_name_that_no_build_has_is_reported(context_project, name, severity):
    context_project.write_files({"cases/c.yaml": {"id": "c", "expect": {"context": {"forbid": [name]}}}})
    report = context_project.set_baseline().run_gate()
    assert report.get_codes(severity) == {"UNKNOWN_MATERIAL"}
    assert ("did you mean notes?" in report.get_message("UNKNOWN_MATERIAL")) == (severity == "warn")


def test_the_metrics_of_both_builds_identify_the_material(context_project):
    account = [{"name": "account", "provider": "crm", "required": True}]
    cases = [
        {"id": "c", "providers": {"crm": "12345678"}, "expect": EXPECT},
        {"id": "unknown", "expect": {"context": {"require": ["crm"]}}},
    ]
    context_project.write_files(
        {"replaygate.yaml": make_config(layers=account), "cases/c.yaml": cases}
    ).set_baseline()
    big = "---\npriority: -1\n---\n" + "B" * 800
    report = context_project.write_files({"extra/notes.md": "INTERNAL", "extra/big.md": big}).run_gate()
    baseline, candidate = report["context"]["baseline"], report["context"]["candidate"]
    assert baseline["required_included"] == {"n": 1, "of": 2, "rate": 0.5}
    assert [side["forbidden_leaked"]["n"] for side in (baseline, candidate)] == [0, 1]
    assert [(side["tests_passed"]["n"], side["tests_unknown"]) for side in (baseline, candidate)] == [
        (1, 1),
        (0, 1),
    ]
    assert [(side["mean_materials"], side["mean_tokens"]) for side in (baseline, candidate)] == [
        (2.5, 61.5),
        (3.5, 64),
    ]
    assert [tuple(layer.values()) for layer in candidate["layers"][1:]] == [
        ("extra", 1, 2, 1, 200),
        ("account", 0.5, 1, 0, 0),
    ]
    (change,) = report["context"]["changed_assertions"]
    assert tuple(change.values())[:4] == ("c", "context.forbidden:notes", "PASS", "FAIL")
    sample = report["context"]["samples"][0]
    (leaked,) = [material for material in sample["candidate"]["materials"] if material["material"] == "notes"]
    assert (sample["case_id"], leaked["state"]) == ("c", "included")
    assert leaked["revision"] in change["message"]


def test_counts_and_rates_with_nothing_to_count(context_project):
    case = {"id": "c", "expect": {"context": {"max_tokens": 1}}}
    stale, unknown = "---\nvalid_until: 2020-01-01\n---\nT", "---\nwhen: {region: eu}\n---\nA"
    context = context_project.write_files(
        {"cases/c.yaml": case, "core/tone.md": stale, "extra/a.md": unknown}
    ).run_gate()["context"]
    metrics = context["candidate"]
    assert context["baseline"] is None
    assert metrics["required_included"] == metrics["forbidden_leaked"] == {"n": 0, "of": 0, "rate": None}
    assert [metrics[name] for name in ("stale_rendered", "unknown_applicability", "budget_failures")] == [
        1
    ] * 3


def test_require_tests(context_project):
    report = context_project.write_files({"cases/c.yaml": None}).set_baseline().run_gate()
    assert (report.verdict, report["context"]["candidate"]["mean_tokens"]) == ("INCOMPLETE", None)
    assert (
        context_project.write_files({"replaygate.yaml": make_config({"require_tests": False})})
        .set_baseline()
        .run_gate()
        .verdict
        == "WARN"
    )


def test_the_diff_names_what_changed_in_each_area(context_project):
    rules = {"name": "rules", "files": "rules/*.md", "rules": True}
    context_project.write_files({"replaygate.yaml": make_config(layers=[rules])}).set_baseline()
    changed = make_config({"guard_trials": 1}, layers=[rules, {"name": "account", "provider": "crm"}])
    files = {
        "replaygate.yaml": changed | {"tools": {"pay": {"effect": "spend"}}, "masks": ["x"]},
        "core/policy.md": "new",
        "rules/r.md": "rule",
        "helper.py": "",
        "cases/d.yaml": {"id": "d", "expect": EXPECT},
    }
    diff = context_project.write_files(files).run_gate()["diff"]
    assert {area: [change["name"] for change in changes] for area, changes in diff.items()} == {
        "sources": ["policy (core/policy.md)"],
        "rules": ["r (rules/r.md)"],
        "layers": ["order", "account settings", "core as rendered", "rules as rendered"],
        "providers": ["crm"],
        "tools": ["pay"],
        "model_settings": [],
        "cases": ["d"],
        "policy": ["production.guard_trials"],
        "settings": ["masks"],
        "files": ["helper.py"],
    }
    assert (diff["policy"][0]["before"], diff["policy"][0]["after"]) == ("10", "1")


@pytest.mark.slow
def test_the_diff_shows_model_settings_and_tools_from_the_replays(project):
    source = """
    import openai
    def reply(message):
        client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="dummy", max_retries=0)
        tools = [{"type": "function", "function": {"name": "look", "description": "OLD"}}]
        messages = [{"role": "user", "content": message}]
        return client.chat.completions.create(model="small", messages=messages, tools=tools).id
    """
    project.write_agent(source, {"id": "c", "input": "hi", "expect": {"no_error": True}}).set_baseline()
    project.edit_file("agent.py", '"small"', '"large"').edit_file("agent.py", "OLD", "NEW")
    project.edit_file("agent.py", "def reply", "@replaygate.tool(effect='spend')\ndef pay(): ...\ndef reply")
    diff = project.run_gate()["diff"]
    assert diff["model_settings"] == [
        {"name": "model", "change": "changed", "before": '"small"', "after": '"large"'}
    ]
    assert [(change["name"], change["change"]) for change in diff["tools"]] == [
        ("pay", "added"),
        ("look schema", "changed"),
    ]


def test_a_suite_adds_to_the_baselines_obligations(context_project, tmp_path):
    suite = tmp_path / "suite.json"
    suite.write_text(json.dumps([{"id": "s", "expect": {"context": {"require": ["tone"]}}}]))
    context_project.set_baseline().write_files({"extra/notes.md": "INTERNAL", "cases/c.yaml": None})
    report = context_project.run_gate("--suite", suite)
    assert (report.filter_by_status("regressed"), report.filter_by_status("unchanged")) == ({"c"}, {"s"})
    assert report["evaluation"]["exploratory"]


@pytest.fixture
def provider_project(context_project, tmp_path):
    source = f"""
    async def text(request):
        open({str(tmp_path / "called")!r}, "w").close()
        return f"{{request.case_id}} {{request.coordinates['audience']}} {{request.at[:4]}}"
    """
    settings = make_config(layers=[{"name": "account", "provider": "crm"}], providers={"crm": "crm:text"})
    return context_project.write_files({"replaygate.yaml": settings, "crm.py": source}).set_baseline()


def test_a_case_without_a_providers_text_cannot_pass_and_no_provider_is_called(provider_project, tmp_path):
    report = provider_project.run_gate()
    assert (report.verdict, report.get_codes("warn")) == ("INCOMPLETE", {"PROVIDER_FIXTURE_MISSING"})
    assert provider_project.run_cli("promote", provider_project.baseline).code == 3
    assert not (tmp_path / "called").exists()
    assert provider_project.write_files({"extra/notes.md": "INTERNAL"}).run_gate().verdict == "BLOCK"


@pytest.mark.slow
def test_real_providers_run_on_request_from_the_snapshot_and_never_count(provider_project):
    build = provider_project.baseline
    provider_project.write_files({"crm.py": "def text(request): return 7"})
    report = provider_project.run_gate("--candidate", build, "--live-providers")
    assert (report.verdict, report.get_codes("warn")) == ("WARN", {"NONDETERMINISTIC_INPUT"})
    evaluation = report["evaluation"]
    assert (evaluation["providers"], evaluation["determinism"]) == ("LIVE", "NONDETERMINISTIC")
    assert "exploratory" in provider_project.run_expecting_error(
        "approve", build, "--by", "Dana", "--baseline", build
    )
    result = provider_project.run_ok(
        "explain", build, "--case", "c", "--at", "2030-01-01", "--live-providers", "--text"
    )
    assert result.out.endswith("\n\nc customer 2030")
    assert "crm returned int, expected str" in provider_project.run_expecting_error(
        "explain", "--live-providers"
    )
    provider_project.write_files({"crm.py": "def text(request): raise OSError('down')"})
    assert "for case c: crm raised OSError: down" in provider_project.run_expecting_error(
        "run", "--live-providers"
    )
