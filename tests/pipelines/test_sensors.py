"""Each sensor's ticks, from fresh definitions every time, as after a restart."""

import io
import os
import subprocess
import time

import dagster as dg
import pytest
from minio import Minio
from support.dagster_deployment import BAD_RULE, GOOD_RULE, Deployment, build_chat_log, create_shop_project

from replaygate.errors import UsageError
from replaygate.gate.report_store import open_run_log
from replaygate.inputs.builds.registry import list_build_ids, load_build
from replaygate.inputs.project import Project
from replaygate.workflows.automation.rules import RulePollState, poll_rules


def create_deployment(project, **operations):
    deployment = Deployment(create_shop_project(project, operations={"settle_s": 0} | operations))
    deployment.evaluate_sensor("new_builds")
    return deployment


def get_run_requests(deployment, sensor="new_builds"):
    return deployment.evaluate_sensor(sensor).run_requests


@pytest.mark.slow
def test_a_new_build_gets_its_partition_and_one_run(project):
    deployment = create_deployment(project)
    build = project.write_files(BAD_RULE).create_build()
    tick = deployment.evaluate_sensor("new_builds")
    assert tick.dynamic_partitions_requests[0].partition_keys == [build]
    (request,) = tick.run_requests
    assert deployment.launch_request(request).get_metadata("regression_report")["verdict"] == "BLOCK"
    project.create_build()
    assert not get_run_requests(deployment), (
        "neither Dagster's own run nor the same build again calls for another"
    )


@pytest.mark.slow
def test_a_build_waits_for_the_command_that_registered_it(project):
    deployment = create_deployment(project, settle_s=600)
    project.write_files(BAD_RULE).create_build()
    assert not get_run_requests(deployment)
    project.edit_file("replaygate.yaml", "600", "0")
    assert len(get_run_requests(deployment)) == 2  # the promoted build's result, and the new build


@pytest.mark.slow
def test_a_cli_result_is_displayed_without_running_the_agent(project):
    deployment, store = create_deployment(project), Project.open(project.root).store
    report = project.write_files(BAD_RULE).run_gate()
    project.run_gate("--sample", "1")
    for key in store.backend.list_keys("cache/"):
        store.backend.delete(key)
    (request,) = get_run_requests(deployment)
    outcome = deployment.launch_request(request)
    runs = open_run_log(store, report["candidate"]).read_all()
    assert (len(runs), outcome.get_metadata("regression_report")["report_id"]) == (2, runs[0].report)
    assert outcome.get_metadata("regression_report")["workspace"].endswith(f"/reports/{runs[0].report}")
    assert outcome.failed_checks == {"verdict"}
    assert not store.backend.list_keys("cache/trials/")


@pytest.mark.slow
def test_a_corrupt_journal_entry_does_not_stop_the_sensor(project):
    deployment, store = create_deployment(project), Project.open(project.root).store
    project.write_files(BAD_RULE).create_build()
    store.backend.put(store.backend.list_keys("logs/journal/")[-1], b"torn")
    build = project.write_files(GOOD_RULE).create_build()
    assert [request.partition_key for request in get_run_requests(deployment)] == [build]


def test_rules_create_a_build_only_once_they_stop_changing(project):
    opened_project = Project.open(create_shop_project(project).write_files(BAD_RULE).root)
    state = poll_rules(opened_project, RulePollState(), 100, 10)
    state = poll_rules(opened_project, state, 109, 10)
    project.write_files(GOOD_RULE)
    for now in (111, 120):
        state = poll_rules(opened_project, state, now, 10)
    assert list_build_ids(opened_project.store) == [project.baseline]
    state = poll_rules(opened_project, state, 121, 10)
    assert len(list_build_ids(opened_project.store)) == 2
    assert project.create_build() in list_build_ids(opened_project.store)


@pytest.mark.slow
def test_a_project_that_never_had_rules_creates_no_build(project):
    deployment = create_deployment(project)
    project.write_files({"rules/tone.md": None, "agent.py": None})
    poll_rules_until_stable(deployment)
    assert not get_run_requests(deployment)


def poll_rules_until_stable(deployment):
    return [deployment.evaluate_sensor("changed_rules").skip_message for _ in range(3)][-1]


@pytest.mark.slow
def test_a_malformed_rule_is_reported_once_and_its_revert_is_gated(project, webhook):
    deployment = create_deployment(project)
    project.write_files({"rules/broken.md": "---\npriority: [\n"})
    assert "rules/broken.md:1" in poll_rules_until_stable(deployment)
    assert ["rules/broken.md:1" in text for text in webhook.texts] == [True]
    assert not get_run_requests(deployment)
    project.write_files({"rules/broken.md": None})
    poll_rules_until_stable(deployment)
    assert [request.partition_key for request in get_run_requests(deployment)] == [project.baseline]


def import_all(deployment):
    (request,) = get_run_requests(deployment, "new_traces")
    outcome = deployment.launch_request(request, "import_traces")
    assert not get_run_requests(deployment, "new_traces")
    return outcome


@pytest.mark.slow
def test_the_inbox_imports_every_file_once_and_tolerates_an_invalid_one(project):
    deployment = create_deployment(project, inbox="inbox", settle_s=60)
    files = {
        "a.jsonl": build_chat_log("a"),
        "day/a.jsonl": build_chat_log("hello", "a secret"),
        "bad.json": b"{",
        "c.jsonl.tmp": build_chat_log("c"),
    }
    project.write_files({f"inbox/{name}": data for name, data in files.items()})
    assert not get_run_requests(deployment, "new_traces"), "they may still be being written"
    for name in files:
        os.utime(project.root / "inbox" / name, (0, time.time() - 100))
    first = import_all(deployment)
    metadata = first.get_metadata("imported_traces")
    assert (metadata["new_traces"], metadata["bad_files"]) == (2, 1)
    assert "| bad.json | bad.json, " in metadata["files"]
    assert first.get_metadata("trace_clusters")["failed_traces"] == 1
    assert "no-leak" in first.get_metadata("trace_clusters")["preview"]

    project.write_files({"inbox/a.jsonl": build_chat_log("a") + build_chat_log("d")}).edit_file(
        "replaygate.yaml", "60", "0"
    )
    second = import_all(deployment)
    assert [second.get_metadata("imported_traces")[name] for name in ("new_traces", "dagster/row_count")] == [
        1,
        3,
    ]
    assert second.get_data_version("imported_traces") != first.get_data_version("imported_traces")
    build = load_build(Project.open(project.root).store, project.create_build())
    assert not [path for path in build.files if path.startswith("inbox")]


@pytest.mark.slow
def test_the_inbox_may_be_a_bucket_prefix(project, s3):
    deployment = create_deployment(project, inbox=s3.location)
    bucket, prefix = s3.location.removeprefix("s3://").split("/")
    keys = {"access_key": s3.env["AWS_ACCESS_KEY_ID"], "secret_key": s3.env["AWS_SECRET_ACCESS_KEY"]}
    client = Minio(s3.env["AWS_ENDPOINT_URL"].removeprefix("http://"), secure=False, **keys)
    for key, data in {
        f"{prefix}/2027/a b.jsonl": build_chat_log("a"),
        f"{prefix}-other/b.jsonl": build_chat_log("b"),
    }.items():
        client.put_object(bucket, key, io.BytesIO(data), len(data))
    assert import_all(deployment).get_metadata("imported_traces")["new_traces"] == 1


@pytest.mark.slow
def test_a_block_is_posted_once_even_if_the_webhook_was_down(project, webhook, monkeypatch):
    monkeypatch.setenv("REPLAYGATE_UI_URL", "http://127.0.0.1:1/gate/")
    deployment = create_deployment(project)
    deployment.run_gate()
    deployment.run_gate(build := project.write_files(BAD_RULE).create_build())
    page = f"assets/regression_report?view=partitions&amp;partition={build}"
    webhook.status = 503
    with pytest.raises(UsageError, match="answered HTTP 503") as raised:
        deployment.evaluate_sensor("notify_failures")
    assert "secret-path" not in str(raised.value)
    webhook.status = 200
    deployment.evaluate_sensor("notify_failures"), deployment.evaluate_sensor("notify_failures")
    (text,) = webhook.texts
    assert text.startswith(
        f"replaygate: BLOCK for build {project.create_build()[:12]}\n0 improved, 2 unchanged, 1 reg"
    )
    assert text.endswith(f"<http://127.0.0.1:1/gate/{page}|Open in Dagster>")


@pytest.mark.slow
def test_a_failed_run_is_posted_with_its_cause_as_plain_text(project, webhook):
    deployment = create_deployment(project)
    deployment.run_gate(environment="<!channel>")
    deployment.evaluate_sensor("notify_failures")
    assert "failed\n" in webhook.texts[0]
    assert "there is no environment &lt;!channel&gt;" in webhook.texts[0]


@pytest.mark.slow
def test_a_run_whose_process_died_is_failed_so_that_it_is_retried(project, tmp_path):
    instance = dg.DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}})
    with subprocess.Popen(["true"]) as ended:
        pass

    def add_started_run(pid, **tags):
        run = instance.add_run(dg.DagsterRun("gate", tags=tags))
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "gate", pid=pid), run.run_id)
        return run.run_id

    by_sensor = {"dagster/sensor_name": "new_builds"}
    runs = [
        add_started_run(ended.pid, **by_sensor),
        add_started_run(os.getpid(), **by_sensor),
        add_started_run(ended.pid),
    ]
    Deployment(project, instance).evaluate_sensor("lost_runs")
    assert [instance.get_run_by_id(run).status.name for run in runs] == ["FAILURE", "STARTED", "STARTED"]


@pytest.mark.parametrize("setting", [{"nightly": "daily"}, {"timezone": "Mars/Base"}, {"inbx": "a"}])
def test_a_bad_setting_is_rejected_with_its_line(project, setting):
    assert "replaygate.yaml:" in project.write_files(
        {"replaygate.yaml": {"operations": setting}}
    ).run_expecting_error("build")
