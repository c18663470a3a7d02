package queue

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// EmptyFleet tells what is worth waiting for. It is the fleet with nothing on
// it, and with the nodes that take no work for now counted in.
type EmptyFleet struct {
	mu sync.Mutex
	// nodes are those that fleet was made from.
	nodes    []*fleet.Node
	fleet    *place.Fleet
	verdicts *simplelru.LRU[classKey, *place.NoFit]
}

// Refusal returns why a waiter would not fit even the empty fleet, or nil.
func (e *EmptyFleet) Refusal(ctx context.Context, now *place.Snapshot, r *fleet.Reservation) *place.NoFit {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.fleet == nil || !slices.EqualFunc(e.nodes, now.Nodes, func(a *fleet.Node, b *fleet.NodeState) bool { return a == b.Node }) {
		e.rebuild(now)
	}
	key := keyOfClass(r)
	noFit, known := e.verdicts.Get(key)
	if !known {
		noFit = e.fleet.Place(ctx, place.Request{Workload: withoutPartners(atLeastSize(r.Workload)), Owner: r.Key, Nodes: r.Waiting.Nodes}).NoFit
		if ctx.Err() == nil {
			e.verdicts.Add(key, noFit)
		}
	}
	return noFit
}

func (e *EmptyFleet) rebuild(now *place.Snapshot) {
	const keptVerdicts = 1024
	e.verdicts, _ = simplelru.NewLRU[classKey, *place.NoFit](keptVerdicts, nil) // The size is positive.
	empty := *now
	e.nodes, empty.Nodes = make([]*fleet.Node, len(now.Nodes)), make([]*fleet.NodeState, len(now.Nodes))
	for i, n := range now.Nodes {
		e.nodes[i], empty.Nodes[i] = n.Node, fleet.NewNodeState(inService(n.Node), nil, nil)
	}
	e.fleet = empty.Fork()
}

// conditionTaints starts the keys of the taints by which Kubernetes marks a node as cordoned, not ready or under pressure.
const conditionTaints = "node.kubernetes.io/"

// inService returns a node without what keeps work off it only for a while.
func inService(n *fleet.Node) *fleet.Node {
	layers := n.Layers
	layers.Status, layers.DRA = fleet.Status{}, layers.DRA.Unclaimed()
	if r := layers.Report; r != nil {
		layers.Status.ObservedBootID = r.BootID
	}
	if c := layers.Cluster; c != nil {
		layers.Cluster = new(*c)
		layers.Cluster.BootID = ""
		if c.Zones != nil {
			layers.Cluster.Zones = &fleet.Zones{Policy: c.Zones.Policy, Scope: c.Zones.Scope, List: slices.Clone(c.Zones.List)}
			for i, zone := range c.Zones.List {
				layers.Cluster.Zones.List[i].Available = zone.Allocatable
			}
		}
	}
	ready := new(*n)
	ready.Layers = layers
	if len(n.Status.Foreign) > 0 || n.Zones != nil {
		ready = fit.RestoreNode(layers)
	}
	ready.Cordoned, ready.Draining = false, false
	ready.Taints = slices.DeleteFunc(slices.Clone(n.Taints), func(t fleet.Taint) bool { return strings.HasPrefix(t.Key, conditionTaints) })
	return ready
}

// withoutPartners drops the required affinity to other workloads, none of which is on an empty fleet.
func withoutPartners(w *fleet.Workload) *fleet.Workload {
	alone := *w
	alone.Groups = slices.Clone(w.Groups)
	for i := range alone.Groups {
		rules := &alone.Groups[i].PodRules
		rules.Affinity = slices.DeleteFunc(slices.Clone(rules.Affinity), func(term fleet.PodTerm) bool {
			return !slices.ContainsFunc(w.Groups, func(g fleet.Group) bool { return term.Selector.Matches(g.Labels) })
		})
	}
	return &alone
}
