// Package kube connects a ledger to a Kubernetes cluster. Package sync
// records what the cluster has, steer takes its pods to their places, and extender
// answers its scheduler.
//
// None of them stores anything of its own. After a restart the ledger is compared
// with the cluster, and no pod is steered until they agree.
package kube

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/kube/extender"
	"github.com/topoplace/topoplace/service/kube/lend"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/kube/steer"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// DefaultHoldTTL is far longer than a binding takes. A pod that is bound after
// its hold has expired is still recorded.
const DefaultHoldTTL = 30 * time.Second

// DefaultSchedulerName is what pods give as their schedulerName.
const DefaultSchedulerName = "topoplace"

// Options configure a Cluster. Every zero field has a default.
type Options = steer.Options

// Cluster connects one ledger to one cluster.
type Cluster struct {
	syncer   *kubesync.Syncer
	steering *steer.Controller
	extender *extender.Extender
	lending  *lend.Publisher
	shadow   bool
}

// New returns a cluster that does nothing until it is run.
func New(l *ledger.Ledger, s *scheduler.Scheduler, tracker *pods.Tracker, core rest.Interface, o Options) (*Cluster, error) {
	o.HoldTTL = cmp.Or(o.HoldTTL, DefaultHoldTTL)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if len(o.SchedulerNames) == 0 {
		o.SchedulerNames = []string{DefaultSchedulerName}
	}
	steering, syncer, err := steer.New(l, s, tracker, core, o)
	if err != nil {
		return nil, err
	}
	return &Cluster{
		syncer: syncer, steering: steering, extender: extender.New(steering),
		lending: steering.Lending, shadow: o.Shadow,
	}, nil
}

// Run follows the cluster until ctx ends. It outlasts any outage of the API server.
func (c *Cluster) Run(ctx context.Context) error {
	var group sync.WaitGroup
	group.Go(func() { c.syncer.Run(ctx) })
	group.Go(func() { c.steering.Run(ctx) })
	if !c.shadow {
		group.Go(func() { c.lending.Run(ctx, c.Ready) })
	}
	group.Wait()
	return nil
}

// Ready returns an error until the ledger has caught up with the cluster.
func (c *Cluster) Ready() error { return c.steering.Ready() }

// Handler serves the extender's verbs, as POST /filter and POST /preempt.
func (c *Cluster) Handler() http.Handler { return c.extender.Handler() }

// Collectors returns the cluster's metrics, for a registry.
func (c *Cluster) Collectors() []prometheus.Collector {
	return slices.Concat(c.extender.Collectors(), c.steering.Collectors(), []prometheus.Collector{c.syncer.Collector(), c.lending.Collector()})
}
