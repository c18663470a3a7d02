// Package interpod answers the rules that depend on where other members are:
// pod affinity, pod anti-affinity and topology spread, with kube-scheduler's meaning.
//
// An Index counts members by domain for each selector that has been asked
// about, and keeps those counts current as nodes change. Judging a node is then
// a few array look-ups, however many members the fleet has. Everything in it
// is built on first use and can be dropped and built again.
package interpod

import (
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Bounds on what is kept for requests that may never come again.
const (
	mostCounts = 2048
	spareKeys  = 64
)

// Index follows the nodes of one fleet. It is not safe for concurrent use.
type Index struct {
	nodes      []*fleet.NodeState // By slot; nil where there is no node.
	namespaces map[string]map[string]string

	claims  sharedClaims
	domains map[string]*Domains
	// keyLimit is the size of domains at which unused keys are cleared out.
	keyLimit int
	// terms and members are nil until they are first needed.
	terms   *termIndex
	members *memberIndex
}

// New returns an index of an empty fleet.
func New() *Index {
	x := &Index{claims: sharedClaims{}}
	x.reset()
	return x
}

func (x *Index) reset() {
	x.domains, x.terms, x.members, x.keyLimit = map[string]*Domains{}, nil, nil, spareKeys
}

// SetNamespaces replaces the namespaces' labels. The map must not change afterwards.
func (x *Index) SetNamespaces(namespaces map[string]map[string]string) {
	x.namespaces = namespaces
	if x.members != nil {
		x.members.forgetCounts()
	}
}

func (x *Index) namespaceLabels(name string) map[string]string {
	if labels, ok := x.namespaces[name]; ok {
		return labels
	}
	// The API server gives every namespace this label.
	return map[string]string{"kubernetes.io/metadata.name": name}
}

// Put records the state of the node in a slot, or nil for its removal.
func (x *Index) Put(slot int, next *fleet.NodeState) {
	for slot >= len(x.nodes) {
		x.nodes = append(x.nodes, nil)
	}
	old := x.nodes[slot]
	x.claims.follow(slot, old, next)
	if old != nil && next != nil && sameIdentity(old.Node, next.Node) {
		x.nodes[slot] = next
		left, joined := difference(old.Members, next.Members)
		x.count(slot, left, -1)
		x.count(slot, joined, +1)
		return
	}
	if old != nil {
		x.count(slot, old.Members, -1)
	}
	x.nodes[slot] = next
	x.relabel(slot, next)
	if next != nil {
		x.count(slot, next.Members, +1)
	}
}

func sameIdentity(a, b *fleet.Node) bool {
	return a == b || a.Name == b.Name && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Taints, b.Taints)
}

// difference strips the members that both lists begin and end with. One
// change leaves little between; anything left in both is harmlessly recounted.
func difference(old, next []*fleet.Member) (left, joined []*fleet.Member) {
	if shared := min(len(old), len(next)); shared > 0 && &old[0] == &next[0] {
		return old[shared:], next[shared:] // One list was appended to the other.
	}
	for len(old) > 0 && len(next) > 0 && old[0] == next[0] {
		old, next = old[1:], next[1:]
	}
	for len(old) > 0 && len(next) > 0 && old[len(old)-1] == next[len(next)-1] {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	return old, next
}

func (x *Index) relabel(slot int, n *fleet.NodeState) {
	if x.members != nil {
		clear(x.members.spreadDomains)
	}
	for _, d := range x.domains {
		d.set(slot, n)
		// Host names come and go, and their numbers are never reused.
		if d.Len() > 2*len(x.nodes)+spareKeys {
			x.reset()
			return
		}
	}
}

func (x *Index) count(slot int, members []*fleet.Member, delta int32) {
	for _, m := range members {
		if x.terms != nil {
			x.terms.count(x, slot, m, delta)
		}
		if x.members != nil {
			x.members.count(x, slot, m, delta)
		}
	}
}

func (x *Index) eachMember(visit func(slot int, m *fleet.Member)) {
	for slot, n := range x.nodes {
		if n != nil {
			for _, m := range n.Members {
				visit(slot, m)
			}
		}
	}
}

// Trim bounds the index's memory. It must be called between requests, since it
// can invalidate every View and Domains handed out so far.
func (x *Index) Trim() {
	if len(x.domains) > x.keyLimit {
		x.reset()
	}
	if x.members != nil && len(x.members.counts) > mostCounts {
		x.members.forgetCounts()
	}
}

// termMatches reports whether a term matches a member with these labels in this namespace.
func (x *Index) termMatches(t *fleet.PodTerm, namespace string, labels map[string]string) bool {
	return t.Selector.Matches(labels) && (slices.Contains(t.Namespaces, namespace) ||
		!t.NamespaceSelector.Nothing && t.NamespaceSelector.Matches(x.namespaceLabels(namespace)))
}

// AllMatch reports whether every term matches a member with these labels in this namespace.
func (x *Index) AllMatch(terms []fleet.PodTerm, namespace string, labels map[string]string) bool {
	for i := range terms {
		if !x.termMatches(&terms[i], namespace, labels) {
			return false
		}
	}
	return true
}

func identifyTerm(k *fleet.Identity, t *fleet.PodTerm) {
	k.Selector(t.Selector)
	k.Text(t.Namespaces...)
	k.Selector(t.NamespaceSelector)
}
