"""Workloads, each of which fills a project to a size and times the features that the size affects."""

from collections.abc import Callable
from typing import NamedTuple

import code_analysis
import import_spans
from feature_inputs import (
    CHAT_AGENT,
    POLICY,
    RULED_AGENT,
    generate_chat_log,
    generate_rule,
    generate_yaml_case,
    repeat_history,
)
from feature_timer import BLOCK, TimedProject

CONTEXT = {"layers": [{"name": "policy", "files": "context/*.md"}], "budget_tokens": 1_000_000}
HARMFUL_RULE = {"context/promises.md": "Never promise a date."}
SCORER = "def brevity(case, trace):\n    return 1 / (1 + len(trace.output) / 100)\n"


def create_rule_project(project: TimedProject, cases: int, **config: object) -> None:
    project.write_config(context=CONTEXT, **config)
    project.write_files({"agent.py": RULED_AGENT, "context/policy.md": POLICY})
    project.write_files({f"cases/case-{number}.yaml": generate_yaml_case(number) for number in range(cases)})


def create_captured_project(project: TimedProject, chats: int, turns: int, rows: int) -> str:
    """Import a chat log, capture its cases and gate them. Return the baseline."""
    project.write_config(context=CONTEXT)
    log = "".join(generate_chat_log(number, turns, rows) for number in range(chats))
    project.write_files({"agent.py": CHAT_AGENT, "context/policy.md": POLICY, "../log.jsonl": log})
    project.measure_cli("import", "import", "../log.jsonl")
    project.measure_cli("capture", "capture", "--all")
    baseline = project.measure_build("build")
    project.change_code()
    project.measure_gate("run", baseline, unchanged=chats)
    project.measure_gate("run again", baseline, unchanged=chats)
    return baseline


def run_yaml_workload(project: TimedProject, cases: int) -> None:
    create_rule_project(project, cases)
    baseline = project.measure_build("build")
    project.change_code()
    project.measure_gate("run", baseline, unchanged=cases)
    project.measure_gate("run again", baseline, unchanged=cases)
    project.measure_api_gate("run again", baseline, cases)
    project.measure_dagster_gate("run again", baseline, cases)
    project.measure_cli("promote", "promote", baseline)
    project.measure_pages({"cases": "/cases", "case": "/cases/case-1"})


def run_regression_workload(project: TimedProject, cases: int) -> None:
    create_rule_project(project, cases)
    baseline = project.measure_build()
    project.write_files(HARMFUL_RULE)
    project.change_code()
    project.measure_gate("run", baseline, regressed=cases)
    blamed = project.measure_cli("blame", "blame", "--baseline", baseline, expect=BLOCK)["blame"]
    assert blamed[0]["culprits"] == ["promises"], blamed[0]
    project.measure_cli(
        "report in three formats", "report", "--html=../r.html", "--junit=../r.xml", "--markdown=../r.md"
    )


def run_scorer_workload(project: TimedProject, cases: int) -> None:
    create_rule_project(project, cases, scorers={"brevity": "scoring:brevity"})
    project.write_files({"scoring.py": SCORER})
    baseline = project.measure_build()
    project.change_code()
    project.measure_gate("run", baseline, unchanged=cases)


def run_recording_workload(project: TimedProject, chats: int) -> None:
    baseline = create_captured_project(project, chats, turns=2, rows=5)
    project.measure_cli("compare", "compare", "../log.jsonl", "../log.jsonl", "--key=metadata.task_id")
    project.write_files({"agent.py": CHAT_AGENT.replace('answer["content"]', '"I cannot say."')})
    project.measure_gate("run, all regress", baseline, regressed=chats)


def run_chat_workload(project: TimedProject, turns: int, rows: int) -> None:
    baseline = create_captured_project(project, 1, turns, rows)
    project.write_files(HARMFUL_RULE)
    project.measure_cli("run, stale, with HTML", "run", "--baseline", baseline, "--html=../r.html", expect=3)
    project.measure_cli("compare", "compare", "../log.jsonl", "../log.jsonl", "--key=metadata.task_id")
    project.measure_pages({"trace": "/traces/chat-0", "case": "/cases/chat-0"})


def run_trace_workload(project: TimedProject, traces: int) -> None:
    create_rule_project(project, 1)
    import_spans.write_export(project.root / "../spans.jsonl", "lines", traces * import_spans.SPANS_PER_RUN)
    last = project.measure_cli("import spans", "import", "../spans.jsonl")["traces"][-1]["id"]
    project.write_files(
        {"../one.jsonl": generate_chat_log(0, 1, 1), "../expect.yaml": "tools: {forbidden: [lookup]}"}
    )
    project.measure_cli("import one more", "import", "../one.jsonl")
    project.measure_cli("guard", "guard", last, "--expect=../expect.yaml")
    project.measure_pages({"traces": "/traces", "clusters": "/clusters"})


def run_rule_workload(project: TimedProject, count: int) -> None:
    create_rule_project(project, 100)
    project.write_files({f"context/rule-{number}.md": generate_rule(number) for number in range(count)})
    baseline = project.measure_build()
    project.measure_cli("explain context", "explain")
    project.write_files(
        {f"context/rule-{number}.md": generate_rule(-number) for number in range(0, count, 10)} | HARMFUL_RULE
    )
    project.measure_gate("run", baseline, regressed=100)
    project.measure_cli("blame", "blame", "--baseline", baseline, expect=BLOCK)


def run_source_workload(project: TimedProject, count: int) -> None:
    create_rule_project(project, 10)
    project.write_files({f"app/m{n}.py": code_analysis.generate_module(n, functions=6) for n in range(count)})
    project.write_files({"app/__init__.py": ""})
    code_analysis.commit_all(project.root)
    project.measure_build("build")
    project.write_files(
        {"app/m7.py": code_analysis.generate_module(7, functions=6).replace("limit=3", "limit=4", 1)}
    )
    project.measure_gate("run", "git:main", unchanged=10)
    project.write_config(context=CONTEXT, code={"test_command": "true"})
    assert project.measure_cli("code", "code", "--advise")["changes"]


def run_history_workload(project: TimedProject, builds: int) -> None:
    create_rule_project(project, 10)
    first = project.measure_build()
    project.measure_cli(None, "promote", first)
    repeat_history(project.root, builds)
    project.change_code()
    project.measure_gate("run", "env:production", unchanged=10)
    project.measure_dagster_gate("run again", "env:production", 10)
    project.measure_cli("report", "report")
    assert project.measure_cli("promote", "promote", project.measure_build())["promoted"]
    project.measure_pages({"builds": "/builds", "reports": "/reports", "report": f"/reports/{first}"})
    project.measure_pages({"case": "/cases/case-1"})


class Workload(NamedTuple):
    run: Callable[[TimedProject, int], None]
    size: int
    unit: str
    on_s3: bool = False


WORKLOADS = {
    "yaml": Workload(run_yaml_workload, 1_000, "YAML case files", on_s3=True),
    "regressions": Workload(run_regression_workload, 1_000, "cases that regress"),
    "scorers": Workload(run_scorer_workload, 1_000, "cases with a scorer"),
    "recordings": Workload(run_recording_workload, 100, "recorded chats"),
    "turns": Workload(lambda project, turns: run_chat_workload(project, turns, 2), 30, "turns in a chat"),
    "results": Workload(
        lambda project, kb: run_chat_workload(project, 1, kb * 10), 500, "kB in a tool's result"
    ),
    "library": Workload(run_trace_workload, 2_000, "stored traces"),
    "rules": Workload(run_rule_workload, 200, "context files"),
    "source": Workload(run_source_workload, 500, "files that use a changed name"),
    "history": Workload(run_history_workload, 100, "builds, runs and promotions", on_s3=True),
}
