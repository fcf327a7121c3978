# The Dagster instance of `lakehouse run`, `lakehouse ui` and `dagster dev`, unless DAGSTER_HOME is set.
telemetry:
  enabled: false

nux:
  enabled: false

instance_class: # Keeps its connections open, starts a backfill at once, and stores little of its early days.
  module: lakehouse.orchestration.backfills
  class: Instance

storage:
  sqlite:
    base_dir: .lakehouse/dagster

# Each source is a pool, so it serves one queued run at a time, and the warehouse at most four.
concurrency:
  runs:
    max_concurrent_runs: 4
  pools:
    granularity: run
    default_limit: 1

run_queue:
  dequeue_interval_seconds: 1
