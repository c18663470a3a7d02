package replica

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	leaderMetric    = prometheus.NewDesc("topoplace_leader", "1 while this replica leads.", nil, nil)
	electionsMetric = prometheus.NewDesc("topoplace_elections_won_total", "Times that this replica became the leader.", nil, nil)
	standbyMetric   = prometheus.NewDesc("topoplace_standby_revision", "The revision that this follower holds in memory; 0 on the leader.", nil, nil)

	byMember        = []string{"member"}
	etcdSizeMetric  = prometheus.NewDesc("topoplace_etcd_size_bytes", "The size of an etcd member's database.", byMember, nil)
	etcdInUseMetric = prometheus.NewDesc("topoplace_etcd_in_use_bytes", "What that size would be after defragmenting.", byMember, nil)
	etcdQuotaMetric = prometheus.NewDesc("topoplace_etcd_quota_bytes", "The size at which etcd refuses writes.", byMember, nil)
)

// Describe implements prometheus.Collector.
func (*Replica) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{leaderMetric, electionsMetric, standbyMetric, etcdSizeMetric, etcdInUseMetric, etcdQuotaMetric} {
		out <- d
	}
}

// Collect implements prometheus.Collector. Every replica reports etcd's space, because a full etcd can elect no leader.
func (r *Replica) Collect(out chan<- prometheus.Metric) {
	leads := 0.0
	if r.Leads() {
		leads = 1
	}
	out <- prometheus.MustNewConstMetric(leaderMetric, prometheus.GaugeValue, leads)
	out <- prometheus.MustNewConstMetric(electionsMetric, prometheus.CounterValue, float64(r.electionsWon.Load()))
	out <- prometheus.MustNewConstMetric(standbyMetric, prometheus.GaugeValue, float64(r.standbyRevision.Load()))

	members, err := r.config.Cluster.Space(context.Background())
	if err != nil {
		r.config.Logger.Warn("cannot tell how full etcd is", "error", err)
	}
	for _, m := range members {
		out <- prometheus.MustNewConstMetric(etcdSizeMetric, prometheus.GaugeValue, m.Size, m.Endpoint)
		out <- prometheus.MustNewConstMetric(etcdInUseMetric, prometheus.GaugeValue, m.InUse, m.Endpoint)
		out <- prometheus.MustNewConstMetric(etcdQuotaMetric, prometheus.GaugeValue, m.Quota, m.Endpoint)
	}
}
