# Alerts about Rackwatch itself. They expect every `serve` process in a job named `rackwatch`.
groups:
  - name: rackwatch
    rules:
      - alert: RackwatchProcessDown
        expr: up{job="rackwatch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer; read its log, and check the scrape's token."

      - alert: RackwatchRoleMissing
        expr: >-
          absent(rackwatch_worker_up{worker="detector"} == 1)
          or absent(rackwatch_worker_up{worker="controller"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No detector or no controller works, so no fault is paged or drained; check the service and Kafka.

      - alert: RackwatchCouldMissAFault
        expr: max by (part) (rackwatch_trouble) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A critical fault could go unseen or untold, because of trouble with {{ $labels.part }}; `rackwatch status` says what."

      - alert: RackwatchFleetUnseen
        expr: rackwatch_fleet_visible == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves the fleet's health out of its metrics, for want of its {{ $labels.part }}; read its log and `rackwatch status`."

      - alert: RackwatchWorkerDown
        expr: rackwatch_worker_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.worker }} on {{ $labels.instance }} waits out an outage; `rackwatch status` names it."

      - alert: RackwatchNothingStored
        expr: absent(sum(rate(rackwatch_stored_samples_total[5m])) > 0)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No samples reach the store; check the agents, the writers and ClickHouse before the log fills or expires.

      # A healthy lag rises and falls with each batch, by an amount that depends on the fleet.
      - alert: RackwatchFallingBehind
        expr: >-
          min_over_time(rackwatch_worker_lag_records[2m])
          > max_over_time(rackwatch_worker_lag_records[2m] offset 3m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of the {{ $labels.worker }} on {{ $labels.instance }} keeps growing; give it more CPU or more processes."

      - alert: RackwatchIngestRefused
        expr: rate(rackwatch_ingest_failed_appends_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The log of {{ $labels.instance }} takes no telemetry, so faults go unseen; check its disk, its backlog and Kafka."

      - alert: RackwatchFramesDropped
        expr: rate(rackwatch_ingest_refused_frames_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing frames; `rackwatch status` says why."

      - alert: RackwatchSamplesLate
        expr: rate(rackwatch_late_rows_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Samples keep reaching {{ $labels.instance }} too late to be judged; check the nodes' clocks."

      - alert: RackwatchRestarting
        expr: changes(process_start_time_seconds{job="rackwatch"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting; read its log."

      - alert: RackwatchSettingsRejected
        expr: rackwatch_settings_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its old settings, and would not start again; run `rackwatch config check`."

      - alert: RackwatchRestartNeeded
        expr: rackwatch_settings_need_restart > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Changed settings wait for a restart of {{ $labels.instance }}."
