import dagster as dg

from replaygate.workflows.automation.gate_requests import GateRequest

# A run whose process died is retried. One that failed a check is not, because it would fail again.
_RETRY_ON_CRASH_TAGS = {
    "dagster/max_retries": "2",
    "dagster/retry_on_asset_or_op_failure": "false",
    "dagster/retry_strategy": "ALL_STEPS",
}

gate_job = dg.define_asset_job(
    "gate",
    dg.AssetSelection.groups("gate"),
    description="Compare a build with its baseline.",
    run_tags=_RETRY_ON_CRASH_TAGS,
)
inbox_job = dg.define_asset_job(
    "import_traces",
    dg.AssetSelection.groups("traces"),
    description="Import the inbox's new files, and cluster the failures.",
    run_tags=_RETRY_ON_CRASH_TAGS,
    executor_def=dg.in_process_executor,  # an inbox directory is on this machine
)
upkeep_job = dg.define_asset_job(
    "upkeep",
    dg.AssetSelection.groups("nightly"),
    description="Detect drift in each environment, store missing artifacts, and erase old traces.",
    run_tags=_RETRY_ON_CRASH_TAGS,
    executor_def=dg.in_process_executor,  # the project's cases are on this machine
)


def create_gate_run_request(request: GateRequest) -> dg.RunRequest:
    config = {"ops": {"eval_corpus": {"config": request.config}}}
    return dg.RunRequest(run_key=request.key, partition_key=request.build, run_config=config)
