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
	// earmarks of blockedBy, and short says whether counting alone shows that.
	retry, short bool
	blockedBy    []*Earmark
	// drains counts the nodes whose drains the last waiter to be tried would have outlasted. One that ends sooner may yet fit.
	drains int
	// counts follow the fleet from the class's first try. gained is set once they may show enough room.
	counts roomCounts
	gained bool
	// exact is set once the solver has refused what arithmetic allowed. The counts then leave out the nodes that refuse a first member.
	exact bool
	// alwaysBlockedBy has the earmarks that have bound all its waiters since it was last to be retried.
	alwaysBlockedBy []*Earmark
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

func (c *class) hasPodRules() bool {
	return slices.ContainsFunc(c.workload.Groups, func(g fleet.Group) bool { return !g.PodRules.IsEmpty() })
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
