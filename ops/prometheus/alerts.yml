# ../runbooks/monitoring.md says what to do about each alert. Every server reports the cluster's
# state, but a follower's view may be stale, so rules about that state use the leader's metrics.
groups:
  - name: heddle
    rules:
      - alert: HeddleNoLeader
        expr: absent(heddle_raft_is_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No server leads, so requests fail and nothing new starts"

      - alert: HeddleServerDown
        expr: up{job="heddle-server"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.instance }} does not answer"

      - alert: HeddleFrequentElections
        expr: max(changes(heddle_raft_term[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The term has changed {{ $value }} times in 15 minutes"

      - alert: HeddleSlowCommits
        expr: rate(heddle_raft_commit_seconds_total[5m]) / rate(heddle_raft_commits_total[5m]) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A commit on {{ $labels.instance }} takes {{ $value | humanizeDuration }}"

      - alert: HeddleFollowerBehind
        expr: heddle_raft_follower_lag_entries > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.replica }} is {{ $value }} entries behind"

      - alert: HeddleShardHasNoLeader
        expr: max by (shard) (heddle_shard_is_leader) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of the timeline has no leader"

      - alert: HeddleHistoryBehind
        expr: max by (shard) (heddle_shard_outbox_lag_events) > 100000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} events wait for shard {{ $labels.shard }}"

      - alert: HeddleWorkPaused
        expr: max(heddle_work_is_paused) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Only queue SYSTEM starts containers"

      - alert: HeddleDiskShort
        expr: heddle_disk_is_short == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full"

      - alert: HeddleDiskFilling
        expr: predict_linear(heddle_disk_free_bytes[6h], 86400) < 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within a day"

      - alert: HeddleClockSkew
        expr: abs(heddle_clock_skew_seconds) > 5
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from cluster time"

      - alert: HeddleRequestsFailing
        expr: >-
          sum(rate(heddle_http_requests_total{route!~"/readyz|/internal.*", status=~"5.."}[5m]))
          / sum(rate(heddle_http_requests_total{route!~"/readyz|/healthz|/metrics|/internal.*"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"

      - alert: HeddleNodesLost
        expr: heddle_nodes{state="lost"} > 0 and on (instance) heddle_raft_is_leader == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes are lost"

      - alert: HeddleNodesUnhealthy
        expr: heddle_nodes{state="unhealthy"} > 0 and on (instance) heddle_raft_is_leader == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes are unhealthy"

      - alert: HeddleAgentCutOff
        expr: heddle_agent_has_leader == 0 and on () heddle_raft_is_leader == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent {{ $labels.instance }} cannot reach the leader"

      - alert: HeddleLogStoreFailing
        expr: heddle_log_store_is_failing == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.instance }} cannot use its log store"

      - alert: HeddleFileStoreFilling
        expr: max(heddle_file_store_output_bytes / heddle_file_store_limit_bytes) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Outputs, which are never dropped early, take over 80% of the file store"

      - alert: HeddleFilesMissing
        expr: heddle_files_missing > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The server {{ $labels.instance }} lacks copies of {{ $value }} files"

      - alert: HeddleScheduledRunsRefused
        expr: max(increase(heddle_scheduled_runs_refused_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Schedules could not submit some of their runs"

      - alert: HeddleNoticesDropped
        expr: max(increase(heddle_notices_dropped_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Notices of jobs' ends have been given up"

      - alert: HeddleLogsUnsent
        expr: max(heddle_unsent_logs_wait_seconds) > 300
        labels: { severity: warning }
        annotations:
          summary: "Logs have waited on their node for {{ $value | humanizeDuration }}"

      - alert: HeddleLogsDiscarded
        expr: increase(heddle_agent_logs_discarded_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The agent {{ $labels.instance }} has removed logs before it could send them"

      - alert: HeddleQueueStarved
        expr: >-
          heddle_queue_containers_waiting > 0
          and heddle_queue_memory_used_bytes < heddle_queue_memory_guarantee_bytes / 2
          and on (instance) heddle_raft_is_leader == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Work waits in {{ $labels.queue }}, which has less than half of its guarantee"

      - alert: HeddleServiceBelowStrength
        expr: >-
          heddle_service_instances_ready < heddle_service_instances_desired
          and on (instance) heddle_raft_is_leader == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.user }}/{{ $labels.service }} has only {{ $value }} ready instances"

      - alert: HeddleServiceDown
        expr: >-
          heddle_service_instances_ready == 0 and heddle_service_instances_desired > 0
          and on (instance) heddle_raft_is_leader == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.user }}/{{ $labels.service }} has no ready instance"

      - alert: HeddleCertificateExpiring
        expr: heddle_certificate_expiry_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"

      - alert: HeddleAgentTokenExpiring
        expr: heddle_token_expiry_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The token of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"

      - alert: HeddleScrapeTokenExpiring
        expr: min(heddle_scrape_token_expiry_seconds) - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Prometheus's own token expires in {{ $value | humanizeDuration }}, and monitoring stops with it"
