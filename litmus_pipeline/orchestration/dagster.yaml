# Dagster's settings for one machine. litmus writes this file once, and it is yours to change.
telemetry:
  enabled: false
nux:
  enabled: false

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 4  # each live seed sends `target.concurrency` requests at once
    dequeue_interval_seconds: 1
    dequeue_use_threads: true

# A run whose process died is started again, and resumes. A block, a halt or bad input is not.
run_monitoring:
  enabled: true
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

retention:
  sensor:
    purge_after_days:
      skipped: 1
