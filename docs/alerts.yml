# Prometheus alert rules. They expect scrape jobs whose names begin with `cdc`; monitoring.md has an example.
# Each process of a broker on JetStream serves the same series, hence `max by`.
groups:
  - name: cdc
    rules:
      - alert: CdcDaemonDown
        expr: up{job=~"cdc.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          fix: Start it, and see the end of its log.

      - alert: CdcCaptureStopped
        expr: max by (topic) (cdc_topic_capturing == 0 or cdc_topic_faulty == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Topic {{ $labels.topic }} takes no changes, so its source must keep the binlog"
          fix: "`eromanga topics` gives the error and its fix. If there is no erosa, start `erosa run`."

      - alert: CdcCaptureBehind
        expr: max by (topic) (cdc_topic_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Topic {{ $labels.topic }} is {{ $value | humanizeDuration }} behind its source"
          fix: See erosa's log, and that the source answers.

      - alert: CdcReaderStopped
        expr: max by (kind, name) (cdc_reader_state{state="stopped"})
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} has stopped, and waits for you"
          fix: The broker's web page gives the error and its fix.

      - alert: CdcReaderFailing
        expr: max by (kind, name) (cdc_reader_state{state=~"retrying|not_running"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is not running, or keeps trying in vain"
          fix: The broker's web page gives the error and its fix.

      # A warehouse acknowledges once in `flush_every`, so keep the limit above that.
      - alert: CdcReaderBehind
        expr: |
          max by (kind, name) (cdc_reader_lag_seconds) > 300
            unless on (kind, name) cdc_reader_state{state=~"paused|stopped"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is {{ $value | humanizeDuration }} behind the source"
          fix: If its topic is not as far behind, look at its target. Delete a subscription that no one reads.

      - alert: CdcReaderLeftPaused
        expr: max by (kind, name) (cdc_reader_state{state="paused"})
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is still paused, and retention waits for it"
          fix: Resume it.

      - alert: CdcSinkDeadLetters
        expr: max by (name) (cdc_sink_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.name }} has left out {{ $value }} rows"
          fix: "`eromanga sink dead-letters` lists them, and `eromanga sink replay` sends them again."

      - alert: CdcConflicts
        expr: sum by (name) (increase(cdc_sync_conflicts_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Writes have lost conflicts on the link {{ $labels.name }}"
          fix: "`otter conflicts` lists them, and prints the SQL that restores one."

      - alert: CdcReshardStopped
        expr: max by (cluster) (cdc_reshard_faulty) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The reshard of {{ $labels.cluster }} does not go on"
          fix: "`otter reshard status` gives the error and its fix."

      - alert: CdcRouterShardDown
        expr: max by (cluster, shard) (cdc_router_shard_down) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A router cannot reach shard {{ $labels.shard }} of {{ $labels.cluster }}"
          fix: Start its server, or run `otter reshard promote`.

      - alert: CdcFilesRunningOut
        expr: process_open_fds{job=~"cdc.*"} / process_max_fds > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of open files"
          fix: Raise `ulimit -n`, or `LimitNOFILE` in its unit.
