package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// NodeUpdate changes the operator's layer of a node. Removals apply first.
type NodeUpdate struct {
	SetLabels                     map[string]string
	RemoveLabels                  []string
	SetTaints, RemoveTaints       []fleet.Taint
	Cordoned                      *bool
	SetUnhealthy, RemoveUnhealthy []fleet.DeviceRef
	CordonReason                  string
	IfRevision                    *int64
}

// UpdateNode changes the operator's layer of a node.
func (l *Ledger) UpdateNode(ctx context.Context, by Caller, name string, update NodeUpdate) (node Node, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		n := t.NodeRecord(name)
		if n == nil {
			return NoSuchNode(name)
		}
		if update.IfRevision != nil && *update.IfRevision != n.Revision {
			return Errorf(ReasonGuardMismatch, "node %q is at revision %d, not %d", name, n.Revision, *update.IfRevision)
		}
		layers, err := update.apply(n.Node)
		if err != nil {
			return err
		}
		if _, err := t.EditNode(layers, journal.CauseUpdated); err != nil {
			return err
		}
		t.updateDegraded()
		node = Node{NodeState: t.Node(name), Revision: t.NodeRecord(name).Revision}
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
		o.Cordoned = u.Cordoned
		if !*u.Cordoned && !below.Cordoned {
			o.Cordoned = nil
		}
		o.CordonReason = cmp.Or(u.CordonReason, o.CordonReason)
		if !*u.Cordoned {
			o.CordonReason, o.Drain = "", nil
		}
	}
	for _, ref := range u.SetUnhealthy {
		if _, published := cmp.Or(layers.Inventory(), &fleet.Inventory{}).Index[ref]; published {
			continue
		}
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
