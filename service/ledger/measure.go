package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// MeasuredUse is the most that ordinary work has used on a node of late.
type MeasuredUse struct {
	// Window is how far back it goes.
	Window time.Duration
	// Loads is by NUMA id, and has nothing Covered.
	Loads map[int]fleet.Load
}

// Measure takes a node's measured use. It writes nothing, unless reclaimable work must leave or may stay after all.
func (l *Ledger) Measure(ctx context.Context, node string, use MeasuredUse) error {
	return l.Write(ctx, Caller{Name: SystemActor}, func(t *Txn) error {
		n := t.Node(node)
		if n == nil || n.Report == nil {
			return NoSuchNode(node)
		}
		next, err := t.measurementOf(n, use)
		if err != nil {
			return err
		}
		t.expectMeasurement(n.Node)
		if n.Measured == nil || differsNotably(n, next) {
			t.setMeasurement(node, next)
		}
		return nil
	})
}

func (t *Txn) measurementOf(n *fleet.NodeState, use MeasuredUse) (*fleet.Measurement, error) {
	m := &fleet.Measurement{Cells: make([]fleet.Load, len(n.Machine.Cells))}
	for id, load := range use.Loads {
		cell, known := n.Machine.Cell(id)
		if !known {
			return nil, fleet.Invalid("use.numa", "node %q has not reported a NUMA node %d", n.Name, id)
		}
		m.Cells[cell] = load
		m.Total.Used = m.Total.Used.Plus(load.Used)
		m.Total.ExclusiveMilliCPU += load.ExclusiveMilliCPU
	}
	covered := slices.DeleteFunc(slices.Clone(n.Members), func(member *fleet.Member) bool {
		r := t.Reservation(member.Owner)
		started := cmp.Or(t.nodeTimers[n.Name].startedAt[idOf(member)], r.Started, r.Created)
		return member.Held || member.Nominated() || t.clock()-t.clockOf(started) < use.Window
	})
	return m.Cover(n.Node, covered, +1), nil
}

// memberID names a member through all its versions.
type memberID struct {
	owner        fleet.Key
	group, index int
}

func idOf(m *fleet.Member) memberID { return memberID{m.Owner, m.Group, m.Index} }

// followMeasured notes which members begin to run on a measured node, since a resize or a repair adds
// young members to an old reservation. It returns the node with a measurement that no longer covers those that leave.
func (t *Txn) followMeasured(n *fleet.NodeState, moves []move, leaving []*fleet.Member) *fleet.NodeState {
	timers := t.nodeTimers[n.Name]
	if timers.startedAt == nil {
		timers.startedAt = map[memberID]time.Time{}
	}
	for _, m := range leaving {
		delete(timers.startedAt, idOf(m))
	}
	for _, m := range moves {
		if m.next != nil && (m.old == nil || m.old.Held) {
			timers.startedAt[idOf(m.next)] = t.Now
		}
	}
	if len(leaving) == 0 {
		return n
	}
	// Otherwise what they left idle would be credited to the next to arrive.
	return n.WithMeasurement(n.Measured.Cover(n.Node, leaving, -1))
}

// differsNotably reports whether a measurement covers other work than the node's last, or has moved by a hundredth of
// a NUMA node. Each new state of a node costs every mirror and cached score some work, which noise is not worth.
func differsNotably(n *fleet.NodeState, next *fleet.Measurement) bool {
	const parts = 100
	for cell, load := range next.Cells {
		last, has := n.Measured.Cells[cell], n.Machine.Cells[cell]
		moved := func(a, b, whole int64) bool { return max(a-b, b-a) > whole/parts }
		milliCPU := int64(has.CPUs.Len()) * fleet.Whole
		if moved(load.Used.Get(fleet.ResourceCPU), last.Used.Get(fleet.ResourceCPU), milliCPU) || moved(load.ExclusiveMilliCPU, last.ExclusiveMilliCPU, milliCPU) ||
			moved(load.Used.Get(fleet.ResourceMemory), last.Used.Get(fleet.ResourceMemory), has.Memory.Get(fleet.ResourceMemory)) ||
			!slices.Equal(load.Covered, last.Covered) {
			return true
		}
	}
	return !slices.Equal(next.Total.Covered, n.Measured.Total.Covered)
}

// expectMeasurement restarts the time for which a node's measurement is fresh.
func (t *Txn) expectMeasurement(n *fleet.Node) {
	lifetime := time.Minute
	if n.Report != nil && n.Report.Interval > 0 {
		lifetime = MissedHeartbeats * n.Report.Interval
	}
	t.timers.set(&t.nodeTimers[n.Name].measurement, t.clock()+lifetime)
}

// awaitsMeasurement reports whether the server has only just started, and the node's agent may yet send a measurement.
func (t *Txn) awaitsMeasurement(n *fleet.NodeState) bool {
	return n.Measured == nil && t.nodeTimers[n.Name].measurement.slot > 0
}

func (t *Txn) setMeasurement(node string, m *fleet.Measurement) {
	if m == nil {
		t.nodeTimers[node].startedAt = nil
	}
	t.putNodeState(t.Node(node).WithMeasurement(m))
	t.snapshot = nil
}

// keptMeasurement returns what a node's next version keeps of its measurement.
func keptMeasurement(old *fleet.NodeState, next *fleet.Node) *fleet.Measurement {
	if old == nil || old.Measured == nil || next.Report == nil || next.Report.BootID != old.Report.BootID || next.CellCount() != old.CellCount() {
		return nil
	}
	return old.Measured
}
