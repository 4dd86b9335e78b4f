# For `promtool test rules`: every alert is quiet on a healthy cluster, and fires on a sick one.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'up{job="elasticpy",instance="a"}', values: 1x30}
      - {series: 'elasticpy_lease_held{job="elasticpy",instance="a"}', values: 1x30}
      - {series: 'elasticpy_lease_losses_total{job="elasticpy",instance="a"}', values: 0x9 1x20}
      - {series: 'elasticpy_stuck_runs{job="elasticpy",instance="a"}', values: 0x30}
      - {series: 'elasticpy_history_dropped_total{job="elasticpy",instance="a"}', values: 0x30}
      - {series: 'elasticpy_leader{job="pay",instance="a"}', values: 0x9 1x20}
      - {series: 'elasticpy_leader{job="pay",instance="b"}', values: 1x9 stale}
      - {series: 'elasticpy_runs_total{job="pay",outcome="succeeded"}', values: 0+5x30}
      - {series: 'elasticpy_runs_total{job="pay",outcome="failed"}', values: 3x30}
      - {series: 'elasticpy_last_success_timestamp_seconds{job="pay"}', values: 0+60x30}
      - {series: 'elasticpy_run_lateness_seconds_bucket{job="pay",le="0.1"}', values: 0+5x30}
      - {series: 'elasticpy_run_lateness_seconds_bucket{job="pay",le="+Inf"}', values: 0+5x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: sick
    interval: 1m
    input_series:
      - {series: 'up{job="elasticpy",instance="b"}', values: 0x30}
      - {series: 'elasticpy_lease_held{job="elasticpy",instance="a"}', values: 0x30}
      - {series: 'elasticpy_lease_losses_total{job="elasticpy",instance="a"}', values: 0+1x30}
      - {series: 'elasticpy_stuck_runs{job="elasticpy",instance="a"}', values: 1x30}
      - {series: 'elasticpy_history_dropped_total{job="elasticpy",instance="a"}', values: 0+9x30}
      - {series: 'elasticpy_leader{job="pay",instance="b"}', values: 1x9 stale}
      - {series: 'elasticpy_runs_total{job="pay",outcome="lost"}', values: 0x20 1x10}
      - {series: 'elasticpy_last_success_timestamp_seconds{job="pay"}', values: -90000 stale}
      - {series: 'elasticpy_run_lateness_seconds_bucket{job="pay",le="5.0"}', values: 0x30}
      - {series: 'elasticpy_run_lateness_seconds_bucket{job="pay",le="30.0"}', values: 0+5x30}
      - {series: 'elasticpy_run_lateness_seconds_bucket{job="pay",le="+Inf"}', values: 0+5x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="ElasticpyNoWorkers"}', value: 1}
          - {labels: '{alertname="ElasticpyJobHasNoLeader"}', value: 1}
          - {labels: '{alertname="ElasticpyRunsFailing"}', value: 1}
          - {labels: '{alertname="ElasticpyNoRecentSuccess"}', value: 1}
          - {labels: '{alertname="ElasticpyRunsLate"}', value: 1}
          - {labels: '{alertname="ElasticpyWorkerDown"}', value: 1}
          - {labels: '{alertname="ElasticpyWorkerCutOff"}', value: 1}
          - {labels: '{alertname="ElasticpyLeaseFlapping"}', value: 1}
          - {labels: '{alertname="ElasticpyRunStuck"}', value: 1}
          - {labels: '{alertname="ElasticpyHistoryDropped"}', value: 1}
