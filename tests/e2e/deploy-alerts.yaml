# For `promtool test rules`: two daemons that are healthy for an hour, after which everything goes wrong at once.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 10m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="rekindle", instance="a"}', values: 1x60 0x1500 }
      - { series: 'up{job="rekindle", instance="b"}', values: 0x1560 }
      - { series: 'rekindle_store_up{instance="a"}', values: 1x60 0x1500 }
      - { series: 'rekindle_runs{instance="a", state="needs_attention"}', values: 0x60 1x1500 }
      - { series: 'rekindle_runs{instance="b", state="needs_attention"}', values: 0x60 1x1500 }
      - { series: 'rekindle_runs{instance="a", state="running"}', values: 3x1560 }
      - { series: 'rekindle_pool_breaker_tripped{pool="web"}', values: 0x60 1x1500 }
      - { series: 'rekindle_pool_broken{pool="web"}', values: 0x60 1x1500 }
      - { series: 'rekindle_runs_finished_total{action="server_rebuild", state="failed"}', values: 2x60 3+1x1500 }
      - { series: 'rekindle_runs_finished_total{action="server_rebuild", state="succeeded"}', values: 0+1x1560 }
      - { series: 'rekindle_schedule_last_success_timestamp_seconds{schedule="nightly"}', values: 1x12000 }
      - { series: 'rekindle_schedule_last_success_timestamp_seconds{schedule="new"}', values: 0x12000 }
      - { series: 'rekindle_cloud_allowance_remaining{account="prod"}', values: 3000x60 100x1500 }
      - { series: 'rekindle_cloud_allowance_limit{account="prod"}', values: 3600x1560 }
      - { series: 'rekindle_cloud_requests_total{account="prod", status="401"}', values: 0x60 1+1x1500 }
      - { series: rekindle_frozen, values: 0x60 1x1500 }
      - { series: rekindle_unreadable_documents, values: 0x60 1x1500 }
    promql_expr_test:
      - { eval_time: 1h, expr: ALERTS, exp_samples: [] }
      - eval_time: 1550m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="RekindleDown"}', value: 1 }
          - { labels: '{alertname="RekindleStoreUnavailable"}', value: 1 }
          - { labels: '{alertname="RekindleRunNeedsAttention"}', value: 1 }
          - { labels: '{alertname="RekindleBreakerTripped"}', value: 1 }
          - { labels: '{alertname="RekindleServerLeftBroken"}', value: 1 }
          - { labels: '{alertname="RekindleRunFailed"}', value: 1 }
          - { labels: '{alertname="RekindleAllowanceLow"}', value: 1 }
          - { labels: '{alertname="RekindleCredentialRefused"}', value: 1 }
          - { labels: '{alertname="RekindleFrozen"}', value: 1 }
          - { labels: '{alertname="RekindleUnreadableDocument"}', value: 1 }
      - eval_time: 8d1h
        expr: count by (schedule) (ALERTS{alertname="RekindleScheduleStale"})
        exp_samples: [{ labels: '{schedule="nightly"}', value: 1 }]
