rule_files: [../../examples/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tidewell_lag_seconds{name="late"}', values: 90x10 }
      - { series: 'tidewell_target_lag_seconds{name="late"}', values: 60x10 }
      - { series: 'tidewell_suspended{name="late"}', values: 0x10 }
      - { series: 'tidewell_refresh_failures_total{name="late"}', values: 0+1x10 }
      - { series: 'tidewell_failing{name="late"}', values: 1x10 }
      - { series: 'tidewell_held_back{name="waiting"}', values: 1x10 }
      - { series: 'tidewell_lag_seconds{name="suspended"}', values: 900x10 }
      - { series: 'tidewell_target_lag_seconds{name="suspended"}', values: 60x10 }
      - { series: 'tidewell_suspended{name="suspended"}', values: 1x10 }
      - { series: 'tidewell_pipe_silent_seconds{kind="pipe",name="quiet"}', values: 1000x10 }
      - { series: 'tidewell_suspended{kind="pipe",name="quiet"}', values: 0x10 }
      - { series: 'tidewell_failing{kind="pipe",name="quiet"}', values: 1x10 }
      - { series: 'tidewell_stream_time_to_stale_seconds{name="unread"}', values: 600x10 }
      - { series: 'tidewell_warehouse_unavailable{name="far"}', values: 1x10 }
      - { series: 'tidewell_suspended{name="far"}', values: 0x10 }
      - { series: tidewell_disk_available_bytes, values: 5x10 }
      - { series: tidewell_disk_size_bytes, values: 100x10 }
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="DynamicTableIsLate",name="late"}', value: 1 }
          - { labels: '{alertname="RefreshesFail",name="late"}', value: 1 }
          - { labels: '{alertname="FrozenRegionIsHeldBack",name="waiting"}', value: 1 }
          - { labels: '{alertname="PipeOrTaskFails",name="quiet"}', value: 1 }
          - { labels: '{alertname="SourceIsSilent",name="quiet"}', value: 1 }
          - { labels: '{alertname="StreamIsNearlyStale",name="unread"}', value: 1 }
          - { labels: '{alertname="DiskIsNearlyFull"}', value: 1 }
          - { labels: '{alertname="WorkerIsLost",name="far"}', value: 1 }
