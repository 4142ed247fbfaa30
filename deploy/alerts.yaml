# Prometheus alert rules. They expect the daemons to be scraped as the job "rekindle". Daemons that share a store
# report the same gauges, so each rule takes the maximum and fires once.
groups:
  - name: rekindle
    rules:
      - alert: RekindleDown
        expr: absent(up{job="rekindle"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No rekindle daemon answers, so no rule or schedule runs.

      - alert: RekindleStoreUnavailable
        expr: rekindle_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store, and starts no wipe. Its /readyz says why."

      - alert: RekindleRunNeedsAttention
        expr: max(rekindle_runs{state="needs_attention"}) > 0
        labels: { severity: critical }
        annotations:
          summary: The outcome of a call is unknown, and its server stays locked. See `rekindle runs list`.

      - alert: RekindleBreakerTripped
        expr: max by (pool) (rekindle_pool_breaker_tripped) > 0
        labels: { severity: critical }
        annotations:
          summary: Runs keep failing. Fix the cause, then run `rekindle pools reset {{ $labels.pool }}`.

      - alert: RekindleServerLeftBroken
        expr: max by (pool) (rekindle_pool_broken) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run left a server of {{ $labels.pool }} broken. See `rekindle pools list`.

      - alert: RekindleRunFailed
        expr: sum by (action) (increase(rekindle_runs_finished_total{state="failed"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A {{ $labels.action }} run failed. See `rekindle runs list`.

      # Eight days suit weekly schedules; shorten it for nightly ones. A new schedule reports 0 until its first
      # success, and is left out.
      - alert: RekindleScheduleStale
        expr: time() - (max by (schedule) (rekindle_schedule_last_success_timestamp_seconds) > 0) > 8 * 86400
        labels: { severity: warning }
        annotations:
          summary: The schedule {{ $labels.schedule }} has not succeeded for eight days.

      - alert: RekindleAllowanceLow
        expr: max by (account) (1 - rekindle_cloud_allowance_remaining / rekindle_cloud_allowance_limit) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The account {{ $labels.account }} has used nine tenths of its API allowance, so runs slow down.

      - alert: RekindleCredentialRefused
        expr: sum by (account) (increase(rekindle_cloud_requests_total{status="401"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: The cloud refuses the credential of {{ $labels.account }}. Replace it, then run `rekindle check`.

      - alert: RekindleUnreadableDocument
        expr: max(rekindle_unreadable_documents) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A document in the store cannot be read. `rekindle runs list` names it.

      - alert: RekindleFrozen
        expr: max(rekindle_frozen) > 0
        for: 1d
        labels: { severity: info }
        annotations:
          summary: Wipes have been frozen for a day. `rekindle unfreeze` lets them start again.
