package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// nodeRecord is one version of a node.
type nodeRecord struct {
	*fleet.Node
	name     string
	revision int64
	// hardware is nil on a node without a report.
	hardware *hardware
}

// hardware is a machine that any number of nodes share.
type hardware struct {
	id      fleet.Digest
	machine *fleet.Machine
	// users counts the current nodes, in the state that holds it.
	users int
}

func (h *hardware) encode() proto.Message { return convert.MachineProto(&h.machine.Hardware) }

// ReportNode replaces the agent's layer of a node, and counts as a heartbeat.
// It returns the revision of the node's record.
func (l *Ledger) ReportNode(ctx context.Context, by Caller, name string, report *fleet.Report) (revision int64, changed bool, err error) {
	reported := &hardware{machine: report.Machine}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(reported.encode())
	if err != nil {
		return 0, false, fleet.Under("machine", err)
	}
	reported.id = fleet.DigestOf(string(encoded))
	err = l.write(ctx, by, func(t *txn) (err error) {
		h := cmp.Or(t.hardware[reported.id], reported)
		layers := t.layers(name)
		previous := layers.Report
		layers.Report = new(*report)
		layers.Report.Machine, layers.Status.Stale = h.machine, false
		if previous != nil && previous.BootID != report.BootID {
			layers.Status.Foreign = nil
		}
		if changed, err = t.putNode(layers, h, CauseReported); err != nil {
			return err
		}
		n := t.node(name)
		revision = n.revision
		t.heard(n.Node)
		return nil
	})
	return revision, changed, err
}

// layers returns a node's layers, which are empty for a new node.
func (s *state) layers(name string) fleet.Layers {
	if n := s.node(name); n != nil {
		return n.Layers
	}
	return fleet.Layers{Name: name}
}

// editNode records new layers for a node, which keeps its hardware.
func (t *txn) editNode(layers fleet.Layers, cause Cause) (changed bool, err error) {
	var h *hardware
	if n := t.node(layers.Name); n != nil {
		h = n.hardware
	}
	return t.putNode(layers, h, cause)
}

// putNode records a new version of a node, unless it says nothing new.
func (t *txn) putNode(layers fleet.Layers, h *hardware, cause Cause) (changed bool, err error) {
	name := layers.Name
	old := t.node(name)
	if old != nil && proto.Equal(encodeLayers(&old.Layers, old.hardware), encodeLayers(&layers, h)) {
		return false, nil
	}
	merged, err := fit.NewNode(layers)
	if err != nil {
		return false, err
	}
	members := t.membersOn(name)
	t.fleet.Put(carryOver(t.beginMove(name), merged, members))
	delete(t.orphans, name)

	next := &nodeRecord{Node: merged, name: name, revision: t.revision + 1, hardware: h}
	c := t.log(&change{cause: cause, record: next})
	t.nodes.ReplaceOrInsert(next)
	t.useHardware(h, +1)
	if old != nil {
		c.before = old
		t.useHardware(old.hardware, -1)
	}
	t.trackNode(merged)
	t.suspect(name)
	return true, nil
}

// carryOver puts a node's members on its new version. The memory groups stay
// while they describe the same NUMA nodes, and otherwise start from the members.
func carryOver(old *fleet.NodeState, next *fleet.Node, members []*fleet.Member) *fleet.NodeState {
	switch {
	case !pinsMemory(next):
		return fleet.NewNodeState(next, members, nil)
	case old != nil && pinsMemory(old.Node) && slices.EqualFunc(old.Machine.NUMANodes, next.Machine.NUMANodes,
		func(a, b fleet.NUMANode) bool { return a.ID == b.ID }):
		return fleet.NewNodeState(next, members, old.MemoryGroups)
	}
	n := fleet.NewNodeState(next, nil, nil)
	for _, m := range slices.SortedFunc(slices.Values(members), compareMembers) {
		n = fit.Add(n, m)
	}
	return n
}

func pinsMemory(n *fleet.Node) bool { return n.Kubelet != nil && n.Kubelet.StaticMemory }

func compareMembers(a, b *fleet.Member) int {
	return cmp.Or(a.Owner.Compare(b.Owner), compareRanks(a, b))
}

func (s *state) useHardware(h *hardware, users int) {
	if h == nil {
		return
	}
	if h.users += users; h.users > 0 {
		s.hardware[h.id] = h
	} else {
		delete(s.hardware, h.id)
	}
}

func noSuchNode(name string) error { return refuse(ReasonNotFound, "node %q is not known", name) }

// UpdateNode changes the operator's layer of a node.
func (l *Ledger) UpdateNode(ctx context.Context, by Caller, name string, update NodeUpdate) (node Node, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		n := t.node(name)
		if n == nil {
			return noSuchNode(name)
		}
		if update.IfRevision != nil && *update.IfRevision != n.revision {
			return refuse(ReasonGuardMismatch, "node %q is at revision %d, not %d", name, n.revision, *update.IfRevision)
		}
		layers, err := update.apply(n.Node)
		if err != nil {
			return err
		}
		if _, err := t.editNode(layers, CauseUpdated); err != nil {
			return err
		}
		t.settle()
		node = Node{NodeState: t.fleet.Node(name), Revision: t.node(name).revision}
		return nil
	})
	return node, err
}

// apply hides only what a lower layer says at present. Otherwise lifting a
// cordon or removing a taint would mask, for ever, one that the cluster sets later.
func (u *NodeUpdate) apply(n *fleet.Node) (fleet.Layers, error) {
	layers := n.Layers
	below := fleet.Layers{Report: n.Report, Cluster: n.Cluster}.Merge()
	o := &layers.Operator
	u.applyLabels(o, below)
	u.applyTaints(o, below)
	if u.Cordoned != nil {
		if o.Cordoned = u.Cordoned; !*u.Cordoned && !below.Cordoned {
			o.Cordoned = nil
		}
	}
	for _, ref := range u.SetUnhealthy {
		if n.Machine == nil {
			return layers, fleet.Invalid("setUnhealthy", "node %q has reported no devices", n.Name)
		}
		if _, ok := n.Machine.DeviceIndex(ref); !ok {
			return layers, fleet.Invalid("setUnhealthy", "node %q has no device %s", n.Name, ref)
		}
	}
	o.Unhealthy = append(without(o.Unhealthy, u.RemoveUnhealthy...), u.SetUnhealthy...)
	slices.SortFunc(o.Unhealthy, fleet.DeviceRef.Compare)
	o.Unhealthy = slices.Compact(o.Unhealthy)
	return layers, cmp.Or(
		fleet.CheckLimit("labels", len(o.Labels)+len(o.HiddenLabels), fleet.MaxLabels),
		fleet.CheckLimit("taints", len(o.Taints)+len(o.HiddenTaints), fleet.MaxTaints),
		fleet.CheckLimit("unhealthyDevices", len(o.Unhealthy), fleet.MaxDevices))
}

func (u *NodeUpdate) applyLabels(o *fleet.Overrides, below *fleet.Node) {
	o.Labels = merged(o.Labels, nil)
	for _, key := range u.RemoveLabels {
		delete(o.Labels, key)
		if _, said := below.Labels[key]; said && !slices.Contains(o.HiddenLabels, key) {
			o.HiddenLabels = append(slices.Clip(o.HiddenLabels), key)
		}
	}
	o.Labels = merged(o.Labels, u.SetLabels)
	o.HiddenLabels = without(o.HiddenLabels, slices.Collect(maps.Keys(u.SetLabels))...)
}

func (u *NodeUpdate) applyTaints(o *fleet.Overrides, below *fleet.Node) {
	o.Taints, o.HiddenTaints = slices.Clone(o.Taints), slices.Clone(o.HiddenTaints)
	like := func(pattern fleet.Taint) func(fleet.Taint) bool {
		return func(t fleet.Taint) bool {
			return t.Key == pattern.Key && (pattern.Effect == "" || t.Effect == pattern.Effect)
		}
	}
	for _, pattern := range u.RemoveTaints {
		o.Taints = slices.DeleteFunc(o.Taints, like(pattern))
		for _, t := range below.Taints {
			if like(pattern)(t) && !slices.ContainsFunc(o.HiddenTaints, like(t)) {
				o.HiddenTaints = append(o.HiddenTaints, fleet.Taint{Key: t.Key, Effect: t.Effect})
			}
		}
	}
	for _, taint := range u.SetTaints {
		o.HiddenTaints = slices.DeleteFunc(o.HiddenTaints, like(taint))
		if at := slices.IndexFunc(o.Taints, like(taint)); at >= 0 {
			o.Taints[at] = taint
		} else {
			o.Taints = append(o.Taints, taint)
		}
	}
}

// without returns a copy of list that lacks the unwanted items.
func without[T comparable](list []T, unwanted ...T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(unwanted, item) })
}

// merged returns a new map with the entries of both, or nil if there are none.
func merged(base, over map[string]string) map[string]string {
	if len(base)+len(over) == 0 {
		return nil
	}
	both := make(map[string]string, len(base)+len(over))
	maps.Copy(both, base)
	maps.Copy(both, over)
	return both
}

// DeleteNode removes a node. With force it may have members: they stay
// recorded, as degraded, and have their places again if the node comes back.
func (l *Ledger) DeleteNode(ctx context.Context, by Caller, name string, force bool) (revision int64, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		n := t.node(name)
		if n == nil {
			return noSuchNode(name)
		}
		if members := t.membersOn(name); len(members) > 0 && !force {
			return refuse(ReasonNodeInUse, "node %q is in use by %s; release what it holds, or delete it by force",
				name, slices.MinFunc(members, compareMembers).Owner)
		}
		t.deleteNode(n, CauseDeleted)
		revision = t.revision
		return nil
	})
	return revision, err
}

func (t *txn) deleteNode(n *nodeRecord, cause Cause) {
	t.setOrphans(n.name, t.beginMove(n.name).Members)
	t.fleet.Delete(n.name)
	t.log(&change{cause: cause, record: n, deleted: true})
	t.nodes.Delete(n)
	t.useHardware(n.hardware, -1)
	t.untrackNode(n.name)
	t.suspect(n.name)
}
