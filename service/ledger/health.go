package ledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// vitals is what is timed about a node. None of it is stored, so a restart
// gives every heartbeat and toleration a full interval again.
type vitals struct {
	silence, eviction alarm
	// tainted gives the time at which each NoExecute taint was first seen.
	tainted map[fleet.Taint]time.Duration
	seen    sighting
}

// Heartbeat keeps a node from going stale. It writes only to end staleness.
func (l *Ledger) Heartbeat(ctx context.Context, by Caller, name, bootID string) (reportNeeded bool, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		n := t.node(name)
		// After a reboot the hardware may differ, so only a report will do.
		if reportNeeded = n == nil || n.Report == nil || n.Report.BootID != bootID; reportNeeded {
			return nil
		}
		t.heard(n.Node)
		return t.setStale(n, false, CauseRecovered)
	})
	return reportNeeded, err
}

func (t *txn) setStale(n *nodeRecord, stale bool, cause Cause) error {
	if n.Status.Stale == stale {
		return nil
	}
	layers := n.Layers
	layers.Status.Stale = stale
	_, err := t.putNode(layers, n.hardware, cause)
	return err
}

// heard restarts the wait for a node's next heartbeat.
func (t *txn) heard(n *fleet.Node) {
	at := never
	if r := n.Report; r != nil && r.Interval > 0 {
		// Rounding lets the nodes of a lost rack go stale in a few turns, so
		// that a gang on them is rewritten a few times and not once for each.
		step := r.Interval/4 + 1
		at = (t.clock() + MissedHeartbeats*r.Interval + step).Truncate(step)
	}
	t.alarms.set(&t.vitals[n.Name].silence, at)
}

// trackNode starts, or brings up to date, a node's vitals.
func (t *txn) trackNode(n *fleet.Node) {
	name := n.Name
	v := t.vitals[name]
	if v == nil {
		v = &vitals{}
		v.eviction.ring = func(t *txn) { t.suspect(name) }
		// The layers have been merged before, and staleness cannot make them invalid.
		v.silence.ring = func(t *txn) { _ = t.setStale(t.node(name), true, CauseStale) }
		t.vitals[name] = v
	}
	maps.DeleteFunc(v.tainted, func(taint fleet.Taint, _ time.Duration) bool { return !slices.Contains(n.Taints, taint) })
	for _, taint := range n.Taints {
		if _, seen := v.tainted[taint]; evicts(taint) && !seen {
			if v.tainted == nil {
				v.tainted = map[fleet.Taint]time.Duration{}
			}
			v.tainted[taint] = t.clock()
		}
	}
}

func (t *txn) untrackNode(name string) {
	t.alarms.set(&t.vitals[name].silence, never)
	t.alarms.set(&t.vitals[name].eviction, never)
	delete(t.vitals, name)
}

func evicts(taint fleet.Taint) bool { return taint.Effect == fleet.NoExecute }

// suspect has settle work out again which of a node's members are degraded.
func (t *txn) suspect(node string) { t.suspects = append(t.suspects, node) }

// settle brings the marks on the suspects' members up to date, with one change
// for each reservation. Every turn ends with it.
func (t *txn) settle() {
	if len(t.suspects) == 0 {
		return
	}
	slices.Sort(t.suspects)
	marks := map[*fleet.Member][]fleet.Reason{}
	var owners []fleet.Key
	for _, node := range slices.Compact(t.suspects) {
		n, nextEviction := t.fleet.Node(node), never
		for _, m := range t.membersOn(node) {
			reasons, due := t.diagnose(n, m)
			if nextEviction = min(nextEviction, due); !slices.EqualFunc(reasons, m.Degraded, fleet.Reason.Equal) {
				marks[m], owners = reasons, append(owners, m.Owner)
			}
		}
		if n != nil {
			t.alarms.set(&t.vitals[node].eviction, nextEviction)
		}
	}
	t.suspects = nil
	slices.SortFunc(owners, fleet.Key.Compare)
	for _, key := range slices.Compact(owners) {
		t.mark(t.live(key), marks)
	}
}

func (t *txn) mark(r *fleet.Reservation, marks map[*fleet.Member][]fleet.Reason) {
	next := *r
	next.Members = slices.Clone(r.Members)
	for i, m := range r.Members {
		if reasons, changed := marks[m]; changed {
			next.Members[i] = new(*m)
			next.Members[i].Degraded = reasons
			t.replaceMember(m, next.Members[i])
		}
	}
	if next.Degraded() {
		t.save(r, &next, CauseDegraded)
	} else {
		t.save(r, &next, CauseRecovered)
	}
}

// diagnose says why a member is degraded, and when a toleration of its next runs out.
func (t *txn) diagnose(n *fleet.NodeState, m *fleet.Member) (reasons []fleet.Reason, due time.Duration) {
	if n == nil {
		return []fleet.Reason{{Code: fleet.ReasonNodeMissing}}, never
	}
	if n.Status.Stale {
		reasons = append(reasons, fleet.NewReason(fleet.ReasonNodeStale))
	}
	reasons = append(reasons, fit.Losses(n, m)...)
	due = never
	for _, taint := range n.Taints {
		if !evicts(taint) {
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
func (t *txn) toleratedUntil(m *fleet.Member, taint fleet.Taint) time.Duration {
	tolerations := m.Spec().NodeRules.Tolerations
	at := slices.IndexFunc(tolerations, func(o fleet.Toleration) bool { return o.Tolerates(taint) })
	switch {
	case at < 0:
		return 0
	case tolerations[at].For == nil:
		return never
	}
	since := max(t.vitals[m.Node].tainted[taint], t.live(m.Owner).Created.Sub(t.start))
	return since + min(*tolerations[at].For, never-since)
}
