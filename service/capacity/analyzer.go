// Package capacity says how much more a fleet can take, what is stranded, and
// which moves would open room.
//
// It reads snapshots and changes nothing. It does no I/O and reads no clock: one
// snapshot and question always give the same answer, and budgets count steps.
// docs/capacity.md defines each number.
package capacity

import (
	"slices"
	"sync"
	"weak"

	"github.com/topoplace/topoplace/service/fleet"
)

// keptShapes bounds the shapes whose counts are remembered.
const keptShapes = 32

// Analyzer answers questions about snapshots. Node states are immutable, so it
// keeps each node's results and redoes only the nodes that changed. It is safe
// for concurrent use, and callers who ask the same thing share the work.
type Analyzer struct {
	surveying sync.Mutex
	// surveyed is the last survey's nodes, in order, and judgedBy its mix.
	surveyed []kept[NodeUse]
	judgedBy fleet.Mix

	mu     sync.Mutex
	shapes []*shapeTallies // Most recently used last.
}

// NewAnalyzer returns an Analyzer that remembers nothing yet.
func NewAnalyzer() *Analyzer { return &Analyzer{} }

// kept is the result for one state of a node. Its Node is cleared, and the state
// is known only weakly: else each cache would keep a past fleet's members in memory.
type kept[Result NodeUse | tally] struct {
	name   string
	state  weak.Pointer[fleet.NodeState]
	result Result
}

// shapeTallies holds one shape's last count on each node, by name.
type shapeTallies struct {
	sync.Mutex
	key    string
	byNode map[string]kept[tally]
}

func (a *Analyzer) talliesOf(shape *fleet.Shape) *shapeTallies {
	a.mu.Lock()
	defer a.mu.Unlock()
	found := &shapeTallies{key: shape.Key, byNode: map[string]kept[tally]{}}
	if at := slices.IndexFunc(a.shapes, func(t *shapeTallies) bool { return t.key == shape.Key }); at >= 0 {
		found = a.shapes[at]
		a.shapes = slices.Delete(a.shapes, at, at+1)
	} else if len(a.shapes) == keptShapes {
		a.shapes = slices.Delete(a.shapes, 0, 1)
	}
	a.shapes = append(a.shapes, found)
	return found
}
