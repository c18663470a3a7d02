package ledger

import (
	"context"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// namespace is a cluster's namespace, whose labels affinity terms select on.
type namespace struct {
	name, source string
	labels       map[string]string
}

// SetClusterNode replaces the cluster's layer of a node, creating the node if need be.
func (l *Ledger) SetClusterNode(ctx context.Context, by Caller, name string, layer *fleet.ClusterNode) error {
	return l.write(ctx, by, func(t *txn) error {
		_, err := t.setClusterLayer(name, layer, CauseSynced)
		return err
	})
}

func (t *txn) setClusterLayer(name string, layer *fleet.ClusterNode, cause Cause) (changed bool, err error) {
	layers := t.layers(name)
	layers.Cluster = layer
	return t.editNode(layers, cause)
}

// DropClusterNode removes a node that has left its cluster, and ends the
// cluster's reservations on it. It does nothing to a node that no cluster knows.
func (l *Ledger) DropClusterNode(ctx context.Context, by Caller, name string) error {
	return l.write(ctx, by, func(t *txn) error {
		n := t.node(name)
		if n == nil || n.Cluster == nil {
			return nil
		}
		for _, m := range slices.SortedFunc(slices.Values(t.membersOn(name)), compareMembers) {
			if r := t.live(m.Owner); r != nil && (r.Manager == n.Cluster.Manager || r.Manager == fleet.ManagerKubelet) {
				t.end(r, fleet.Released, CauseVanished)
			}
		}
		t.deleteNode(n, CauseVanished)
		return nil
	})
}

// SetNamespace records a namespace's labels.
func (l *Ledger) SetNamespace(ctx context.Context, by Caller, name, source string, labels map[string]string) error {
	return l.write(ctx, by, func(t *txn) error {
		t.putNamespace(&namespace{name, source, labels}, CauseSynced)
		return nil
	})
}

// DeleteNamespace forgets a namespace's labels, if it has any. Its reservations stay.
func (l *Ledger) DeleteNamespace(ctx context.Context, by Caller, name string) error {
	return l.write(ctx, by, func(t *txn) error {
		if ns := t.namespaces[name]; ns != nil {
			t.deleteNamespace(ns)
		}
		return nil
	})
}

func (t *txn) putNamespace(next *namespace, cause Cause) (changed bool) {
	old := t.namespaces[next.name]
	if old != nil && old.source == next.source && maps.Equal(old.labels, next.labels) {
		return false
	}
	if c := t.log(&change{cause: cause, record: next}); old != nil {
		c.before = old
	}
	t.keepNamespace(next)
	return true
}

func (s *state) keepNamespace(ns *namespace) {
	s.namespaces[ns.name] = ns
	s.fleet.SetNamespace(ns.name, ns.labels)
}

func (t *txn) deleteNamespace(ns *namespace) {
	t.log(&change{cause: CauseVanished, record: ns, deleted: true})
	delete(t.namespaces, ns.name)
	t.fleet.DeleteNamespace(ns.name)
}
