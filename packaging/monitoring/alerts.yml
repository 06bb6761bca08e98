# Alerts for Prometheus. They expect one scrape job for each cluster's ResourceManagers, and job names that
# start with "mohair". The manual's monitoring.md has an example.
groups:
  - name: mohair
    rules:
      - alert: MohairDaemonDown
        expr: up{job=~"mohair.*"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log."

      - alert: MohairNoActiveManager
        expr: >-
          max by (job) (mohair_manager_active) == 0
          or (count by (job) (last_over_time(mohair_manager_active[1d])) and max by (job) (up) == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No ResourceManager is active. Containers run on, but nothing new is granted.

      - alert: MohairStoreFailing
        expr: increase(mohair_manager_store_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state, and refuses submissions. Check its disk or ZooKeeper."

      - alert: MohairStoreSlow
        expr: histogram_quantile(0.9, rate(mohair_manager_store_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Submissions wait for the store of {{ $labels.instance }}. Check its disk or ZooKeeper."

      - alert: MohairSchedulerSlow
        expr: histogram_quantile(0.99, rate(mohair_manager_core_wait_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls wait over 100 ms for the scheduler of {{ $labels.instance }}. Check that machine's CPU."

      - alert: MohairNodeOutOfService
        expr: mohair_cluster_node_state{state=~"unhealthy|lost"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is {{ $labels.state }}. `mohair node -status {{ $labels.node }}` says why."

      - alert: MohairQueueStarved
        expr: >-
          mohair_queue_charged_memory_bytes{leaf="true"} < 0.5 * mohair_queue_guaranteed_memory_bytes
          and mohair_queue_charged_vcores < 0.5 * mohair_queue_guaranteed_vcores
          and mohair_queue_pending_memory_bytes > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has work waiting, and holds under half its guarantee. `mohair top` says why."

      - alert: MohairLaunchesFailing
        expr: increase(mohair_node_container_exits_total{cause=~"launch_failed|never_started|disks_failed"}[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "Containers keep failing to start on {{ $labels.instance }}. Its log gives the reasons."

      - alert: MohairHostOutOfMemory
        expr: increase(mohair_node_container_exits_total{cause="host_out_of_memory"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} ran out of memory and killed a container that was within its limit. Offer less there."

      - alert: MohairBadFolder
        expr: mohair_node_bad_folders > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} folder of {{ $labels.instance }} is full or broken."

      - alert: MohairLogsNotUploaded
        expr: mohair_node_log_uploads{state="overdue"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the only copy of some logs, and a full disk would cost them. Its log says why uploads fail."

      - alert: MohairLogsLost
        expr: increase(mohair_node_lost_logs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has deleted logs that it could not upload, to relieve a full disk."

      - alert: MohairGpuOutOfService
        expr: mohair_node_gpu_usable == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is left out. The node's health report says why."

      - alert: MohairLimitsNotEnforced
        expr: mohair_node_enforces{protection=~"memory_limits|cpu_shares"} == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The kernel gives no {{ $labels.protection }} on {{ $labels.instance }}. Run `mohair doctor` there."
