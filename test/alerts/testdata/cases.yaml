# Each case changes some series of a healthy replica, in promtool's notation with a sample every
# minute. After its time, these alerts and no others must be firing. YAML reads a bare 0x9 as a number.
healthy:
  up: 1x1700
  topoplace_ready: 1x1700
  topoplace_leader: 1x1700
  topoplace_paused: '0x1700'
  topoplace_kube_synced: 1x1700
  topoplace_elections_won_total: 1x1700
  topoplace_commit_failures_total: '0x1700'
  topoplace_etcd_size_bytes{member="e1"}: 600x1700
  topoplace_etcd_quota_bytes{member="e1"}: 1000x1700
  topoplace_backups_total: 0x600 1x1100
  topoplace_certificate_expiry_timestamp_seconds: 9000000x1700
  topoplace_commit_duration_seconds_bucket{le="0.1024"}: 0+100x1700
  topoplace_commit_duration_seconds_bucket{le="1.6384"}: 0+100x1700
  topoplace_commit_duration_seconds_bucket{le="+Inf"}: 0+100x1700
  topoplace_nodes{state="stale"}: '0x1700'
  topoplace_nodes{state="unobserved"}: '0x1700'
  topoplace_degraded_reservations: '0x1700'
  topoplace_predictions_total{outcome="exact"}: 0+100x1700
  topoplace_predictions_total{outcome="elsewhere"}: 0+1x1700
  topoplace_refusals_total{cause="GPU"}: 0+1x1700
  topoplace_resource_allocated{resource="nvidia.com/gpu"}: 60x1700
  topoplace_resource_free{resource="nvidia.com/gpu"}: 40x1700
  topoplace_resource_stranded{resource="nvidia.com/gpu"}: 10x1700
cases:
  - {after: 27h}
  - {after: 5m, firing: [TopoplaceDown], series: {up: '0x9'}}
  - {after: 5m, firing: [TopoplaceNotReady, TopoplaceNoLeader], series: {topoplace_ready: '0x9', topoplace_leader: '0x9'}}
  - {after: 5m, firing: [TopoplaceCommitsFailing], series: {topoplace_commit_failures_total: 0+1x9}}
  # A failover can fail one commit.
  - {after: 5m, series: {topoplace_commit_failures_total: 0x3 1x9}}
  - {after: 20m, firing: [TopoplaceCommitsSlow], series: {'topoplace_commit_duration_seconds_bucket{le="0.1024"}': 0+90x30}}
  - {after: 20m, firing: [TopoplacePaused], series: {topoplace_paused: 1x30}}
  - {after: 27h, firing: [TopoplaceBackupMissing], series: {topoplace_backups_total: '0x1700'}}
  - {after: 15m, firing: [TopoplaceOverloaded], series: {'topoplace_request_errors_total{reason="OVERLOADED"}': 1+1x30}}
  - {after: 5m, firing: [TopoplaceInternalErrors], series: {'topoplace_request_errors_total{reason="INTERNAL"}': _x3 1x30}}
  - {after: 30m, series: {'topoplace_request_errors_total{reason="INTERNAL"}': _x3 1x30}}
  - {after: 30m, firing: [TopoplaceInternalErrors], series: {'topoplace_request_errors_total{reason="INTERNAL"}': 1x25 2x9}}
  - {after: 1m, firing: [TopoplaceCertificateExpiring], series: {topoplace_certificate_expiry_timestamp_seconds: 86400x9}}
  - {after: 15m, firing: [TopoplaceNodesStale], series: {'topoplace_nodes{state="stale"}': 2x30}}
  - {after: 20m, firing: [TopoplaceReservationsDegraded], series: {topoplace_degraded_reservations: 1x30}}
  - {after: 40m, firing: [TopoplaceSearchGivingUp], series: {'topoplace_request_errors_total{reason="SEARCH_LIMIT"}': 1+1x50}}
  - {after: 3h, firing: [TopoplaceDevicesStranded], series: {'topoplace_resource_stranded{resource="nvidia.com/gpu"}': 30x200}}
  - {after: 10m, firing: [TopoplaceClusterNotSynced], series: {topoplace_kube_synced: '0x30'}}
  - {after: 20m, firing: [TopoplaceNodesUnobserved], series: {'topoplace_nodes{state="unobserved"}': 1x30}}
  - {after: 20m, firing: [TopoplacePredictionsDrifting], series: {'topoplace_predictions_total{outcome="elsewhere"}': 0+5x30}}
  - {after: 10m, firing: [TopoplaceLeaderFlapping], series: {topoplace_elections_won_total: 1+1x30}}
  - {after: 15m, firing: [TopoplaceReplicaDown], series: {'up{instance="b"}': '0x30'}}
  - {after: 5m, firing: [TopoplaceEtcdFillingUp], series: {'topoplace_etcd_size_bytes{member="e1"}': 750x30}}
  # A negative quota turns etcd's limit off.
  - {after: 5m, series: {'topoplace_etcd_quota_bytes{member="e1"}': '-1x30'}}
  - {after: 25m, firing: [TopoplaceEtcdSizeUnknown], series: {'topoplace_etcd_size_bytes{member="e1"}': 600 _x30}}
