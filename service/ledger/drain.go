package ledger

import (
	"cmp"
	"context"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// maxDrainDelay is how far ahead a drain may be planned.
const maxDrainDelay = 366 * 24 * time.Hour

// DrainNodes drains some nodes in one commit, from a time on, and returns the first. A start that
// is zero or past is now, and an empty reason keeps that of an earlier drain. Uncordoning ends a drain.
func (l *Ledger) DrainNodes(ctx context.Context, by Caller, names []string, reason string, start time.Time) (first Node, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		if start.Sub(t.Now) > maxDrainDelay {
			return fleet.Invalid("startTime", "is more than a year from now")
		}
		for _, name := range names {
			if t.Node(name) == nil {
				return NoSuchNode(name)
			}
		}
		for _, name := range names {
			earlier := cmp.Or(t.Node(name).Operator.Drain, &fleet.Drain{})
			drain := fleet.Drain{Reason: cmp.Or(reason, earlier.Reason), Start: start}
			switch {
			case start.After(t.Now):
			case earlier.Phase == fleet.DrainStarted:
				drain.Start = earlier.Start
			default:
				drain.Start = t.Now
			}
			t.setDrain(name, drain)
		}
		t.Finish()
		first = Node{NodeState: t.Node(names[0]), Revision: t.NodeRecord(names[0]).Revision}
		return nil
	})
	return first, err
}

func (t *Txn) setDrain(name string, drain fleet.Drain) {
	layers := t.Layers(name)
	layers.Operator.Drain = drain.At(t.Now)
	_, _ = t.EditNode(layers, journal.CauseDrained) // Only a new report can be refused.
}

// followDrain times the next phase of a node's drain, and has the evictions on it looked
// at again. The node may be gone. Like a time limit, a drain comes nearer while the server is down.
func (t *Txn) followDrain(name string) {
	n, running := t.Node(name), t.drainTimers[name]
	drained := n != nil && n.Operator.Drain != nil
	if !drained && running == nil {
		return
	}
	for _, m := range t.MembersOn(name) {
		t.evictionsToReview = append(t.evictionsToReview, m.Owner)
	}
	if !drained {
		t.timers.set(running, never)
		delete(t.drainTimers, name)
		return
	}
	if running == nil {
		t.drainTimers[name] = &timer{fire: func(t *Txn) {
			t.setDrain(name, *t.Node(name).Operator.Drain)
			t.followDrain(name) // The wall clock may be behind the timers', and the phase as it was.
		}}
	}
	at := never
	switch d := n.Operator.Drain; d.Phase {
	case fleet.DrainScheduled:
		at = t.clock() + d.Start.Add(-fleet.DrainNotice).Sub(t.Now)
	case fleet.DrainNear:
		at = t.clock() + d.Start.Sub(t.Now)
	case fleet.DrainStarted:
	}
	t.timers.set(t.drainTimers[name], at)
}

// drainOf returns the drain of a member's node if that is in a phase, or nil.
func (t *Txn) drainOf(m *fleet.Member, phase fleet.DrainPhase) *fleet.Drain {
	if t.drainTimers[m.Node] == nil || t.Node(m.Node).DrainPhase() != phase {
		return nil
	}
	return t.Node(m.Node).Operator.Drain
}

// drainEviction names a reservation's members on nodes whose drain has started. It is nil without any.
func (t *Txn) drainEviction(r *fleet.Reservation) *fleet.Eviction {
	if len(t.drainTimers) == 0 || r.StaysThroughDrain() {
		return nil
	}
	var ranks []fleet.Rank
	for _, m := range r.Members {
		if t.drainOf(m, fleet.DrainStarted) != nil && !m.Spare() {
			ranks = append(ranks, fleet.RankOf(m))
		}
	}
	if len(ranks) == 0 {
		return nil
	}
	return &fleet.Eviction{Reason: fleet.EvictionDrained, Members: ranks}
}

// confirmBeforeDrains keeps a new hold from being renewed until its work would outlast a drain.
func (t *Txn) confirmBeforeDrains(r *fleet.Reservation) {
	if r.State != fleet.Held || r.TimeLimit == 0 {
		return
	}
	for _, m := range r.Members {
		if d := t.drainOf(m, fleet.DrainNear); d != nil {
			if by := d.Start.Add(-r.TimeLimit); by.After(t.Now) && (r.ConfirmBy.IsZero() || by.Before(r.ConfirmBy)) {
				r.ConfirmBy = by
			}
		}
	}
}
