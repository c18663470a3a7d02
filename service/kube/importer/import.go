// Package importer records dumps of a Kubernetes cluster in a ledger.
package importer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// objectsPerTurn keeps an import from holding the lock for long.
	objectsPerTurn    = 128
	maxImportWarnings = 50
)

// Chunk is a cluster's dump, or one part of it.
type Chunk struct {
	// Source names the cluster. When its dump ends, what the dump lacks is
	// removed. An empty source removes nothing.
	Source string
	// DumpID ties the chunks of a dump together, Index counts them from zero,
	// and More is set on all but the last.
	DumpID string
	Index  int
	More   bool

	// Nodes needs neither Manager nor Zones filled in.
	Nodes      map[string]*fleet.ClusterNode
	Zones      map[string]*fleet.Zones
	Namespaces map[string]map[string]string
	DRA        manifest.DRA
	Pods       []Pod
}

// Pod is a pod that is bound to a node.
type Pod struct {
	fleet.Key
	Node string
	// Workload has one member. A finished pod needs none.
	Workload    *fleet.Workload
	Terminating bool
	// Claimant is the pod itself, if it has claims.
	Claimant *corev1.Pod
	// Finished pods hold nothing, and end what an earlier import recorded for them.
	Finished bool
	// Nominated is set on a pod that kube-scheduler has chosen the node for, but not yet bound.
	Nominated bool
}

// Result says what one chunk changed.
type Result struct {
	Revision                int64
	Nodes, Namespaces, Pods Count
	// Devices counts the nodes that have ResourceSlices.
	Devices  Count
	Warnings []string
}

// Count says what happened to the objects of one kind.
type Count struct {
	Added, Updated, Unchanged, Removed int
}

// Importer is safe for concurrent use.
type Importer struct {
	ledger *ledger.Ledger
	dumps  dumps
}

// New returns an importer into a ledger.
func New(l *ledger.Ledger) *Importer {
	return &Importer{ledger: l, dumps: dumps{turn: make(chan struct{}, 1)}}
}

// chunkImport imports one chunk.
type chunkImport struct {
	ledger *ledger.Ledger
	by     ledger.Caller
	dump   *dump
	// manager is what the chunk's objects are marked with.
	manager string
	result  Result
	// omittedWarnings counts those past the limit.
	omittedWarnings int
}

// Import records a chunk of a cluster's dump, a few objects at a time. It is
// not atomic, but importing anything twice changes nothing.
func (i *Importer) Import(ctx context.Context, by ledger.Caller, chunk Chunk) (Result, error) {
	select {
	case i.dumps.turn <- struct{}{}:
		defer func() { <-i.dumps.turn }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	d, err := i.dumps.find(&chunk)
	if err != nil {
		return Result{}, err
	}
	im := &chunkImport{ledger: i.ledger, by: by, dump: d, manager: fleet.ManagerImport + chunk.Source}
	if err := im.take(ctx, &chunk); err != nil {
		return Result{}, err
	}
	d.next = chunk.Index + 1
	d.objects += len(chunk.Nodes) + len(chunk.Zones) + len(chunk.Namespaces) + chunk.DRA.Len() + len(chunk.Pods)
	if !chunk.More && !d.finished {
		if err := im.finish(ctx); err != nil {
			return Result{}, err
		}
		if err := im.recordDevices(ctx, true); err != nil {
			return Result{}, err
		}
		d.finish()
	}
	if im.omittedWarnings > 0 {
		im.result.Warnings = append(im.result.Warnings, fmt.Sprintf("and %d more warnings", im.omittedWarnings))
	}
	status, err := i.ledger.Status(ctx)
	im.result.Revision = status.Revision
	return im.result, err
}

// inTurns applies a function to each item, a few to a turn.
func inTurns[T any](ctx context.Context, im *chunkImport, items []T, apply func(*ledger.Txn, T) error) error {
	for few := range slices.Chunk(items, objectsPerTurn) {
		if err := im.ledger.Write(ctx, im.by, func(t *ledger.Txn) error {
			for _, item := range few {
				if err := apply(t, item); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (im *chunkImport) take(ctx context.Context, chunk *Chunk) error {
	maps.Copy(im.dump.zones, chunk.Zones)
	if err := inTurns(ctx, im, slices.Sorted(maps.Keys(chunk.Namespaces)), func(t *ledger.Txn, name string) error {
		im.namespace(t, name, chunk.Namespaces[name])
		return nil
	}); err != nil {
		return err
	}
	nodes := slices.AppendSeq(slices.Collect(maps.Keys(chunk.Nodes)), maps.Keys(chunk.Zones))
	slices.Sort(nodes)
	if err := inTurns(ctx, im, slices.Compact(nodes), func(t *ledger.Txn, name string) error {
		return fleet.Under("node "+name, im.node(t, name, chunk.Nodes[name]))
	}); err != nil {
		return err
	}
	im.dump.devices.add(chunk.DRA)
	if im.dump.devices.pending && len(chunk.Pods) > 0 {
		if err := im.recordDevices(ctx, false); err != nil {
			return err
		}
	}
	return inTurns(ctx, im, chunk.Pods, im.pod)
}

func (im *chunkImport) warn(format string, args ...any) {
	if len(im.result.Warnings) == maxImportWarnings {
		im.omittedWarnings++
		return
	}
	im.result.Warnings = append(im.result.Warnings, fmt.Sprintf(format, args...))
}

// managerOver returns the manager for an object that has one already, or none.
// An unnamed import leaves an object to the manager that looks after it.
func (im *chunkImport) managerOver(existing string) string {
	if im.dump.source == "" {
		return cmp.Or(existing, im.manager)
	}
	return im.manager
}

func (c *Count) note(existed, changed bool) {
	switch {
	case !existed:
		c.Added++
	case changed:
		c.Updated++
	default:
		c.Unchanged++
	}
}

func (im *chunkImport) namespace(t *ledger.Txn, name string, labels map[string]string) {
	im.dump.namespaces[name] = true
	next := &journal.Namespace{Name: name, Manager: im.manager, Labels: labels}
	old := t.Namespace(name)
	if old != nil {
		next.Manager = im.managerOver(old.Manager)
	}
	im.result.Namespaces.note(old != nil, t.PutNamespace(next, journal.CauseImported))
}

// node takes a node, or with a nil layer only its zones.
func (im *chunkImport) node(t *ledger.Txn, name string, layer *fleet.ClusterNode) error {
	old := t.Layers(name).Cluster
	if old == nil && layer == nil {
		return nil // The node may be in a later chunk.
	}
	next := *cmp.Or(layer, old)
	next.Manager, next.Zones = im.manager, im.dump.zones[name]
	if old != nil {
		// Its zones may be in a later chunk. They are dropped only when the dump has ended without them.
		next.Manager, next.Zones = im.managerOver(old.Manager), cmp.Or(next.Zones, old.Zones)
	}
	changed, err := t.SetClusterLayer(name, &next, journal.CauseImported)
	if layer != nil || changed {
		im.result.Nodes.note(old != nil, changed)
	}
	im.dump.nodes[name] = im.dump.nodes[name] || layer != nil
	return err
}

func (im *chunkImport) pod(t *ledger.Txn, pod Pod) error {
	old := t.Reservation(pod.Key)
	if old != nil {
		if !strings.HasPrefix(old.Manager, fleet.ManagerImport) || old.Manager != im.managerOver(old.Manager) && !old.On(pod.Node) {
			im.warn("pod %s is skipped: a reservation of that name was made by %s", pod.Key, cmp.Or(old.Manager, old.Creator, "another caller"))
			return nil
		}
		if err := t.Caller.May(old); err != nil {
			return err
		}
	}
	switch {
	case pod.Finished && old != nil:
		t.End(old, fleet.Released, journal.CauseImported)
		im.result.Pods.Removed++
	case pod.Finished:
	case t.Node(pod.Node) == nil:
		im.warn("pod %s is skipped: its node %q is not known", pod.Key, pod.Node)
	default:
		im.dump.pods[pod.Key] = true
		im.result.Pods.note(old != nil, im.recordPod(t, old, pod))
	}
	return nil
}

func (im *chunkImport) recordPod(t *ledger.Txn, old *fleet.Reservation, pod Pod) (changed bool) {
	n := t.Node(pod.Node)
	claims := im.withClaims(n, &pod)
	m := &fleet.Member{Owner: pod.Key, Workload: pod.Workload, Node: n.Name, Terminating: pod.Terminating}
	next := &fleet.Reservation{Key: pod.Key, State: fleet.Active, Manager: im.manager}
	if old != nil {
		next = old.Activated()
		next.Manager = im.managerOver(old.Manager)
	}
	next.Workload, next.Members = pod.Workload, []*fleet.Member{m}

	var was *fleet.Member
	if old != nil && len(old.Members) == 1 && old.On(m.Node) {
		was = old.Members[0]
	}
	claims = fit.ObservedClaims(n, was, claims)
	// A dump of pods alone does not say that their devices are free.
	if was != nil && len(claims) == 0 && pod.Claimant != nil && im.dump.source == "" {
		claims = was.Claims
	}

	// A pod that stays as it was keeps whatever an agent has observed of it.
	switch {
	case was != nil && was.Shape().Key == m.Shape().Key && old.Nominated() == pod.Nominated:
		if old.Workload.Equal(pod.Workload) && old.Manager == next.Manager && was.Terminating == m.Terminating && fleet.SameClaims(was.Claims, claims) {
			return false
		}
		m.Allocation, m.Degraded = was.Allocation, was.Degraded
	case pod.Nominated:
		m.Allocation = fit.Nominated(n, m.Shape())
	default:
		m.Allocation = fit.Observed(n, m.Shape(), nil)
	}
	m.Claims = claims
	t.MarkNodeDirty(m.Node)
	t.Save(old, next, journal.CauseImported)
	return true
}

// finish removes what a named source has, and its dump lacks.
func (im *chunkImport) finish(ctx context.Context) error {
	// A command that failed upstream in a pipe leaves an empty dump, which must not be taken for an empty cluster.
	if im.dump.objects == 0 {
		return fleet.Invalid("manifest", "has no Node, Pod, Namespace, NodeResourceTopology or ResourceSlice, so nothing was imported or removed")
	}
	s, err := im.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(im.dump.zones)) {
		if n, known := s.Node(name); !known || n.Cluster == nil {
			im.warn("the NodeResourceTopology %q is skipped: no Node of that name was imported", name)
		}
	}
	if im.dump.source == "" {
		return nil
	}
	var pods []fleet.Key
	for r := range s.Reservations() {
		if r.Manager == im.manager && !im.dump.pods[r.Key] {
			pods = append(pods, r.Key)
		}
	}
	var nodes []string
	for _, n := range s.Nodes {
		if c := n.Cluster; c != nil && c.Manager == im.manager && (!im.dump.nodes[n.Name] || c.Zones != nil && im.dump.zones[n.Name] == nil) {
			nodes = append(nodes, n.Name)
		}
	}
	if err := inTurns(ctx, im, pods, im.removePod); err != nil {
		return err
	}
	if err := inTurns(ctx, im, nodes, im.trimNode); err != nil {
		return err
	}
	return inTurns(ctx, im, slices.Sorted(maps.Keys(s.Namespaces)), func(t *ledger.Txn, name string) error {
		if ns := t.Namespace(name); ns != nil && ns.Manager == im.manager && !im.dump.namespaces[name] {
			t.DeleteNamespace(name)
			im.result.Namespaces.Removed++
		}
		return nil
	})
}

func (im *chunkImport) removePod(t *ledger.Txn, key fleet.Key) error {
	if r := t.Reservation(key); r != nil && r.Manager == im.manager {
		t.End(r, fleet.Released, journal.CauseVanished)
		im.result.Pods.Removed++
	}
	return nil
}

// trimNode removes a node, or just its zones. A node with an agent keeps what that reported.
func (im *chunkImport) trimNode(t *ledger.Txn, name string) (err error) {
	n := t.Node(name)
	switch {
	case n == nil || n.Cluster == nil || n.Cluster.Manager != im.manager:
	case im.dump.nodes[name]:
		layer := *n.Cluster
		layer.Zones = nil
		_, err = t.SetClusterLayer(name, &layer, journal.CauseVanished)
		im.result.Nodes.Updated++
	case n.Report != nil:
		layers := n.Layers
		layers.Cluster, layers.DRA = nil, nil
		_, err = t.EditNode(layers, journal.CauseVanished)
		im.result.Nodes.Removed++
	default:
		t.DepartNode(name)
		im.result.Nodes.Removed++
	}
	return err
}
