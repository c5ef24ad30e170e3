groups:
  - name: heddle
    rules:
      - alert: HeddleNoResourceManager
        expr: absent(heddle_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No ResourceManager is ready, so nothing is accepted or scheduled.
          action: Ask each one's /readyz for the reason. Running containers carry on meanwhile.

      - alert: HeddleLedgersDisagree
        expr: heddle_ledger_problems > 0
        labels: {severity: warning}
        annotations:
          summary: The ResourceManager's accounts of what runs where do not add up, which is a bug.
          action: Keep its log for a report, and restart it. It rebuilds its accounts from the nodes, and containers carry on.

      - alert: HeddleDaemonDown
        expr: up{job=~"heddle-(rm|nm)"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."
          action: Check the host and the daemon's log.

      - alert: HeddleStoreFailing
        expr: increase(heddle_store_commit_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The ResourceManager has failed to store its state.
          action: Check the free space of its data directory, or etcd.

      - alert: HeddleStoreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(heddle_store_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Storing state takes {{ $value | humanizeDuration }}, and every submission waits for it.
          action: Give the data directory, or etcd, a faster or less busy disk.

      - alert: HeddleSchedulingSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(heddle_scheduling_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One round of scheduling takes {{ $value | humanizeDuration }}.
          action: Check whether the ResourceManager's host is short of CPU or memory.

      - alert: HeddleNoUsableNodes
        expr: heddle_cluster_nodes{state="running"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node can take containers.
          action: "`heddle node list` says what is wrong with each."

      - alert: HeddleNodesOutOfService
        expr: heddle_cluster_nodes{state=~"lost|unhealthy"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that are {{ $labels.state }}: {{ $value }}."
          action: "`heddle node list` names them, with the reason."

      - alert: HeddleReservationStuck
        expr: heddle_cluster_oldest_reservation_age_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: A node has been reserved for {{ $value | humanizeDuration }}, and takes nothing else.
          action: The web UI's Reservations page says for whom, and how much is missing.

      - alert: HeddleQueueStarved
        expr: |
          heddle_queue_containers_pending{queue!="root"} > 0
          and heddle_queue_used_memory_bytes < 0.8 * heddle_queue_guaranteed_memory_bytes
          and heddle_queue_used_vcores < 0.8 * heddle_queue_guaranteed_vcores
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} waits for containers while it is well below its guarantee."
          action: "`heddle app why` names the limit that binds."

      - alert: HeddleAskFitsNoNode
        expr: heddle_cluster_waits{reason=~"no_node_fits|am_in_the_way"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An application waits for a container that no present node can hold.
          action: "`heddle top` shows which. Add a larger node, or submit it with smaller containers."

      - alert: HeddleLogUploadsFailing
        expr: increase(heddle_nm_log_uploads_total{result="failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot upload logs, which pile up on its disk."
          action: Check the log store. The node's log has the error.

      - alert: HeddleCallsFailing
        expr: sum(rate(grpc_server_handled_total{job="heddle-rm", grpc_code=~"Internal|Unknown|DataLoss"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the ResourceManager fail through its own fault.
          action: Read its log.
