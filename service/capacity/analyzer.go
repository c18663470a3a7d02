// Package capacity says how much more a fleet can take, what is stranded, and
// which moves would open room.
//
// It reads snapshots and changes nothing. It does no I/O and reads no clock: one
// snapshot and question always give the same answer, and budgets count steps.
// docs/reference/capacity.md defines each number.
package capacity

import (
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/topoplace/topoplace/service/fleet"
)

// The cache sizes allow for 32,768 nodes, or for 26 shapes on each of 5,000.
const (
	cachedUses   = 1 << 15
	cachedCounts = 1 << 17
)

// Analyzer answers questions about snapshots. Node states are immutable, so it
// caches each node's results and redoes only the nodes that changed. It is safe
// for concurrent use.
type Analyzer struct {
	// Pause is called between small steps of long work, which it can thus hold
	// back. It may be replaced before the first question.
	Pause func()

	uses   *lru.Cache[string, cachedUse]
	counts *lru.Cache[countKey, cachedCount]
	// running lets callers who ask about one snapshot at the same time share the work.
	running singleflight.Group
}

// NewAnalyzer returns an Analyzer with empty caches.
func NewAnalyzer() *Analyzer {
	// Only a size below one is an error.
	uses, _ := lru.New[string, cachedUse](cachedUses)
	counts, _ := lru.New[countKey, cachedCount](cachedCounts)
	return &Analyzer{Pause: func() {}, uses: uses, counts: counts}
}

// A cached result points to its node's state only weakly, and its own Node is
// nil. Otherwise the caches would keep the members of past revisions in memory.
type (
	cachedUse struct {
		state weak.Pointer[fleet.NodeState]
		mix   fleet.Digest
		use   NodeUse
	}
	cachedCount struct {
		state weak.Pointer[fleet.NodeState]
		count nodeCount
	}
)

type countKey struct {
	node  string
	shape fleet.Digest
}

func (a *Analyzer) nodeUse(n *fleet.NodeState, mix fleet.Mix, mixDigest fleet.Digest) NodeUse {
	a.Pause()
	cached, _ := a.uses.Get(n.Name)
	if cached.state.Value() != n || cached.mix != mixDigest {
		cached = cachedUse{weak.Make(n), mixDigest, *nodeUse(n, mix)}
		cached.use.Node = nil
		a.uses.Add(n.Name, cached)
	}
	cached.use.Node = n
	return cached.use
}

func (a *Analyzer) nodeCount(n *fleet.NodeState, s *fleet.Shape, shapeDigest fleet.Digest) nodeCount {
	a.Pause()
	key := countKey{n.Name, shapeDigest}
	cached, _ := a.counts.Get(key)
	if cached.state.Value() != n {
		cached = cachedCount{weak.Make(n), countOnNode(n, s)}
		cached.count.Node = nil
		a.counts.Add(key, cached)
	}
	cached.count.Node = n
	return cached.count
}
