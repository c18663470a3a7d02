// Package kube keeps the ledger in step with a Kubernetes cluster, and steers
// pods through a kube-scheduler extender.
//
// Every bound pod is a reservation, whoever bound it. A pod that a kubelet
// would pin gets a hold when the scheduler asks, and that one node is the
// answer: the next pod's filter call can come before this pod's binding, so
// booking any later would give one NUMA node to both.
//
// The package stores nothing of its own. After a restart it compares the ledger
// with the cluster, and steers nothing until they agree.
package kube

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/ledger"
)

// DefaultHoldTTL is far longer than a binding takes. A pod that outwaits its
// hold is counted again when it is bound.
const DefaultHoldTTL = 30 * time.Second

// actor is recorded with every change that this package makes.
var actor = ledger.Caller{Name: "kubernetes"}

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
	options Options
	ledger  *ledger.Ledger
	core    rest.Interface
	caches  *caches
	changes *backlog
	waiting *waitingRoom
	metrics *metrics

	// syncedAt is nil while the ledger may lack something that the cluster has.
	syncedAt atomic.Pointer[time.Time]
	// dropped has the time at which each deleted node was dropped, by name.
	dropped sync.Map
	// steering serializes filter calls, from the screening of nodes to the hold.
	steering sync.Mutex
}

// New returns a cluster that does nothing until it is run.
func New(l *ledger.Ledger, core rest.Interface, o Options) (*Cluster, error) {
	o.HoldTTL = cmp.Or(o.HoldTTL, DefaultHoldTTL)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	c := &Cluster{options: o, ledger: l, core: core, changes: newBacklog(), waiting: newWaitingRoom()}
	c.metrics = newMetrics(c)
	var err error
	c.caches, err = newCaches(core, c.changes, o.Logger)
	return c, err
}

// Run follows the cluster until ctx ends. It outlasts any outage of the API server.
func (c *Cluster) Run(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	if !c.caches.start(ctx, &group) {
		return nil
	}
	if !c.options.Shadow {
		group.Go(func() { c.wakeLoop(ctx) })
	}
	c.syncLoop(ctx)
	return nil
}

// Ready returns an error until the ledger has caught up with the cluster.
func (c *Cluster) Ready() error {
	if c.syncedAt.Load() == nil {
		return errNotSynced
	}
	return nil
}

// Handler serves the extender's verbs, as POST /filter and POST /preempt.
func (c *Cluster) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /filter", verb(c.filter))
	mux.Handle("POST /preempt", verb(c.preempt))
	return mux
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
