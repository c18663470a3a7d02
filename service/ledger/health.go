package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// MissedHeartbeats is how many report intervals of silence make a node stale.
const MissedHeartbeats = 3

// nodeTimers is what is timed about a node. None of it is stored, so a restart
// gives every heartbeat and toleration a full interval again.
type nodeTimers struct {
	// silence fires when the node goes stale, and toleration when the next of its members' tolerations runs out.
	silence, toleration timer
	// measurement fires when the measured use is no longer fresh.
	measurement timer
	// startedAt gives the time at which each member began to run, for those that did so while the node was measured.
	startedAt map[memberID]time.Time
	// taintedAt gives the time at which each NoExecute taint was first seen.
	taintedAt map[fleet.Taint]time.Duration
}

// Heartbeat keeps a node from going stale. It writes only to end staleness.
func (l *Ledger) Heartbeat(ctx context.Context, by Caller, name, bootID string) (reportNeeded bool, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		n := t.Node(name)
		// After a reboot the hardware may differ, so only a report will do.
		reportNeeded = n == nil || n.Report == nil || n.Report.BootID != bootID
		if !reportNeeded {
			t.expectHeartbeat(n.Node)
			t.setStale(name, false, journal.CauseRecovered)
		}
		return nil
	})
	return reportNeeded, err
}

func (t *Txn) setStale(name string, stale bool, cause journal.Cause) {
	if layers := t.Layers(name); layers.Status.Stale != stale {
		layers.Status.Stale = stale
		_, _ = t.EditNode(layers, cause) // Only a new report can be refused.
	}
}

// expectHeartbeat restarts the wait for a node's next heartbeat.
func (t *Txn) expectHeartbeat(n *fleet.Node) {
	at := never
	if r := n.Report; r != nil && r.Interval > 0 {
		// Rounding lets the nodes of a lost rack go stale in a few turns, so
		// that the watchers of a gang on them get a few events and not one for each.
		step := r.Interval/4 + 1
		at = (t.clock() + MissedHeartbeats*r.Interval + step).Truncate(step)
	}
	t.timers.set(&t.nodeTimers[n.Name].silence, at)
}

// setTaintTimers notes when a node's NoExecute taints were first seen, and gives a new node its timers.
func (t *Txn) setTaintTimers(n *fleet.Node) {
	name := n.Name
	timers := t.nodeTimers[name]
	if timers == nil {
		timers = &nodeTimers{}
		timers.toleration.fire = func(t *Txn) { t.MarkNodeDirty(name) }
		timers.silence.fire = func(t *Txn) { t.setStale(name, true, journal.CauseStale) }
		timers.measurement.fire = func(t *Txn) { t.setMeasurement(name, nil) }
		t.nodeTimers[name] = timers
	}
	maps.DeleteFunc(timers.taintedAt, func(taint fleet.Taint, _ time.Duration) bool { return !slices.Contains(n.Taints, taint) })
	for _, taint := range n.Taints {
		if _, seen := timers.taintedAt[taint]; isNoExecute(taint) && !seen {
			if timers.taintedAt == nil {
				timers.taintedAt = map[fleet.Taint]time.Duration{}
			}
			timers.taintedAt[taint] = t.clock()
		}
	}
}

func (t *Txn) stopNodeTimers(name string) {
	t.timers.set(&t.nodeTimers[name].silence, never)
	t.timers.set(&t.nodeTimers[name].toleration, never)
	t.timers.set(&t.nodeTimers[name].measurement, never)
	delete(t.nodeTimers, name)
}

func isNoExecute(taint fleet.Taint) bool { return taint.Effect == fleet.NoExecute }

// MarkNodeDirty has updateDegraded look at a node's members again.
func (t *Txn) MarkNodeDirty(node string) { t.dirtyNodes = append(t.dirtyNodes, node) }

// updateDegraded works out which members of the dirty nodes are degraded, and
// saves one change for each reservation where that differs, or where the charge for a shared claim passes to it.
func (t *Txn) updateDegraded() {
	if len(t.dirtyNodes) == 0 {
		return
	}
	slices.Sort(t.dirtyNodes)
	marked := map[fleet.Key][]*fleet.Member{}
	for _, node := range slices.Compact(t.dirtyNodes) {
		n, nextDue := t.Node(node), never
		for _, m := range t.MembersOn(node) {
			reasons, due := t.diagnose(n, m)
			nextDue = min(nextDue, due)
			recharged := fit.Recharged(n, m)
			if recharged != nil || !slices.EqualFunc(reasons, m.Degraded, fleet.Reason.Equal) {
				next := new(*m)
				if recharged != nil {
					next.Claims = recharged
				}
				next.Degraded = reasons
				marked[m.Owner] = append(marked[m.Owner], next)
			}
		}
		if n != nil {
			t.timers.set(&t.nodeTimers[node].toleration, nextDue)
		}
	}
	t.dirtyNodes = nil
	for _, key := range slices.SortedFunc(maps.Keys(marked), fleet.Key.Compare) {
		old := t.Reservation(key)
		next := old.WithMembers(marked[key]...)
		cause := journal.CauseRecovered
		if next.Degraded() {
			cause = journal.CauseDegraded
		}
		t.Save(old, next, cause)
	}
}

// diagnose says why a member is degraded, and when a toleration of its next runs out.
func (t *Txn) diagnose(n *fleet.NodeState, m *fleet.Member) (reasons []fleet.Reason, due time.Duration) {
	if n == nil {
		return []fleet.Reason{{Code: fleet.ReasonNodeMissing}}, never
	}
	if n.Status.Stale {
		reasons = append(reasons, fleet.NewReason(fleet.ReasonNodeStale))
	}
	reasons = append(reasons, fit.Losses(n, m)...)
	due = never
	for _, taint := range n.Taints {
		if !isNoExecute(taint) {
			continue
		}
		reason := fleet.NewReason(fleet.ReasonUntoleratedTaint, taint.String())
		// A mark outlasts a restart, although the clock does not.
		if end := t.toleratedUntil(m, taint); end <= t.clock() || end != never && slices.ContainsFunc(m.Degraded, reason.Equal) {
			reasons = append(reasons, reason)
		} else {
			due = min(due, end)
		}
	}
	return reasons, due
}

// toleratedUntil follows Kubernetes: the first toleration that matches a taint decides.
func (t *Txn) toleratedUntil(m *fleet.Member, taint fleet.Taint) time.Duration {
	tolerations := m.Spec().NodeRules.Tolerations
	at := slices.IndexFunc(tolerations, func(o fleet.Toleration) bool { return o.Tolerates(taint) })
	switch {
	case at < 0:
		return 0
	case tolerations[at].For == nil:
		return never
	}
	r := t.Reservation(m.Owner)
	since := max(t.nodeTimers[m.Node].taintedAt[taint], t.clockOf(cmp.Or(r.Started, r.Created)))
	return since + min(*tolerations[at].For, never-max(0, since))
}
