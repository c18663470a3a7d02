package ledger

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// Node is a node with its members.
type Node struct {
	*fleet.NodeState
	// Revision is when the node's own record last changed.
	Revision int64
	// MembersCompacted is set on a past version whose members are no longer known.
	MembersCompacted bool
}

// ReportNode replaces the agent's layer of a node, and counts as a heartbeat.
// It returns the revision of the node's record.
func (l *Ledger) ReportNode(ctx context.Context, by Caller, name string, report *fleet.Report) (revision int64, changed bool, err error) {
	hardware, err := journal.HardwareID(report.Machine)
	if err != nil {
		return 0, false, fleet.Under("machine", err)
	}
	err = l.Write(ctx, by, func(t *Txn) (err error) {
		layers := t.Layers(name)
		previous := layers.Report
		layers.Report, layers.Status.Stale = new(*report), false
		if shared, known := t.machines.Get(hardware); known {
			layers.Report.Machine = shared
		} else {
			t.machines.Add(hardware, report.Machine)
		}
		if previous != nil && previous.BootID != report.BootID {
			layers.Status.Foreign = nil
		}
		changed, err = t.putNode(layers, hardware, journal.CauseReported)
		if err != nil {
			return err
		}
		n := t.NodeRecord(name)
		revision = n.Revision
		t.expectHeartbeat(n.Node)
		return nil
	})
	return revision, changed, err
}

// Layers returns a node's layers. A node that is not in the fleet has none, but
// for the operator's layer of one that has left its cluster.
func (s *State) Layers(name string) fleet.Layers {
	if n := s.Node(name); n != nil {
		return n.Layers
	}
	layers := fleet.Layers{Name: name}
	if departed := s.departed[name]; departed != nil {
		layers.Operator = departed.Operator
	}
	return layers
}

// EditNode records new layers for a node, unless they say nothing new. It
// creates the node if need be. The report must be the one that Layers gave.
func (t *Txn) EditNode(layers fleet.Layers, cause journal.Cause) (changed bool, err error) {
	var hardware fleet.Digest
	if n := t.NodeRecord(layers.Name); n != nil {
		hardware = n.Hardware
	}
	return t.putNode(layers, hardware, cause)
}

func (t *Txn) putNode(layers fleet.Layers, hardware fleet.Digest, cause journal.Cause) (changed bool, err error) {
	name := layers.Name
	old := t.NodeRecord(name)
	if old != nil && journal.Equal(old, &journal.Node{Node: &fleet.Node{Layers: layers}, Revision: old.Revision, Hardware: hardware}) {
		return false, nil
	}
	merged, err := mergeLayers(old, layers)
	if err != nil {
		return false, err
	}
	next := &journal.Node{Node: merged, Revision: t.revision + 1, Hardware: hardware}
	c := t.log(&journal.Change{Cause: cause, Record: next})
	if old != nil {
		c.Before = old
	}
	t.forgetDeparted(name, c)
	t.nodes.ReplaceOrInsert(next)
	state := carryOver(t.Node(name), merged, t.MembersOn(name))
	state.Measured = keptMeasurement(t.Node(name), merged)
	t.putNodeState(state)
	delete(t.nodeless, name)
	t.setTaintTimers(merged)
	t.followDrain(name)
	t.MarkNodeDirty(name)
	return true, nil
}

// mergeLayers checks a new report. One that was accepted before is not checked
// again, so that its node can still be cordoned or go stale under a stricter release.
func mergeLayers(old *journal.Node, layers fleet.Layers) (*fleet.Node, error) {
	if old != nil && old.Report == layers.Report {
		return fit.RestoreNode(layers), nil
	}
	return fit.NewNode(layers)
}

// carryOver puts a node's members on its new version. The memory groups stay
// while they describe the same NUMA nodes, and otherwise start from the members.
func carryOver(old *fleet.NodeState, next *fleet.Node, members []*fleet.Member) *fleet.NodeState {
	pinsMemory := func(n *fleet.Node) bool { return n.Kubelet != nil && n.Kubelet.StaticMemory }
	sameID := func(a, b fleet.NUMANode) bool { return a.ID == b.ID }
	switch {
	case !pinsMemory(next):
		return fleet.NewNodeState(next, members, nil)
	case old != nil && pinsMemory(old.Node) && slices.EqualFunc(old.Machine.NUMANodes, next.Machine.NUMANodes, sameID):
		return fleet.NewNodeState(next, members, old.MemoryGroups)
	}
	return fit.Add(fleet.NewNodeState(next, nil, nil), slices.SortedFunc(slices.Values(members), fleet.CompareMembers)...)
}

// DeleteNode removes a node, with the operator's layer. With force it may have members:
// they stay recorded, as degraded, and have their places again if the node comes back.
func (l *Ledger) DeleteNode(ctx context.Context, by Caller, name string, force bool) (revision int64, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		switch n := t.Node(name); {
		case n == nil && t.departed[name] != nil:
			t.forgetDeparted(name, t.log(&journal.Change{Cause: journal.CauseDeleted}))
		case n == nil:
			return NoSuchNode(name)
		case len(n.Members) > 0 && !force:
			return Errorf(ReasonNodeInUse, "node %q is in use by %s; release what it holds, or delete it by force",
				name, slices.MinFunc(n.Members, fleet.CompareMembers).Owner)
		default:
			t.deleteNode(name, journal.CauseDeleted)
		}
		revision = t.revision
		return nil
	})
	return revision, err
}

// DepartNode removes a node that has left its cluster. The operator's layer is
// kept for its return, so that a cordon outlasts a node's being registered again.
func (t *Txn) DepartNode(name string) {
	departed := &journal.DepartedNode{Name: name, Operator: t.Node(name).Operator}
	c := t.deleteNode(name, journal.CauseVanished)
	if !journal.Equal(departed, &journal.DepartedNode{Name: name}) {
		c.Writes = append(c.Writes, journal.Write{Record: departed})
		t.departed[name] = departed
	}
}

func (t *Txn) forgetDeparted(name string, with *journal.Change) {
	if departed := t.departed[name]; departed != nil {
		with.Writes = append(with.Writes, journal.Write{Record: departed, Deleted: true})
		delete(t.departed, name)
	}
}

func (t *Txn) deleteNode(name string, cause journal.Cause) *journal.Change {
	n := t.NodeRecord(name)
	c := t.log(&journal.Change{Cause: cause, Record: n, Deleted: true})
	t.setNodeless(name, t.Node(name).Members)
	t.noteMemoryGroups(name, nil)
	t.markOverdrawn(t.Node(name))
	t.fleet.Delete(name)
	t.nodes.Delete(n)
	t.stopNodeTimers(name)
	t.followDrain(name)
	t.noteNodeChanged(name)
	t.MarkNodeDirty(name)
	return c
}

// SetClusterLayer replaces the cluster's layer of a node, creating the node if need be.
func (t *Txn) SetClusterLayer(name string, layer *fleet.ClusterNode, cause journal.Cause) (changed bool, err error) {
	layers := t.Layers(name)
	layers.Cluster = layer
	return t.EditNode(layers, cause)
}
