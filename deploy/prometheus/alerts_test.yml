# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  # All is well for two hours, and then nothing is.
  - interval: 1m
    input_series:
      - {series: 'lakehouse_up{part="tables"}', values: 1+0x120 0+0x40}
      - {series: 'lakehouse_fresh{source="shop",table="orders"}', values: 1+0x120 0+0x40}
      - {series: 'lakehouse_last_run_failed{op="load_shop"}', values: 0+0x120 1+0x40}
      - {series: 'lakehouse_partitions{source="shop",table="orders",state="failed"}', values: 0+0x120 1+0x40}
      - {series: 'lakehouse_rows{source="shop",table="orders",state="rejected"}', values: 5+0x120 9+0x40}
      - {series: 'lakehouse_step_partitions{step="export",state="failed"}', values: 0+0x120 1+0x40}
      - {series: 'lakehouse_last_run_duration_seconds{op="load_shop"}', values: 60+0x120 4000+0x40}
      - {series: 'lakehouse_log_lag_seconds{source="shop"}', values: 60+0x120 200000+0x40}
      - {series: 'lakehouse_log_retained_bytes{source="shop"}', values: 1000+0x120 20000000000+0x40}
      - {series: lakehouse_undelivered_alerts, values: 0+0x120 2+0x40}
    promql_expr_test:
      - expr: count(ALERTS) or vector(0)
        eval_time: 119m
        exp_samples: [{value: 0}]
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 160m
        exp_samples: [{value: 10}]
