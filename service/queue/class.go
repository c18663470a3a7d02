package queue

import (
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// A class is the waiters that ask for the same on the same nodes. Where one of
// them does not fit, none does, until the fleet has changed enough.
type class struct {
	key      classKey
	workload *fleet.Workload
	// smallest is the workload at its least size, and least what that asks for.
	smallest *fleet.Workload
	least    fleet.Resources
	// nodes is sorted. It is empty for every node.
	nodes   []string
	waiters int

	// retry is set while the class may fit. Otherwise it does not fit beside the
	// earmarks of blockedBy, and will not until nodes have gained room for missing more members.
	retry     bool
	blockedBy []*Earmark
	missing   int
	// cause and noFit say why it did not fit when it was last tried.
	cause Cause
	noFit *place.NoFit
	// overQuota is set while its hard quota is in the way, and tooLarge while the usable nodes could not hold it even empty.
	overQuota, tooLarge bool
	// refusedBy is its namespace's account, if that has refused what its members would hold beyond their requests.
	refusedBy *quota.Account
	// failedSearch is the last search for an earmark that found none, beside the earmarks of failedBeside.
	failedSearch searchMark
	failedBeside []*Earmark
}

type classKey struct{ namespace, workload, nodes string }

func keyOfClass(r *fleet.Reservation) classKey {
	return classKey{r.Namespace, r.Workload.Encoded, strings.Join(r.Waiting.Nodes, ",")}
}

func newClass(r *fleet.Reservation) *class {
	return &class{
		key: keyOfClass(r), workload: r.Workload, smallest: atLeastSize(r.Workload), least: quota.Least(r.Workload),
		nodes: slices.Sorted(slices.Values(r.Waiting.Nodes)), retry: true,
	}
}

func atLeastSize(w *fleet.Workload) *fleet.Workload {
	counts := map[string]int{}
	for i := range w.Groups {
		counts[w.Groups[i].Name] = w.Groups[i].Least()
	}
	smallest, _ := w.WithCounts(counts) // The names are its own, and it does not grow.
	return smallest
}

// mayUse reports whether a group's members may go to a node at all.
func (c *class) mayUse(g *fleet.Group, n *fleet.Node) bool {
	_, listed := slices.BinarySearch(c.nodes, n.Name)
	return g.Count > 0 && (listed || len(c.nodes) == 0) && place.Eligible(&g.NodeRules, n)
}

// room bounds how many more members of a group a node takes.
func (c *class) room(g *fleet.Group, n *fleet.NodeState) int {
	if room := fit.Room(n, g.Shape); room > 0 && c.mayUse(g, n.Node) {
		return min(room, fleet.MaxMembers)
	}
	return 0
}

// couldBeHelped counts what a change to a node brings the class, and reports whether it is worth trying again.
func (c *class) couldBeHelped(old, next *fleet.NodeState) bool {
	if c.missing == 0 {
		// There was room by the counts, so something finer was in the way.
		return c.hasPodRules() || old == nil || next == nil || old.Node != next.Node || c.mayHaveLeft(old, next)
	}
	if next == nil {
		return false
	}
	for i := range c.workload.Groups {
		g := &c.workload.Groups[i]
		gain := c.room(g, next)
		if gain > 0 && old != nil && old.Node == next.Node && len(c.blockedBy) == 0 {
			gain = max(0, gain-c.room(g, old))
		}
		c.missing -= gain
	}
	return c.missing <= 0
}

func (c *class) hasPodRules() bool {
	return slices.ContainsFunc(c.workload.Groups, func(g fleet.Group) bool { return !g.PodRules.IsEmpty() })
}

// mayHaveLeft reports whether a change to a node may have freed room that the class can use, or ended an anti-affinity.
func (c *class) mayHaveLeft(old, next *fleet.NodeState) bool {
	return slices.ContainsFunc(old.Members, func(m *fleet.Member) bool { return len(m.Spec().PodRules.AntiAffinity) > 0 }) ||
		slices.ContainsFunc(c.workload.Groups, func(g fleet.Group) bool { return c.room(&g, next) > 0 })
}

// isBlocked reports that the class is known not to fit beside some earmarks.
func (c *class) isBlocked(binding []*Earmark) bool {
	return !c.retry && includes(binding, c.blockedBy)
}

func includes(all, some []*Earmark) bool {
	return !slices.ContainsFunc(some, func(e *Earmark) bool { return !slices.Contains(all, e) })
}

// quotaMayAllow reports whether a quota that was in the way has eased.
func (c *class) quotaMayAllow(account quota.Account) bool {
	if was := c.refusedBy; was != nil && (was.Quota != account.Quota || len(positive(was.Held.Minus(account.Held))) > 0) {
		c.retry, c.refusedBy = true, nil
		return true
	}
	return c.overQuota && account.Check(c.least) == nil
}

// shortfall returns how many more members the nodes need room for, at the least,
// before the class could fit. It counts by arithmetic, in the best domain of each required level.
func (c *class) shortfall(nodes []*fleet.NodeState, view func(*fleet.NodeState) *fleet.NodeState) (missing int) {
	for i := range c.workload.Groups {
		g := &c.workload.Groups[i]
		levels := []string{""} // No node has a label without a name, so that is the whole fleet.
		for _, within := range slices.Concat(c.workload.Within, g.Within) {
			if within.Required {
				levels = append(levels, within.TopologyKey)
			}
		}
		for _, level := range levels {
			rooms, best := map[string]int{}, 0
			for _, n := range nodes {
				if best >= g.Least() {
					break
				}
				if room := c.room(g, view(n)); room > 0 {
					rooms[n.Labels[level]] += room
					best = max(best, rooms[n.Labels[level]])
				}
			}
			missing = max(missing, g.Least()-best)
		}
	}
	return missing
}

// The views of a node that shortfall can count.
func asShown(n *fleet.NodeState) *fleet.NodeState { return n }
func emptied(n *fleet.NodeState) *fleet.NodeState { return fleet.NewNodeState(n.Node, nil, nil) }

func unearmarked(n *fleet.NodeState) *fleet.NodeState {
	if n == nil || n.Unearmarked == nil {
		return n
	}
	return n.Unearmarked
}
