// Package kube connects a ledger to a Kubernetes cluster. The package sync
// records what the cluster has, and the package extender steers its pods.
//
// Neither stores anything of its own. After a restart the ledger is compared
// with the cluster, and no pod is steered until they agree.
package kube

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/kube/extender"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// DefaultHoldTTL is far longer than a binding takes. A pod that is bound after
// its hold has expired is still recorded.
const DefaultHoldTTL = 30 * time.Second

// Options configure a Cluster.
type Options struct {
	// Shadow predicts and compares, but lets every pod pass and writes nothing to the cluster.
	Shadow bool
	// HoldTTL is how long a place is kept for a pod that is not yet bound.
	HoldTTL time.Duration
	Logger  *slog.Logger
}

// Cluster connects one ledger to one cluster.
type Cluster struct {
	syncer   *kubesync.Syncer
	extender *extender.Extender
}

// New returns a cluster that does nothing until it is run.
func New(l *ledger.Ledger, s *scheduler.Scheduler, tracker *pods.Tracker, core rest.Interface, o Options) (*Cluster, error) {
	o.HoldTTL = cmp.Or(o.HoldTTL, DefaultHoldTTL)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	syncer, err := kubesync.New(l, tracker, core, o.Logger.With("shadow", o.Shadow))
	if err != nil {
		return nil, err
	}
	return &Cluster{syncer, extender.New(l, s, tracker, core, syncer, extender.Options(o))}, nil
}

// Run follows the cluster until ctx ends. It outlasts any outage of the API server.
func (c *Cluster) Run(ctx context.Context) error {
	var group sync.WaitGroup
	group.Go(func() { c.syncer.Run(ctx) })
	group.Go(func() { c.extender.Run(ctx) })
	group.Wait()
	return nil
}

// Ready returns an error until the ledger has caught up with the cluster.
func (c *Cluster) Ready() error {
	_, err := c.syncer.SyncedAt()
	return err
}

// Handler serves the extender's verbs, as POST /filter and POST /preempt.
func (c *Cluster) Handler() http.Handler { return c.extender.Handler() }

// Collectors returns the cluster's metrics, for a registry.
func (c *Cluster) Collectors() []prometheus.Collector {
	return append(c.extender.Collectors(), c.syncer.Collector())
}
