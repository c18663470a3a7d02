package ledger

import (
	"iter"
	"time"

	"github.com/google/btree"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/usage"
)

// State is the ledger's memory. It runs ahead of the store by the changes that
// wait to be committed, and may be used only inside Read, Write and Apply.
type State struct {
	revision int64
	epoch    journal.Epoch
	// fleet has each node with its members. Nothing is solved on it.
	fleet *place.Fleet

	Holdings
	lineVersion int64
	// nodes is copied on write, so a snapshot of it costs nothing.
	nodes      *btree.BTreeG[*journal.Node]
	ended      window[*fleet.Reservation]
	namespaces map[string]*journal.Namespace
	departed   map[string]*journal.DepartedNode
	// requests gives the revision that each remembered request id made.
	requests map[fleet.Digest]int64

	// nominees has the reservations that stand for nominated pods.
	nominees map[fleet.Key]struct{}
	usage    *usage.Book
	// unsavedUsage has the readings that the next change must store.
	unsavedUsage []*usage.Reading

	// nodeless holds, by node name, the members whose node is not in the fleet.
	nodeless map[string][]*fleet.Member
	// machines lets nodes with identical hardware share one Machine.
	machines *simplelru.LRU[fleet.Digest, *fleet.Machine]

	// start is the zero of the timers' monotonic clock.
	start                   time.Time
	timers                  timers
	holdTimers, limitTimers map[fleet.Key]*timer
	nodeTimers              map[string]*nodeTimers

	steady *steadyClock
	// wallLead is how far the wall clock has been ahead of the steady one since wallJumped.
	wallLead   time.Duration
	wallJumped time.Time

	// drainTimers has one for each node with a drain.
	drainTimers map[string]*timer
	// repackTimer fires when a plan's next wait ends. repackNodes has the nodes that plans count on.
	repackTimer timer
	repackNodes map[string]bool

	// snapshot is the last one taken, until the next change.
	snapshot *Snapshot
	// probe saves allocating a key for each look-up.
	probe fleet.Reservation
}

func newState(levels []string) *State {
	const sharedMachines = 1024
	machines, _ := simplelru.NewLRU[fleet.Digest, *fleet.Machine](sharedMachines, nil) // The size is positive.
	return &State{
		fleet:       place.New(levels),
		nodes:       btree.NewG(treeDegree, func(a, b *journal.Node) bool { return a.Name < b.Name }),
		Holdings:    NewHoldings(),
		namespaces:  map[string]*journal.Namespace{},
		departed:    map[string]*journal.DepartedNode{},
		nodeless:    map[string][]*fleet.Member{},
		machines:    machines,
		nominees:    map[fleet.Key]struct{}{},
		holdTimers:  map[fleet.Key]*timer{},
		limitTimers: map[fleet.Key]*timer{},
		drainTimers: map[string]*timer{},
		nodeTimers:  map[string]*nodeTimers{},
	}
}

func ascend[T any](tree *btree.BTreeG[T]) iter.Seq[T] {
	return func(yield func(T) bool) { tree.Ascend(yield) }
}

// Revision returns that of the last change.
func (s *State) Revision() int64 { return s.revision }

// LatestRevision returns that of the last change, which may not be on disk yet.
func (l *Ledger) LatestRevision() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.revision
}

// Reservation returns the live reservation of a name, or nil. It may be one that waits.
func (s *State) Reservation(key fleet.Key) *fleet.Reservation {
	s.probe.Key = key
	return s.find(&s.probe)
}

// Node returns a node with its members, or nil.
func (s *State) Node(name string) *fleet.NodeState { return s.fleet.Node(name) }

// NodeCount returns the number of nodes.
func (s *State) NodeCount() int { return s.nodes.Len() }

// NodeRecord returns the current version of a node, or nil.
func (s *State) NodeRecord(name string) *journal.Node { return findNode(s.nodes, name) }

func findNode(nodes *btree.BTreeG[*journal.Node], name string) *journal.Node {
	n, _ := nodes.Get(&journal.Node{Node: &fleet.Node{Layers: fleet.Layers{Name: name}}})
	return n
}

// MembersOn returns the members on a node, in no order, whether or not the node is known.
func (s *State) MembersOn(node string) []*fleet.Member {
	if n := s.fleet.Node(node); n != nil {
		return n.Members
	}
	return s.nodeless[node]
}

// Cursor says how far a mirror of the fleet has followed it. Its zero value is before everything.
type Cursor struct {
	fleet    *place.Fleet
	position int
}

// ChangesSince returns what a mirror lacks, and moves its cursor past that.
func (s *State) ChangesSince(c *Cursor) place.Changes {
	if c.fleet != s.fleet {
		*c = Cursor{fleet: s.fleet} // The state was loaded anew.
	}
	changes, next := s.fleet.ChangesSince(c.position)
	c.position = next
	return changes
}

// Levels returns the topology labels, widest first.
func (l *Ledger) Levels() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.fleet.Levels()
}
