package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// markOverdrawn has updatePressure look at a state's members, if it has lent too much. A change that
// finds and leaves a node within its means can neither start nor end an eviction. The state may be nil.
func (t *Txn) markOverdrawn(n *fleet.NodeState) {
	if n != nil && n.Overdrawn() {
		t.markBorrowers(n.Members)
	}
}

// markBorrowers has updatePressure look at the reclaimable ones among some members.
func (t *Txn) markBorrowers(members []*fleet.Member) {
	for _, m := range members {
		if m.Shape().Reclaimable {
			if t.borrowers == nil {
				t.borrowers = map[fleet.Key]struct{}{}
			}
			t.borrowers[m.Owner] = struct{}{}
		}
	}
}

// updatePressure evicts each marked reservation that one of its nodes can no longer
// lend to, and withdraws that once all of them can. One that is leaving for another reason keeps that reason.
func (t *Txn) updatePressure() {
	if len(t.borrowers) == 0 {
		return
	}
	marked := slices.SortedFunc(maps.Keys(t.borrowers), fleet.Key.Compare)
	overdrawn := map[string][]*fleet.Member{}
	for _, key := range marked {
		r := t.Reservation(key)
		if r == nil || r.MustLeave() && r.Eviction.Reason != fleet.EvictionPressure {
			continue
		}
		pressed := slices.ContainsFunc(r.Members, func(m *fleet.Member) bool {
			n := t.Node(m.Node)
			// Measurements are lost in a restart, which alone must not evict anybody.
			if n == nil || !r.MustLeave() && t.awaitsMeasurement(n) {
				return false
			}
			if _, known := overdrawn[m.Node]; !known {
				overdrawn[m.Node] = t.overdrawnOn(n)
			}
			return slices.Contains(overdrawn[m.Node], m)
		})
		if pressed == r.MustLeave() {
			continue
		}
		var eviction *fleet.Eviction
		if pressed {
			eviction = &fleet.Eviction{Reason: fleet.EvictionPressure, Since: t.Now}
		}
		// Whoever set this off may be of another namespace, and must not show in this one's history.
		caller := t.Caller
		t.Caller = Caller{Name: SystemActor}
		t.Evict(r, eviction)
		t.Caller = caller
		clear(overdrawn) // Its leaving may let others stay, on any of its nodes.
	}
	t.borrowers = nil
}

// overdrawnOn returns the members that a node can no longer lend to. The first
// to go are those that are leaving anyway, then the lowest priority, then the youngest.
func (t *Txn) overdrawnOn(n *fleet.NodeState) []*fleet.Member {
	type claim struct {
		*fleet.Member
		leaving  int
		priority int32
		created  int64
	}
	var claims []claim
	for _, m := range n.Members {
		if !m.Shape().Reclaimable {
			continue
		}
		r := t.Reservation(m.Owner)
		c := claim{Member: m, priority: t.Account(r.Namespace).Priority(r.Workload.Priority, r.ByUser), created: r.CreateRevision}
		if r.Eviction != nil || m.Terminating {
			c.leaving = 1
		}
		claims = append(claims, c)
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(a.leaving-b.leaving, cmp.Compare(b.priority, a.priority), cmp.Compare(a.created, b.created), fleet.CompareMembers(a.Member, b.Member))
	})
	borrowers := make([]*fleet.Member, len(claims))
	for i, c := range claims {
		borrowers[i] = c.Member
	}
	return fit.Overdrawn(n, borrowers)
}
