# Alerts for a scrape job named "topoplace". docs/operating/alerts.md says what to do when each fires.
# Rules about replicas and Kubernetes stay silent where those are not in use.
groups:
  - name: topoplace-server
    rules:
      - alert: TopoplaceDown
        expr: absent(up{job="topoplace"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No topoplace server answers scrapes.
      - alert: TopoplaceNotReady
        expr: max by (job) (topoplace_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: topoplace is running, but no server is ready.
      - alert: TopoplaceCommitsFailing
        expr: increase(topoplace_commit_failures_total[5m]) > 1.5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store."
      - alert: TopoplaceCommitsSlow
        expr: histogram_quantile(0.99, rate(topoplace_commit_duration_seconds_bucket[10m])) > 0.4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slowest commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
      - alert: TopoplacePaused
        expr: topoplace_paused == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The store was restored from a backup, and grants nothing until it is resumed.
      - alert: TopoplaceBackupMissing
        expr: |
          sum by (job) (increase(topoplace_backups_total[26h])) == 0
            and on (job) count by (job) (topoplace_backups_total offset 26h)
        labels: {severity: warning}
        annotations:
          summary: No backup has been taken for over a day.
      - alert: TopoplaceOverloaded
        expr: sum by (job, method) (rate(topoplace_request_errors_total{reason="OVERLOADED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.method }} are being shed."
      - alert: TopoplaceInternalErrors
        # The series begins with the first error, which increase does not see.
        expr: |
          increase(topoplace_request_errors_total{reason="INTERNAL"}[15m]) > 0
            or topoplace_request_errors_total{reason="INTERNAL"} unless topoplace_request_errors_total offset 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} met a fault in the server {{ $labels.instance }}."
      - alert: TopoplaceCertificateExpiring
        expr: topoplace_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."

  - name: topoplace-fleet
    rules:
      - alert: TopoplaceNodesStale
        expr: max by (job) (topoplace_nodes{state="stale"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes whose agents are silent: {{ $value }}."
      - alert: TopoplaceReservationsDegraded
        expr: max by (job) (topoplace_degraded_reservations) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Reservations that may not have what they were given: {{ $value }}."
      - alert: TopoplaceSearchGivingUp
        expr: sum by (job) (rate(topoplace_request_errors_total{reason="SEARCH_LIMIT"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Workloads that may fit are being refused, because the search gives up.
      - alert: TopoplaceDevicesStranded
        expr: |
          max by (job, resource) (
            topoplace_resource_stranded{resource=~".+/.+"} / (topoplace_resource_allocated + topoplace_resource_free)
          ) > 0.2
            and on (job) sum by (job) (rate(topoplace_refusals_total[1h])) > 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.resource }} is free but unusable, while workloads are refused."

  - name: topoplace-kubernetes
    rules:
      - alert: TopoplaceClusterNotSynced
        expr: max by (job) (topoplace_kube_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: topoplace is not in step with the cluster, and steers no pods.
      - alert: TopoplaceNodesUnobserved
        expr: max by (job) (topoplace_nodes{state="unobserved"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that take no pods, because their kubelets have not been observed since they booted: {{ $value }}."
      - alert: TopoplacePredictionsDrifting
        expr: |
          sum by (job) (increase(topoplace_predictions_total{outcome=~"elsewhere|rejected_unexpectedly|admitted_unexpectedly"}[1h])) > 3
            and sum by (job) (increase(topoplace_predictions_total{outcome=~"elsewhere|rejected_unexpectedly|admitted_unexpectedly"}[1h]))
              > 0.02 * sum by (job) (increase(topoplace_predictions_total[1h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kubelets disagree with more than 2% of the predictions.

  - name: topoplace-replicas
    rules:
      - alert: TopoplaceNoLeader
        expr: max by (job) (topoplace_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is granted or released.
      - alert: TopoplaceLeaderFlapping
        expr: sum by (job) (increase(topoplace_elections_won_total[30m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The leader has changed more than four times in half an hour.
      - alert: TopoplaceEtcdFillingUp
        expr: max by (job, member) (topoplace_etcd_size_bytes / (topoplace_etcd_quota_bytes > 0)) > 0.7
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd at {{ $labels.member }} has used {{ $value | humanizePercentage }} of its quota, and takes no writes once that is full."
      - alert: TopoplaceEtcdSizeUnknown
        expr: count by (job) (topoplace_leader) unless count by (job) (topoplace_etcd_size_bytes)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No replica can read how full etcd is.
      - alert: TopoplaceReplicaDown
        expr: (up{job="topoplace"} == 0 or topoplace_ready == 0) and on (job) topoplace_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.instance }} is down or not ready, while another serves."
