# The production instance. The dagster.yaml in a project's folder is the embedded one, for laptops.
telemetry:
  enabled: false

nux:
  enabled: false

instance_class: # Keeps its connections open, starts a backfill at once, and stores little of its early days.
  module: lakehouse.orchestration.backfills
  class: Instance

storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL # Its scheme must be postgresql+psycopg2.

compute_logs:
  module: dagster_aws.s3.compute_log_manager
  class: S3ComputeLogManager
  config:
    bucket:
      env: LOGS_BUCKET
    endpoint_url:
      env: LAKE_ENDPOINT
    prefix: logs
    skip_empty_files: true
    upload_interval: 30 # A killed run leaves its logs too.

# Each source is a pool, so it serves one queued run at a time.
concurrency:
  runs:
    max_concurrent_runs: 4
  pools:
    granularity: run
    default_limit: 1

run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 600
  cancel_timeout_seconds: 120
  max_runtime_seconds: 86400
  free_slots_after_run_end_seconds: 60

# Only crashes: steps retry transient errors themselves, and bad data would fail again.
run_retries:
  enabled: true
  max_retries: 3
  retry_on_asset_or_op_failure: false

retention:
  sensor:
    purge_after_days:
      skipped: 7
