# promtool test rules alerts.test.yml
# Each alert fires for a sick series, and not for the healthy one beside it.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: ResourceManagers
    interval: 1m
    input_series:
      - {series: 'up{job="mohair-pair", instance="dead"}', values: 1 0x40}
      - {series: 'up{job="mohair-pair", instance="heir"}', values: 1x41}
      - {series: 'up{job="mohair-alone", instance="dead"}', values: 1 0x40}
      - {series: 'up{job="other", instance="dead"}', values: 0x41}
      - {series: 'mohair_manager_active{job="mohair-pair", instance="dead"}', values: 1 stale}
      - {series: 'mohair_manager_active{job="mohair-pair", instance="heir"}', values: 0 1x40}
      - {series: 'mohair_manager_active{job="mohair-alone", instance="dead"}', values: 1 stale}
      - {series: 'mohair_manager_active{job="mohair-leaderless", instance="standby"}', values: 0x41}
      - {series: 'mohair_manager_store_failures_total{instance="sick"}', values: 0+1x41}
      - {series: 'mohair_manager_store_failures_total{instance="cured"}', values: 9x41}
      - {series: 'mohair_manager_store_commit_seconds_bucket{instance="sick", le="0.5"}', values: 0+1x41}
      - {series: 'mohair_manager_store_commit_seconds_bucket{instance="sick", le="1"}', values: 0+2x41}
      - {series: 'mohair_manager_store_commit_seconds_bucket{instance="sick", le="+Inf"}', values: 0+2x41}
      - {series: 'mohair_manager_store_commit_seconds_bucket{instance="well", le="0.5"}', values: 0+2x41}
      - {series: 'mohair_manager_store_commit_seconds_bucket{instance="well", le="+Inf"}', values: 0+2x41}
      - {series: 'mohair_manager_core_wait_seconds_bucket{instance="sick", le="0.1"}', values: 0+90x41}
      - {series: 'mohair_manager_core_wait_seconds_bucket{instance="sick", le="0.5"}', values: 0+100x41}
      - {series: 'mohair_manager_core_wait_seconds_bucket{instance="sick", le="+Inf"}', values: 0+100x41}
      - {series: 'mohair_manager_core_wait_seconds_bucket{instance="well", le="0.1"}', values: 0+100x41}
      - {series: 'mohair_manager_core_wait_seconds_bucket{instance="well", le="+Inf"}', values: 0+100x41}
    promql_expr_test:
      - expr: count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MohairDaemonDown", job="mohair-pair", instance="dead"}', value: 1}
          - {labels: '{alertname="MohairDaemonDown", job="mohair-alone", instance="dead"}', value: 1}
          - {labels: '{alertname="MohairNoActiveManager", job="mohair-alone"}', value: 1}
          - {labels: '{alertname="MohairNoActiveManager", job="mohair-leaderless"}', value: 1}
          - {labels: '{alertname="MohairStoreFailing", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairStoreSlow", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairSchedulerSlow", instance="sick"}', value: 1}

  - name: Queues
    interval: 1m
    input_series:
      - {series: 'mohair_queue_guaranteed_memory_bytes{queue="starved", leaf="true"}', values: 100x41}
      - {series: 'mohair_queue_charged_memory_bytes{queue="starved", leaf="true"}', values: 10x41}
      - {series: 'mohair_queue_pending_memory_bytes{queue="starved", leaf="true"}', values: 10x41}
      - {series: 'mohair_queue_guaranteed_vcores{queue="starved", leaf="true"}', values: 100x41}
      - {series: 'mohair_queue_charged_vcores{queue="starved", leaf="true"}', values: 10x41}
      - {series: 'mohair_queue_guaranteed_memory_bytes{queue="full-of-cpu", leaf="true"}', values: 100x41}
      - {series: 'mohair_queue_charged_memory_bytes{queue="full-of-cpu", leaf="true"}', values: 10x41}
      - {series: 'mohair_queue_pending_memory_bytes{queue="full-of-cpu", leaf="true"}', values: 10x41}
      - {series: 'mohair_queue_guaranteed_vcores{queue="full-of-cpu", leaf="true"}', values: 100x41}
      - {series: 'mohair_queue_charged_vcores{queue="full-of-cpu", leaf="true"}', values: 100x41}
    alert_rule_test:
      - {alertname: MohairQueueStarved, eval_time: 20m, exp_alerts: []}
      - alertname: MohairQueueStarved
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, queue: starved, leaf: "true"}
            exp_annotations:
              summary: starved has work waiting, and holds under half its guarantee. `mohair top` says why.

  - name: Nodes
    interval: 1m
    input_series:
      - {series: 'mohair_cluster_node_state{node="sick", state="lost"}', values: 1x41}
      - {series: 'mohair_cluster_node_state{node="retired", state="decommissioned"}', values: 1x41}
      - {series: 'mohair_node_container_exits_total{instance="sick", cause="launch_failed"}', values: 0+2x41}
      - {series: 'mohair_node_container_exits_total{instance="sick", cause="host_out_of_memory"}', values: 0x35 1x5}
      - {series: 'mohair_node_container_exits_total{instance="well", cause="launch_failed"}', values: 0x35 3x5}
      - {series: 'mohair_node_container_exits_total{instance="well", cause="memory_limit"}', values: 0+9x41}
      - {series: 'mohair_node_bad_folders{instance="sick", kind="log"}', values: 1x41}
      - {series: 'mohair_node_bad_folders{instance="well", kind="log"}', values: 0x41}
      - {series: 'mohair_node_log_uploads{instance="sick", state="overdue"}', values: 1x41}
      - {series: 'mohair_node_log_uploads{instance="well", state="pending"}', values: 1x41}
      - {series: 'mohair_node_lost_logs_total{instance="sick"}', values: 0x35 1x5}
      - {series: 'mohair_node_lost_logs_total{instance="well"}', values: 2x41}
      - {series: 'mohair_node_gpu_usable{instance="sick", gpu="0"}', values: 0x41}
      - {series: 'mohair_node_gpu_usable{instance="well", gpu="0"}', values: 1x41}
      - {series: 'mohair_node_enforces{instance="sick", protection="memory_limits"}', values: 0x41}
      - {series: 'mohair_node_enforces{instance="well", protection="swap_limits"}', values: 0x41}
    promql_expr_test:
      - expr: count by (alertname, node, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MohairNodeOutOfService", node="sick"}', value: 1}
          - {labels: '{alertname="MohairLaunchesFailing", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairHostOutOfMemory", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairBadFolder", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairLogsNotUploaded", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairLogsLost", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairGpuOutOfService", instance="sick"}', value: 1}
          - {labels: '{alertname="MohairLimitsNotEnforced", instance="sick"}', value: 1}
