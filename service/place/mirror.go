package place

import (
	"iter"

	"github.com/topoplace/topoplace/service/fleet"
)

// Changes is what a mirror lacks of the fleet that it follows. It shares only
// immutable values with that fleet, so it may be applied on another goroutine.
type Changes struct {
	// everything is set where the changes start from an empty fleet.
	everything bool
	nodes      []nodeChange
	namespaces map[string]map[string]string
	mix        fleet.Mix
	versions   versions
}

// nodeChange is the new content of a slot. A mirror gives each node the same slot as its source.
type nodeChange struct {
	slot int
	// state is nil where the node was deleted.
	state *fleet.NodeState
}

// versions counts the changes of what a fleet holds besides nodes.
type versions struct {
	namespaces, mix int
}

// ChangesSince returns what has changed after a position, and the position to
// ask from next. Position 0 gives everything. Like a write, it needs the fleet to itself.
func (f *Fleet) ChangesSince(position int) (c Changes, next int) {
	c = Changes{everything: position == 0, namespaces: f.namespaces, mix: f.learning.Mix, versions: f.versions}
	f.namespacesShared = true
	for slot := range f.index.ChangedSince(position) {
		c.nodes = append(c.nodes, nodeChange{slot, f.index.At(slot)})
	}
	return c, f.index.Position()
}

// Everything reports whether the changes start from an empty fleet.
func (c Changes) Everything() bool { return c.everything }

// Nodes yields each changed node as a mirror has it before Apply, and as it will be. Either may be nil.
func (c Changes) Nodes(mirror *Fleet) iter.Seq2[*fleet.NodeState, *fleet.NodeState] {
	return func(yield func(old, next *fleet.NodeState) bool) {
		for _, change := range c.nodes {
			var old *fleet.NodeState
			if !c.everything && change.slot < mirror.index.Slots() {
				old = mirror.index.At(change.slot)
			}
			if !yield(old, change.state) {
				return
			}
		}
	}
}

// Apply brings a mirror up to date, and keeps what its caches know of unchanged nodes.
// Make the mirror with New and its source's levels. Apart from Apply, change it only by Put on a node that it has.
func (f *Fleet) Apply(c Changes) {
	if c.everything {
		*f = *New(f.Levels())
	}
	for _, change := range c.nodes {
		f.index.Set(change.slot, change.state)
	}
	if c.versions.namespaces != f.versions.namespaces {
		f.namespaces, f.namespacesShared, f.snapshot = c.namespaces, true, noSnapshot
		f.index.Pods.SetNamespaces(c.namespaces)
	}
	if c.versions.mix != f.versions.mix {
		f.setMix(c.mix)
	}
	f.versions = c.versions
}
