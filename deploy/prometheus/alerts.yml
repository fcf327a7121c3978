groups:
  - name: lakehouse
    rules:
      - alert: LakehouseUnreadable
        expr: up{job="lakehouse"} == 0 or lakehouse_up == 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The metrics cannot be read, so the other rules are blind.

      - alert: LakehouseStale
        expr: count by (source) (lakehouse_fresh == 0)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} has {{ $value }} stale tables."

      - alert: LakehouseRunFailed
        expr: lakehouse_last_run_failed == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.op }} failed."

      - alert: LakehouseBlockedDays
        expr: lakehouse_partitions{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }}.{{ $labels.table }} has {{ $value }} blocked days."

      - alert: LakehouseRejectedRows
        expr: lakehouse_rows{state="rejected"} > lakehouse_rows{state="rejected"} offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }}.{{ $labels.table }} has rejected rows in the last hour."

      - alert: LakehouseStepFailed
        expr: lakehouse_step_partitions{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "The step {{ $labels.step }} has {{ $value }} failed days."

      - alert: LakehouseSlowRun
        expr: lakehouse_last_run_duration_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.op }} took over an hour."

      - alert: LakehouseLogBehind
        expr: lakehouse_log_lag_seconds > 36 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The log of {{ $labels.source }} has not been read to its end for 36 hours."

      - alert: LakehouseLogRetained
        expr: lakehouse_log_retained_bytes > 1e10
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The database of {{ $labels.source }} keeps {{ $value | humanize }}B of log for it."

      - alert: LakehouseAlertsUndelivered
        expr: lakehouse_undelivered_alerts > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A URL under `alerts.urls` does not accept alerts.
