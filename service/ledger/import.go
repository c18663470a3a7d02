package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// objectsPerTurn keeps an import from holding the lock for long.
	objectsPerTurn    = 128
	maxImportWarnings = 50
)

// importer imports one chunk.
type importer struct {
	ledger *Ledger
	by     Caller
	dump   *dump
	// source is what the chunk's objects are marked with.
	source string
	result ImportResult
	// unsaid counts the warnings past the limit.
	unsaid int
}

// Import records a chunk of a cluster's dump, a few objects at a time. It is
// not atomic, but importing anything twice changes nothing.
func (l *Ledger) Import(ctx context.Context, by Caller, chunk ImportChunk) (ImportResult, error) {
	select {
	case l.dumps.turn <- struct{}{}:
		defer func() { <-l.dumps.turn }()
	case <-ctx.Done():
		return ImportResult{}, ctx.Err()
	}
	d, err := l.dumps.find(&chunk)
	if err != nil {
		return ImportResult{}, err
	}
	im := &importer{ledger: l, by: by, dump: d, source: fleet.ManagerImport + chunk.Source}
	if err := im.take(ctx, &chunk); err != nil {
		return ImportResult{}, err
	}
	if d.next = chunk.Index + 1; !chunk.More && !d.finished {
		if err := im.finish(ctx); err != nil {
			return ImportResult{}, err
		}
		d.finish()
	}
	if im.unsaid > 0 {
		im.result.Warnings = append(im.result.Warnings, fmt.Sprintf("and %d more warnings", im.unsaid))
	}
	err = l.read(ctx, func(s *state) error {
		im.result.Revision = s.revision
		return nil
	})
	return im.result, err
}

// inTurns applies a function to each item, a few to a turn.
func inTurns[T any](ctx context.Context, im *importer, items []T, apply func(*txn, T) error) error {
	for few := range slices.Chunk(items, objectsPerTurn) {
		if err := im.ledger.write(ctx, im.by, func(t *txn) error {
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

func (im *importer) take(ctx context.Context, chunk *ImportChunk) error {
	maps.Copy(im.dump.zones, chunk.Zones)
	if err := inTurns(ctx, im, slices.Sorted(maps.Keys(chunk.Namespaces)), func(t *txn, name string) error {
		im.namespace(t, name, chunk.Namespaces[name])
		return nil
	}); err != nil {
		return err
	}
	nodes := slices.AppendSeq(slices.Collect(maps.Keys(chunk.Nodes)), maps.Keys(chunk.Zones))
	slices.Sort(nodes)
	if err := inTurns(ctx, im, slices.Compact(nodes), func(t *txn, name string) error {
		return fleet.Under("node "+name, im.node(t, name, chunk.Nodes[name]))
	}); err != nil {
		return err
	}
	return inTurns(ctx, im, chunk.Pods, im.pod)
}

func (im *importer) warn(format string, args ...any) {
	if len(im.result.Warnings) == maxImportWarnings {
		im.unsaid++
		return
	}
	im.result.Warnings = append(im.result.Warnings, fmt.Sprintf(format, args...))
}

// sourceOver returns the source for an object that has one already, or none.
// An unnamed import leaves an object to the source that looks after it.
func (im *importer) sourceOver(existing string) string {
	if im.dump.source == "" {
		return cmp.Or(existing, im.source)
	}
	return im.source
}

func (c *ImportCount) note(existed, changed bool) {
	switch {
	case !existed:
		c.Added++
	case changed:
		c.Updated++
	default:
		c.Unchanged++
	}
}

func (im *importer) namespace(t *txn, name string, labels map[string]string) {
	im.dump.namespaces[name] = true
	next := &namespace{name, im.source, labels}
	old := t.namespaces[name]
	if old != nil {
		next.source = im.sourceOver(old.source)
	}
	im.result.Namespaces.note(old != nil, t.putNamespace(next, CauseImported))
}

// node takes a node, or with a nil layer only its zones.
func (im *importer) node(t *txn, name string, layer *fleet.ClusterNode) error {
	old := t.layers(name).Cluster
	if old == nil && layer == nil {
		return nil // The node may be in a later chunk.
	}
	next := *cmp.Or(layer, old)
	if next.Manager, next.Zones = im.source, im.dump.zones[name]; old != nil {
		// So may its zones. They are dropped only when the dump has ended without them.
		next.Manager, next.Zones = im.sourceOver(old.Manager), cmp.Or(next.Zones, old.Zones)
	}
	changed, err := t.setClusterLayer(name, &next, CauseImported)
	if layer != nil || changed {
		im.result.Nodes.note(old != nil, changed)
	}
	im.dump.nodes[name] = im.dump.nodes[name] || layer != nil
	return err
}

func (im *importer) pod(t *txn, pod ImportedPod) error {
	old := t.live(pod.Key)
	if old != nil {
		if !strings.HasPrefix(old.Manager, fleet.ManagerImport) || old.Manager != im.sourceOver(old.Manager) && !old.On(pod.Node) {
			im.warn("pod %s is skipped: a reservation of that name was made by %s", pod.Key, cmp.Or(old.Manager, old.Creator, "another caller"))
			return nil
		}
		if err := t.by.may(old); err != nil {
			return err
		}
	}
	switch {
	case pod.Finished && old != nil:
		t.end(old, fleet.Released, CauseImported)
		im.result.Pods.Removed++
	case pod.Finished:
	case t.fleet.Node(pod.Node) == nil:
		im.warn("pod %s is skipped: its node %q is not known", pod.Key, pod.Node)
	default:
		im.dump.pods[pod.Key] = true
		im.result.Pods.note(old != nil, im.recordPod(t, old, pod))
	}
	return nil
}

func (im *importer) recordPod(t *txn, old *fleet.Reservation, pod ImportedPod) (changed bool) {
	n := t.fleet.Node(pod.Node)
	m := &fleet.Member{Owner: pod.Key, Workload: pod.Workload, Node: n.Name, Terminating: pod.Terminating}
	next := &fleet.Reservation{Key: pod.Key, State: fleet.Active, Manager: im.source}
	if old != nil {
		next = new(*old)
		next.Manager = im.sourceOver(old.Manager)
		activate(next)
	}
	next.Workload, next.Members = pod.Workload, []*fleet.Member{m}

	// A pod that stays as it was keeps whatever an agent has observed of it.
	if old != nil && len(old.Members) == 1 && old.On(m.Node) && old.Members[0].Shape().Key == m.Shape().Key {
		was := old.Members[0]
		if old.Workload.Encoded == pod.Workload.Encoded && old.Manager == next.Manager && was.Terminating == m.Terminating {
			return false
		}
		m.Allocation, m.Degraded = was.Allocation, was.Degraded
		t.replaceMember(was, m)
		t.suspect(m.Node)
	} else {
		if old != nil {
			for _, was := range old.Members {
				t.removeMember(was)
			}
		}
		m.Allocation = fit.Observed(n, m.Shape(), nil)
		t.addMember(m)
	}
	t.save(old, next, CauseImported)
	return true
}

// finish removes what a named source has, and its dump lacks.
func (im *importer) finish(ctx context.Context) error {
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
		if r.Manager == im.source && !im.dump.pods[r.Key] {
			pods = append(pods, r.Key)
		}
	}
	var nodes []string
	for _, n := range s.Nodes {
		if c := n.Cluster; c != nil && c.Manager == im.source && (!im.dump.nodes[n.Name] || c.Zones != nil && im.dump.zones[n.Name] == nil) {
			nodes = append(nodes, n.Name)
		}
	}
	if err := inTurns(ctx, im, pods, im.removePod); err != nil {
		return err
	}
	if err := inTurns(ctx, im, nodes, im.trimNode); err != nil {
		return err
	}
	return inTurns(ctx, im, slices.Sorted(maps.Keys(s.Namespaces)), func(t *txn, name string) error {
		if ns := t.namespaces[name]; ns != nil && ns.source == im.source && !im.dump.namespaces[name] {
			t.deleteNamespace(ns)
			im.result.Namespaces.Removed++
		}
		return nil
	})
}

func (im *importer) removePod(t *txn, key fleet.Key) error {
	if r := t.live(key); r != nil && r.Manager == im.source {
		t.end(r, fleet.Released, CauseVanished)
		im.result.Pods.Removed++
	}
	return nil
}

// trimNode removes a node, or just its zones. A node with an agent keeps what that reported.
func (im *importer) trimNode(t *txn, name string) (err error) {
	n := t.node(name)
	switch {
	case n == nil || n.Cluster == nil || n.Cluster.Manager != im.source:
	case im.dump.nodes[name]:
		layer := *n.Cluster
		layer.Zones = nil
		_, err = t.setClusterLayer(name, &layer, CauseVanished)
		im.result.Nodes.Updated++
	case n.Report != nil:
		_, err = t.setClusterLayer(name, nil, CauseVanished)
		im.result.Nodes.Removed++
	default:
		t.deleteNode(n, CauseVanished)
		im.result.Nodes.Removed++
	}
	return err
}
