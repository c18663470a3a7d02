package ledger

import (
	"slices"

	"github.com/topoplace/topoplace/service/journal"
)

// Namespace returns what a cluster has said of a namespace, or nil.
func (s *State) Namespace(name string) *journal.Namespace { return s.namespaces[name] }

// NamespacesOf returns the names of the namespaces that a manager has recorded, in order.
func (s *State) NamespacesOf(manager string) (names []string) {
	for name, ns := range s.namespaces {
		if ns.Manager == manager {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// PutNamespace records a namespace's labels, unless they are as recorded.
func (t *Txn) PutNamespace(next *journal.Namespace, cause journal.Cause) (changed bool) {
	c := &journal.Change{Cause: cause, Record: next}
	if old := t.namespaces[next.Name]; old != nil {
		if journal.Equal(old, next) {
			return false
		}
		c.Before = old
	}
	t.log(c)
	t.namespaces[next.Name] = next
	t.fleet.SetNamespace(next.Name, next.Labels)
	return true
}

// DeleteNamespace forgets a namespace's labels, if it has any. Its reservations stay.
func (t *Txn) DeleteNamespace(name string) {
	if ns := t.namespaces[name]; ns != nil {
		t.log(&journal.Change{Cause: journal.CauseVanished, Record: ns, Deleted: true})
		delete(t.namespaces, name)
		t.fleet.DeleteNamespace(name)
	}
}
