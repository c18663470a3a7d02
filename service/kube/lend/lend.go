// Package lend keeps what each node can lend on its Node object, as extended
// resources, so that kube-scheduler and the kubelet let reclaimable pods through.
package lend

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	period, patchTimeout = 10 * time.Second, 10 * time.Second
	// patchesPerRound leaves most of the client's rate to binding and waking pods.
	patchesPerRound = 200
	// toleranceDivisor lets a figure be off by a fiftieth of the node. Each patch is a
	// write to etcd and wakes kube-scheduler, and the extender decides by the exact figure anyway.
	toleranceDivisor = 50
	// kubeletLag is how long a kubelet is given to see a patch of its Node.
	kubeletLag = 3 * time.Second
)

// lentAs gives the ledger's resource behind each extended one. Both count in the same units.
var lentAs = map[corev1.ResourceName]string{manifest.ReclaimableMilliCPU: fleet.ResourceCPU, manifest.ReclaimableMemory: fleet.ResourceMemory}

// Publisher patches Nodes. It compares with what they have rather than with what
// it wrote, since a kubelet that registers again sets extended resources to zero.
type Publisher struct {
	ledger  *ledger.Ledger
	core    rest.Interface
	node    func(name string) *corev1.Node
	logger  *slog.Logger
	patches *prometheus.CounterVec
	// next is the position among the nodes at which the last round stopped.
	next int

	mu sync.Mutex
	// replaced has, by node, the figures that its last patch replaced.
	replaced map[string]replacedFigures
}

type replacedFigures struct {
	allocatable corev1.ResourceList
	// seenBy is when the kubelet will have the new ones.
	seenBy time.Time
}

// New returns a publisher. node returns the cluster's Node of a name, or nil.
func New(l *ledger.Ledger, core rest.Interface, node func(name string) *corev1.Node, logger *slog.Logger) *Publisher {
	patches := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_kube_lendable_patches_total", Help: "Patches of a Node's reclaimable resources, by outcome.",
	}, []string{"outcome"})
	patches.WithLabelValues("ok")
	patches.WithLabelValues("error")
	return &Publisher{ledger: l, core: core, node: node, logger: logger, patches: patches, replaced: map[string]replacedFigures{}}
}

// Collector returns the publisher's metric.
func (p *Publisher) Collector() prometheus.Collector { return p.patches }

// Run publishes until ctx ends. It does nothing while ready returns an error, since the ledger may then lack pods.
func (p *Publisher) Run(ctx context.Context, ready func() error) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		if ready() != nil {
			continue
		}
		if err := p.publish(ctx); err != nil && ctx.Err() == nil {
			p.logger.Warn("cannot publish what nodes can lend", "error", err)
		}
	}
}

// publish patches the Nodes that are out of date. At an error, or at its limit, it stops, and goes on with the next node the next time.
func (p *Publisher) publish(ctx context.Context) error {
	snapshot, err := p.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	maps.DeleteFunc(p.replaced, func(_ string, old replacedFigures) bool { return time.Now().After(old.seenBy) })
	p.mu.Unlock()
	for seen, patched := 0, 0; seen < len(snapshot.Nodes) && patched < patchesPerRound; seen++ {
		n := snapshot.Nodes[p.next%len(snapshot.Nodes)]
		p.next++
		node := p.node(n.Name)
		amounts := outdated(n, node)
		if len(amounts) == 0 {
			continue
		}
		patched++
		// kube-scheduler may act on the patch before its reply is here.
		p.noteReplaced(node, patchTimeout+kubeletLag)
		err := p.patch(ctx, n.Name, amounts)
		p.noteReplaced(node, kubeletLag)
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Publisher) noteReplaced(node *corev1.Node, seenWithin time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replaced[node.Name] = replacedFigures{node.Status.Allocatable, time.Now().Add(seenWithin)}
}

// KubeletLags reports whether a node's kubelet may still go by figures that are too low for what is lent there.
// It admits a pod by its own copy of the Node, which can be older than kube-scheduler's.
func (p *Publisher) KubeletLags(n *fleet.NodeState) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.replaced[n.Name]
	for name, lent := range lentAs {
		if figure := old.allocatable[name]; figure.Value() < n.Lent(lent) && time.Now().Before(old.seenBy) {
			return true
		}
	}
	return false
}

// outdated returns the figures that a Node needs anew, and nil for those that it must lose because it has no agent to protect ordinary work.
func outdated(n *fleet.NodeState, node *corev1.Node) map[corev1.ResourceName]*resource.Quantity {
	if node == nil {
		return nil
	}
	amounts := map[corev1.ResourceName]*resource.Quantity{}
	for name, lent := range lentAs {
		published, has := node.Status.Allocatable[name]
		lendable := n.Lendable(lent)
		off := max(published.Value()-lendable, lendable-published.Value())
		// kube-scheduler would refuse a pod that already has its place.
		inTheWay := published.Value() < min(lendable, n.Lent(lent))
		switch {
		case n.Report == nil && has:
			amounts[name] = nil
		case n.Report != nil && (!has || inTheWay || off > n.Supply.Totals.Get(lent)/toleranceDivisor):
			amounts[name] = resource.NewQuantity(lendable, resource.DecimalSI)
		}
	}
	return amounts
}

func (p *Publisher) patch(ctx context.Context, name string, amounts map[corev1.ResourceName]*resource.Quantity) error {
	// The kubelet copies capacity to allocatable too, but only when it next reports.
	list, err := json.Marshal(amounts)
	if err != nil {
		return err
	}
	err = p.core.Patch(types.MergePatchType).Resource("nodes").Name(name).SubResource("status").Timeout(patchTimeout).
		Body(fmt.Appendf(nil, `{"status":{"capacity":%s,"allocatable":%[1]s}}`, list)).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		p.patches.WithLabelValues("error").Inc()
		return fmt.Errorf("patching the status of node %s: %w", name, err)
	}
	p.patches.WithLabelValues("ok").Inc()
	return nil
}
