rule_files: [../../../../docs/alerts.yml]
tests:
  - name: nothing fires while all is well, or for a short pause
    interval: 1m
    input_series:
      - {series: 'up{job="cdc-broker"}', values: 1+0x20}
      - {series: 'cdc_topic_capturing{topic="a"}', values: 1+0x18 0 1}
      - {series: 'cdc_topic_faulty{topic="a"}', values: 0+0x20}
      - {series: 'cdc_topic_lag_seconds{topic="a"}', values: 0+0x20}
      - {series: 'cdc_reader_state{kind="sync",name="s",state="paused"}', values: 1+0x20}
      - {series: 'cdc_reader_lag_seconds{kind="sync",name="s"}', values: 0+60x20}
      - {series: 'cdc_sync_conflicts_total{name="s"}', values: 7+0x20}
      - {series: 'cdc_sink_dead_letters{name="k"}', values: 0+0x20}
      - {series: 'cdc_reshard_faulty{cluster="c"}', values: 0+0x20}
      - {series: 'cdc_router_shard_down{cluster="c",shard="s0"}', values: 0+0x20}
      - {series: 'process_open_fds{job="cdc-broker"}', values: 20+0x20}
      - {series: 'process_max_fds{job="cdc-broker"}', values: 100+0x20}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: each fires for its own trouble
    interval: 1m
    input_series:
      - {series: 'up{job="cdc-otter"}', values: 0+0x250}
      - {series: 'cdc_topic_capturing{topic="gone"}', values: 0+0x250}
      - {series: 'cdc_topic_faulty{topic="held"}', values: 1+0x250}
      - {series: 'cdc_topic_lag_seconds{topic="a"}', values: 0+60x250}
      - {series: 'cdc_reader_state{kind="sync",name="stopped",state="stopped"}', values: 1+0x250}
      - {series: 'cdc_reader_state{kind="sync",name="absent",state="not_running"}', values: 1+0x250}
      - {series: 'cdc_reader_state{kind="sync",name="paused",state="paused"}', values: 1+0x250}
      - {series: 'cdc_reader_lag_seconds{kind="sync",name="slow"}', values: 0+60x250}
      - {series: 'cdc_sync_conflicts_total{name="s"}', values: 0+1x250}
      - {series: 'cdc_sink_dead_letters{name="k"}', values: 2+0x250}
      - {series: 'cdc_reshard_faulty{cluster="c"}', values: 1+0x250}
      - {series: 'cdc_router_shard_down{cluster="c",shard="s0"}', values: 1+0x250}
      - {series: 'process_open_fds{job="cdc-broker"}', values: 95+0x250}
      - {series: 'process_max_fds{job="cdc-broker"}', values: 100+0x250}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 250m
        exp_samples:
          - {labels: '{alertname="CdcDaemonDown"}', value: 1}
          - {labels: '{alertname="CdcCaptureStopped"}', value: 2}
          - {labels: '{alertname="CdcCaptureBehind"}', value: 1}
          - {labels: '{alertname="CdcReaderStopped"}', value: 1}
          - {labels: '{alertname="CdcReaderFailing"}', value: 1}
          - {labels: '{alertname="CdcReaderBehind"}', value: 1}
          - {labels: '{alertname="CdcReaderLeftPaused"}', value: 1}
          - {labels: '{alertname="CdcSinkDeadLetters"}', value: 1}
          - {labels: '{alertname="CdcConflicts"}', value: 1}
          - {labels: '{alertname="CdcReshardStopped"}', value: 1}
          - {labels: '{alertname="CdcRouterShardDown"}', value: 1}
          - {labels: '{alertname="CdcFilesRunningOut"}', value: 1}
