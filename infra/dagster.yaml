# The instance that the webserver, the daemon and the workers share. See docs/deployment.md.
storage:
  postgres:
    postgres_url:
      env: REPLAYGATE_POSTGRES_URL # postgresql+psycopg2://USER:PASSWORD@HOST/DATABASE

# Machines share no directory. A step's log lines still reach the UI, through the database.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 4

# A crashed run starts again. One that failed a check does not.
run_retries:
  enabled: true
  retry_on_asset_or_op_failure: false

run_monitoring:
  enabled: true
  start_timeout_seconds: 300
  max_runtime_seconds: 43200

retention:
  sensor:
    purge_after_days:
      skipped: 2
      failure: 30

telemetry:
  enabled: false
nux:
  enabled: false
