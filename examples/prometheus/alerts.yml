groups:
  - name: tidewell
    rules:
      - alert: DynamicTableIsLate
        # Even a table with no lag is a moment behind, so a second is allowed.
        expr: >
          tidewell_lag_seconds > tidewell_target_lag_seconds + 1
          and tidewell_suspended == 0
        for: 2m
        annotations:
          summary: "{{ $labels.name }} is behind its target lag; DYNAMIC_TABLE_LAG() says why"

      - alert: RefreshesFail
        expr: increase(tidewell_refresh_failures_total[5m]) > 0 and tidewell_failing == 1
        annotations:
          summary: "{{ $labels.name }} fails to refresh, and keeps its last good rows"

      - alert: FrozenRegionIsHeldBack
        expr: tidewell_held_back == 1
        for: 5m
        annotations:
          summary: "{{ $labels.name }} freezes no rows while a pipe is behind; SHOW DYNAMIC TABLES says which"

      - alert: PipeOrTaskFails
        expr: tidewell_failing{kind=~"pipe|task|alert"} == 1
        for: 5m
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} fails"

      - alert: SourceIsSilent
        expr: tidewell_pipe_silent_seconds > 15 * 60 and tidewell_suspended == 0
        annotations:
          summary: "pipe {{ $labels.name }} has loaded nothing for 15 minutes"

      - alert: StreamIsNearlyStale
        expr: tidewell_stream_time_to_stale_seconds < 12 * 3600
        annotations:
          summary: "stream {{ $labels.name }} loses changes unless it is consumed within 12 hours"

      - alert: DiskIsNearlyFull
        expr: tidewell_disk_available_bytes / tidewell_disk_size_bytes < 0.1
        for: 5m
        annotations:
          summary: "less than a tenth of the data directory's disk is free"

      - alert: WorkerIsLost
        expr: tidewell_warehouse_unavailable == 1 and tidewell_suspended == 0
        for: 1m
        annotations:
          summary: "warehouse {{ $labels.name }} cannot reach a worker process; SHOW WAREHOUSES says which"
