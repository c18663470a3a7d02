package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// drainNodesShown is how many nodes of one drain its row names.
const drainNodesShown = 8

type maintenanceList struct {
	drains                  []*drainGroup
	cordoned                []*fleet.NodeState
	drainPager, cordonPager pager
	// plans has the live ones first, and is otherwise newest first.
	plans []*fleet.Repack
}

// drainGroup is the nodes that are drained for one reason from one time, as one command leaves them.
type drainGroup struct {
	fleet.Drain
	// nodes has those with the most work left first.
	nodes []drainedNode
	// empty counts the nodes without work, left the members on the others, and outlasting those that no time limit ends by the start.
	empty, left, outlasting int
}

type drainedNode struct {
	name string
	left int
}

// workLeft returns the members that a drain asks to leave. The snapshot is nil for a node of the past.
func workLeft(snap *ledger.Snapshot, n *fleet.NodeState) []*fleet.Member {
	return slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool {
		if snap != nil && snap.Reservation(m.Owner) != nil {
			return m.Spare() || snap.Reservation(m.Owner).StaysThroughDrain()
		}
		return m.Spare() || m.BelongsToNode()
	})
}

func (d *Dashboard) maintenancePage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	here, now := addressOf(r.URL), time.Now()
	groups := map[fleet.Drain]*drainGroup{}
	var cordoned []*fleet.NodeState
	for _, n := range snap.Nodes {
		if n.Operator.Drain == nil {
			if n.Cordoned {
				cordoned = append(cordoned, n)
			}
			continue
		}
		drain := *n.Operator.Drain
		drain.Start = drain.Start.UTC().Round(0) // Only then are equal times equal keys.
		groups[drain] = cmp.Or(groups[drain], &drainGroup{Drain: drain})
		groups[drain].add(snap, n, now)
	}
	drains := slices.SortedFunc(maps.Values(groups), func(a, b *drainGroup) int {
		return cmp.Or(trueFirst(!a.done(), !b.done()), a.Start.Compare(b.Start), strings.Compare(a.Reason, b.Reason), cmp.Compare(a.Phase, b.Phase))
	})
	v := maintenanceList{plans: slices.Clone(snap.Repacks())}
	v.drains, v.drainPager = pageOf(drains, here, "page")
	for _, g := range v.drains {
		slices.SortStableFunc(g.nodes, func(a, b drainedNode) int { return b.left - a.left })
	}
	v.cordoned, v.cordonPager = pageOf(cordoned, here, "cordons")
	slices.SortFunc(v.plans, func(a, b *fleet.Repack) int {
		return cmp.Or(trueFirst(a.Live(), b.Live()), cmp.Compare(b.Revision, a.Revision))
	})
	return page{title: "Maintenance", body: maintenanceView(v)}, nil
}

func (g *drainGroup) add(snap *ledger.Snapshot, n *fleet.NodeState, now time.Time) {
	left := workLeft(snap, n)
	g.nodes, g.left = append(g.nodes, drainedNode{n.Name, len(left)}), g.left+len(left)
	if len(left) == 0 {
		g.empty++
	}
	for _, m := range left {
		if r := snap.Reservation(m.Owner); r == nil || r.End(now).IsZero() || r.End(now).After(g.Start) {
			g.outlasting++
		}
	}
}

func (g *drainGroup) done() bool { return g.Phase == fleet.DrainStarted && g.left == 0 }

func (g *drainGroup) progressWords() string {
	switch {
	case g.left == 0:
		return "No work is there"
	case g.Phase == fleet.DrainStarted:
		return counted(g.left, "member") + " yet to leave"
	}
	return counted(g.left, "member") + " there, " + number(g.outlasting) + " with no time limit that ends before the start"
}

func drainBadge(phase fleet.DrainPhase, left int) (tone, text string) {
	switch {
	case phase == fleet.DrainScheduled:
		return "", "Drain planned"
	case phase == fleet.DrainNear:
		return "warn", "Drain soon"
	case left > 0:
		return "warn", "Draining"
	}
	return "good", "Drained"
}

// closureBadge is empty for a node that is neither drained nor cordoned.
func closureBadge(snap *ledger.Snapshot, n *fleet.NodeState) (tone, text string) {
	switch phase := n.DrainPhase(); {
	case n.Cordoned && phase != fleet.DrainStarted:
		return "warn", "Cordoned"
	case phase != "":
		return drainBadge(phase, len(workLeft(snap, n)))
	}
	return "", ""
}

// drainWords says what a node's drain means for it.
func drainWords(snap *ledger.Snapshot, n *fleet.NodeState) string {
	drain := n.Operator.Drain
	words := "This node is drained from " + minuteStamp(drain.Start)
	if drain.Reason != "" {
		words += ": " + drain.Reason
	}
	switch left := len(workLeft(snap, n)); {
	case drain.Phase == fleet.DrainScheduled:
		return sentence(words) + " In the day before, it takes only work that ends in time."
	case drain.Phase == fleet.DrainNear:
		return sentence(words) + " Until then it takes only work that ends in time."
	case left > 0:
		return sentence(words) + " It takes nothing, and has " + counted(left, "member") + " yet to leave."
	}
	return sentence(words) + " It takes nothing, and its work has left."
}

var (
	planTones = map[fleet.RepackState]string{fleet.RepackMoving: "warn", fleet.RepackKeeping: "waits", fleet.RepackDone: "good", fleet.RepackFailed: "bad"}
	moveTones = map[fleet.MoveState]string{fleet.MoveAsked: "warn", fleet.MoveLeft: "waits", fleet.MoveMoved: "good"}
	moveTexts = map[fleet.MoveState]string{
		fleet.MovePending: "Not asked yet", fleet.MoveAsked: "Asked to move", fleet.MoveLeft: "Left; place kept",
		fleet.MoveMoved: "Moved", fleet.MoveEnded: "Ended instead", fleet.MoveDropped: "Not moved",
	}
)

// movesMade counts the members that are gone from their old places.
func movesMade(plan *fleet.Repack) (made int) {
	for _, step := range plan.Steps {
		if !step.Left.IsZero() {
			made++
		}
	}
	return made
}

// planWords leaves alone the first letter of a name.
func planWords(plan *fleet.Repack) string {
	if plan.Cause == fleet.RepackWaiterGone || plan.Cause == fleet.RepackTimedOut || plan.State == fleet.RepackDone && plan.Cause == "" && plan.ForUID != "" {
		return plan.Text() + "."
	}
	return sentence(plan.Text())
}

func planURL(plan *fleet.Repack) string { return maintenanceSection.path + "#" + plan.Name() }
