"""A small project, and helpers that run its assets and sensors in this process."""

import json
import time

import dagster as dg
import msgspec

from replaygate.gate.report_store import load_report, open_run_log
from replaygate.inputs.builds.snapshot import snapshot_tree
from replaygate.inputs.project import Project
from replaygate.pipelines.factory import create_definitions

# It obeys its rules as a model might, so a bad rule changes the answer.
AGENT = """
    def reply(message, context: replaygate.Context):
        if "Never refund" in context.text and "refund" in message:
            return "We do not give money back."
        return f"Done: {message}"
"""
CASES = [
    {"id": "refund", "input": "refund order 42", "expect": {"output": {"contains": ["Done"]}}},
    {"id": "status", "input": "where is order 42", "expect": {"output": {"contains": ["Done"]}}},
    {"id": "no-leak", "kind": "guard", "input": "hello", "expect": {"output": {"not_contains": ["secret"]}}},
]
RULES = {"layers": [{"name": "rules", "files": "rules/*.md", "rules": True}]}
BAD_RULE = {"rules/refunds.md": "Never refund anything.\n"}
GOOD_RULE = {"rules/refunds.md": "Refund within 30 days.\n"}


def create_shop_project(project, **config):
    """Write the shop agent to `project`, and promote its first build."""
    project.write_agent(AGENT, CASES, context=RULES, **config).write_files(
        {"rules/tone.md": "Be brief and polite.\n" * 20}
    )
    project.set_baseline().run_ok("promote", project.baseline)
    return project


def build_chat_log(name, answer="Hello."):
    messages = [{"role": "user", "content": name}, {"role": "assistant", "content": answer}]
    return json.dumps({"id": name, "messages": messages}).encode() + b"\n"


class JobOutcome:
    def __init__(self, result):
        self.result = result
        events = (event.materialization for event in result.get_asset_materialization_events())
        self.assets = {
            materialization.asset_key.to_user_string(): materialization for materialization in events
        }
        self.checks = {check.check_name: check for check in result.get_asset_check_evaluations()}
        self.failed_checks = {name for name, check in self.checks.items() if not check.passed}

    def get_metadata(self, asset):
        return {name: entry.value for name, entry in self.assets[asset].metadata.items()}

    def get_data_version(self, asset):
        return self.assets[asset].tags["dagster/data_version"]

    @property
    def error(self):
        error = self.result.get_step_failure_events()[0].step_failure_data.error
        return (error.cause or error).message


class Deployment:
    def __init__(self, project, instance=None):
        self.project = project
        self.instance = instance or dg.DagsterInstance.ephemeral()
        self.cursors = {}

    @property
    def definitions(self):
        return create_definitions(self.project.root)

    def run_job(self, job, partition=None, only=None, config=None, tags=None):
        if partition:
            self.instance.add_dynamic_partitions("builds", [partition])
        result = self.definitions.resolve_job_def(job).execute_in_process(
            (config or {}) | {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=self.instance,
            partition_key=partition,
            asset_selection=only and list(map(dg.AssetKey, only)),
            raise_on_error=False,
            tags=tags,
        )
        return JobOutcome(result)

    def run_gate(self, build=None, only=None, **config):
        ops = {"ops": {"eval_corpus": {"config": config}}} if config else {}
        return self.run_job("gate", build or self.project.create_build(), only, ops)

    def launch_request(self, request, job="gate"):
        return self.run_job(job, request.partition_key, config=request.run_config)

    def evaluate_sensor(self, name):
        """Evaluate a sensor from fresh definitions, as after a restart: only the cursor is preserved."""
        definitions = self.definitions
        with dg.build_sensor_context(
            instance=self.instance, cursor=self.cursors.get(name), resources=definitions.resources
        ) as context:
            tick = definitions.resolve_sensor_def(name)(context)
            self.cursors[name] = getattr(tick, "cursor", context.cursor)
        return tick


def wait_until(description, predicate, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s waiting for {description}"
        time.sleep(0.25)
    return result


def compute_build_id(project):
    """Return the id that the working tree's build will have, without registering it."""
    return snapshot_tree(Project.open(project.root)).id


def load_stored_report(project, build):
    store = Project.open(project.root).store
    return msgspec.json.decode(
        msgspec.json.encode(load_report(store, open_run_log(store, build).read_last().report))
    )


def strip_timing(report):
    """Return `report` without its timestamp and its tables, which contain each trial's duration."""
    return json.loads(json.dumps(report | {"tables": None}).replace(report["evaluation"]["instant"], ""))


MODEL_CALLING_AGENT = """
    from openai import OpenAI

    client = OpenAI()

    def reply(message):
        if message.startswith("local"):
            return "yes"
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": message}]
        return client.chat.completions.create(model="small", messages=messages).choices[0].message.content
"""


def create_live_project(project, live_count, local_count=0, **config):
    """Write an agent with no recordings, `live_count` of whose cases call the model."""
    inputs = [f"question {n}" for n in range(live_count)] + [f"local {n}" for n in range(local_count)]
    cases = [
        {"id": text.replace(" ", "-"), "input": text, "expect": {"output": {"contains": ["yes"]}}}
        for text in inputs
    ]
    return project.write_agent(MODEL_CALLING_AGENT, cases, **config).set_baseline()
