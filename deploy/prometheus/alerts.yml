# These need honor_labels on the scrape, and a scrape job named elasticpy.
groups:
  - name: elasticpy
    rules:
      - alert: ElasticpyNoWorkers
        expr: absent(elasticpy_lease_held == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker holds a lease, so no job runs.
          description: Check that workers are up, then run `elasticpy doctor`.

      - alert: ElasticpyJobHasNoLeader
        expr: |
          group by (job) (last_over_time(elasticpy_leader[1h]))
            unless on (job) (elasticpy_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} had workers within the hour, and now none leads it."
          description: Run `elasticpy status` to see which instances it has left.

      - alert: ElasticpyRunsFailing
        expr: sum by (job, outcome) (increase(elasticpy_runs_total{outcome=~"failed|lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.job }} ended as {{ $labels.outcome }}."
          description: See why in `elasticpy history`, then run them again with `elasticpy rerun`.

      # A day and an hour suits jobs that run at least daily. Leave rarer ones out by name.
      - alert: ElasticpyNoRecentSuccess
        expr: time() - max by (job) (max_over_time(elasticpy_last_success_timestamp_seconds[3d])) > 25 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has not succeeded for over a day."
          description: Run `elasticpy status` to see whether it is paused, failing or overdue.

      - alert: ElasticpyRunsLate
        expr: histogram_quantile(0.99, sum by (job, le) (rate(elasticpy_run_lateness_seconds_bucket[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.job }} start over 5 s late."
          description: Runs may outlast their period, or wait for a --concurrency slot.

      - alert: ElasticpyWorkerDown
        expr: up{job="elasticpy"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} does not answer."
          description: Its peers have its shards, if there are any peers.

      - alert: ElasticpyWorkerCutOff
        expr: elasticpy_lease_held == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} cannot reach the registry."
          description: Run `elasticpy doctor` on its machine.

      - alert: ElasticpyLeaseFlapping
        expr: increase(elasticpy_lease_losses_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} keeps losing its lease."
          description: Look for a handler that holds the GIL, or raise --session-timeout.

      - alert: ElasticpyRunStuck
        expr: elasticpy_stuck_runs > 0
        labels: {severity: critical}
        annotations:
          summary: "A thread at {{ $labels.instance }} is far past its timeout, and blocks its shard."
          description: Restart that worker, and give the job isolation="process".

      - alert: ElasticpyHistoryDropped
        expr: increase(elasticpy_history_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} dropped history records."
          description: The history database is down or slow. Runs are not affected.
