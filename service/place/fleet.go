// Package place decides where a workload goes on a fleet: its rules, its
// scores, its gangs, and why it does not fit.
//
// It does no I/O and reads no clock. One state and request always give the
// same answer, whatever the order in which nodes arrived.
//
// The work is divided among its subpackages: index finds the best node for one
// member, gang places several, preempt chooses victims, interpod answers the
// rules between members, and packing values free capacity.
package place

import (
	"maps"
	"weak"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
)

// The types of subpackages that are part of this package's own calls.
type (
	// Budget bounds all the searching that one request does.
	Budget = gang.Budget
	// DomainMiss is the best that one topology level offers a gang.
	DomainMiss = gang.DomainMiss
	// CauseCount is how many nodes refuse for one cause.
	CauseCount = index.CauseCount
	// Candidate is a node that takes a member, with its scores.
	Candidate = index.Candidate
	// Score is one named part of a candidate's score.
	Score = index.Score
)

// NewBudget returns the budget of one request.
func NewBudget() *Budget { return gang.NewBudget() }

// Eligible reports whether a node's name, labels, taints and state let a member go there.
func Eligible(rules *fleet.NodeRules, n *fleet.Node) bool { return index.Eligible(rules, n) }

// DefaultLevels are the topology labels of a site that names none, widest first.
var DefaultLevels = []string{"topology.kubernetes.io/region", "topology.kubernetes.io/zone", "rack"}

// Fleet is the nodes and their members, with the caches that make placing
// fast. Even its read-only calls update those caches, so only one goroutine may use
// it at a time. Long work belongs on a Snapshot.
type Fleet struct {
	index      *index.Index
	namespaces map[string]map[string]string
	// namespacesShared is set once a snapshot or a mirror holds the map.
	namespacesShared bool
	learning         Learning
	tally            map[string]*fleet.Demand
	versions         versions

	// snapshot is the last one taken, when the index was at position snapshotAt. A strong pointer would keep a past fleet in memory.
	snapshot   weak.Pointer[Snapshot]
	snapshotAt int
}

// New returns an empty fleet with these topology labels, widest first. Nil is DefaultLevels.
func New(levels []string) *Fleet {
	if levels == nil {
		levels = DefaultLevels
	}
	return &Fleet{index: index.New(levels), tally: map[string]*fleet.Demand{}}
}

// Levels returns the topology labels, widest first.
func (f *Fleet) Levels() []string { return f.index.Levels }

// Len returns the number of nodes.
func (f *Fleet) Len() int { return f.index.Len() }

// Warm brings the node summaries up to date, so that the next request need not.
func (f *Fleet) Warm() { f.index.Refresh() }

// Node returns a node's state, or nil.
func (f *Fleet) Node(name string) *fleet.NodeState { return f.index.Node(name) }

// Put sets a node's state, adding the node if it is new. Putting an earlier
// state back undoes a change.
func (f *Fleet) Put(state *fleet.NodeState) { f.index.Put(state) }

// Delete removes a node, and its members with it.
func (f *Fleet) Delete(name string) { f.index.Delete(name) }

// Add puts members on their nodes, in order. It skips those whose node is unknown.
func (f *Fleet) Add(members ...*fleet.Member) { f.index.Add(members...) }

// Remove takes members off their nodes. It skips those whose node is unknown.
func (f *Fleet) Remove(members ...*fleet.Member) { f.index.Remove(members...) }

// Namespace returns a namespace's labels, and whether it is known.
func (f *Fleet) Namespace(name string) (map[string]string, bool) {
	labels, ok := f.namespaces[name]
	return labels, ok
}

// SetNamespace records a namespace's labels, for namespace selectors.
func (f *Fleet) SetNamespace(name string, labels map[string]string) {
	f.changeNamespaces(func() { f.namespaces[name] = labels })
}

// DeleteNamespace forgets a namespace's labels.
func (f *Fleet) DeleteNamespace(name string) {
	f.changeNamespaces(func() { delete(f.namespaces, name) })
}

func (f *Fleet) changeNamespaces(change func()) {
	if f.namespacesShared || f.namespaces == nil {
		own := make(map[string]map[string]string, len(f.namespaces)+1)
		maps.Copy(own, f.namespaces)
		f.namespaces, f.namespacesShared = own, false
	}
	change()
	f.versions.namespaces++
	f.snapshot = noSnapshot
	f.index.Pods.SetNamespaces(f.namespaces)
}
