package journal

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
)

// Node is one version of a node.
type Node struct {
	*fleet.Node
	Revision int64
	// Hardware is the id under which the report's machine is stored. It is zero without a report.
	Hardware fleet.Digest
}

// HardwareID returns the id of a machine. Nodes with identical hardware store it once.
func HardwareID(m *fleet.Machine) (fleet.Digest, error) {
	var encoder marshaller
	return fleet.DigestOf(string(encoder.bytes(convert.MachineProto(&m.Hardware)))), encoder.err
}

func hardwareKey(id fleet.Digest) []byte {
	return []byte(recordKey(stored.Kind_KIND_HARDWARE, string(id[:])))
}

func (n *Node) key() string { return recordKey(stored.Kind_KIND_NODE, n.Name) }

func (n *Node) encode() proto.Message {
	out := &stored.Node{
		Name: n.Name, Revision: n.Revision, Cluster: encodeCluster(n.Cluster), Dra: encodeDRA(n.DRA), Operator: encodeOverrides(&n.Operator),
		Stale: n.Status.Stale, ObservedBootId: n.Status.ObservedBootID,
		Foreign: convert.Map(n.Status.Foreign, func(u fleet.ForeignUse) *stored.ForeignUse {
			return &stored.ForeignUse{Device: encodeDevice(u.DeviceRef), User: u.User, Command: u.Command, Pid: int64(u.PID)}
		}),
	}
	if n.Report != nil {
		report := *n.Report
		report.Machine = nil
		out.Report = &stored.Report{Request: convert.ReportProto("", &report), Hardware: n.Hardware[:]}
	}
	return out
}

func decodeNode(ctx context.Context, d *decoder, value []byte) (Record, error) {
	var in stored.Node
	if err := unmarshal(value, &in); err != nil {
		return nil, err
	}
	n := &Node{Revision: in.GetRevision(), Hardware: digestFrom(in.GetReport().GetHardware())}
	published, err := decodeDRA(in.GetDra())
	if err != nil {
		return nil, err
	}
	layers := fleet.Layers{
		Name: in.GetName(), DRA: published, Cluster: decodeCluster(in.GetCluster()), Operator: decodeOverrides(in.GetOperator()),
		Status: fleet.Status{
			Stale: in.GetStale(), ObservedBootID: in.GetObservedBootId(),
			Foreign: convert.Map(in.GetForeign(), func(u *stored.ForeignUse) fleet.ForeignUse {
				return fleet.ForeignUse{DeviceRef: decodeDevice(u.GetDevice()), User: u.GetUser(), Command: u.GetCommand(), PID: int(u.GetPid())}
			}),
		},
	}
	if report := in.GetReport(); report != nil {
		machine, err := d.machine(ctx, n.Hardware)
		if err != nil {
			return nil, err
		}
		layers.Report = convert.ReportOn(machine, report.GetRequest())
	}
	n.Node = fit.RestoreNode(layers)
	return n, nil
}

func (d *decoder) machine(ctx context.Context, id fleet.Digest) (*fleet.Machine, error) {
	if m, known := d.machines.Get(id); known {
		return m, nil
	}
	var in pb.Machine
	found, err := readRecord(ctx, d.store, tableCurrent, hardwareKey(id), &in)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, damaged("machine %x is missing", id)
	}
	m := convert.DecodeMachine(&in)
	d.machines.Add(id, m)
	return m, nil
}

// DepartedNode keeps the operator's layer of a node that has left its cluster, for its return.
type DepartedNode struct {
	Name     string
	Operator fleet.Overrides
}

func (n *DepartedNode) key() string { return recordKey(stored.Kind_KIND_DEPARTED_NODE, n.Name) }

func (n *DepartedNode) encode() proto.Message {
	return &stored.Node{Name: n.Name, Operator: encodeOverrides(&n.Operator)}
}

func decodeDepartedNode(in *stored.Node) Record {
	return &DepartedNode{in.GetName(), decodeOverrides(in.GetOperator())}
}

// MemoryGroups is the state of one node's kubelet's Memory Manager.
type MemoryGroups struct {
	Node   string
	Groups fleet.MemoryGroups
}

func (g *MemoryGroups) key() string { return recordKey(stored.Kind_KIND_MEMORY_GROUPS, g.Node) }

func (g *MemoryGroups) encode() proto.Message {
	return &stored.MemoryGroups{Node: g.Node, Groups: convert.Map(g.Groups, func(g fleet.MemoryGroup) *stored.MemoryGroup {
		return &stored.MemoryGroup{Numa: int32(g.NUMA), Group: encodeIDs(g.Group), Assignments: int64(g.Assignments), Used: encodeAmounts(g.Used)}
	})}
}

func decodeMemoryGroups(in *stored.MemoryGroups) Record {
	return &MemoryGroups{in.GetNode(), convert.Map(in.GetGroups(), func(g *stored.MemoryGroup) fleet.MemoryGroup {
		return fleet.MemoryGroup{NUMA: int(g.GetNuma()), Group: decodeIDs(g.GetGroup()), Assignments: int(g.GetAssignments()), Used: decodeAmounts(g.GetUsed())}
	})}
}

func encodeOverrides(o *fleet.Overrides) *stored.Overrides {
	out := &stored.Overrides{
		Labels: o.Labels, HiddenLabels: o.HiddenLabels, Taints: encodeTaints(o.Taints), HiddenTaints: encodeTaints(o.HiddenTaints),
		Cordoned: o.Cordoned, CordonReason: o.CordonReason, Unhealthy: convert.Map(o.Unhealthy, encodeDevice),
	}
	if d := o.Drain; d != nil {
		out.Drain = &stored.Drain{Reason: d.Reason, Start: nanos(d.Start), Phase: string(d.Phase)}
	}
	return out
}

func decodeOverrides(in *stored.Overrides) fleet.Overrides {
	if in == nil {
		return fleet.Overrides{}
	}
	o := fleet.Overrides{
		Labels: in.GetLabels(), HiddenLabels: in.GetHiddenLabels(), Taints: decodeTaints(in.GetTaints()),
		HiddenTaints: decodeTaints(in.GetHiddenTaints()), Cordoned: in.Cordoned, CordonReason: in.GetCordonReason(), Unhealthy: convert.Map(in.GetUnhealthy(), decodeDevice),
	}
	if d := in.GetDrain(); d != nil {
		o.Drain = &fleet.Drain{Reason: d.GetReason(), Start: timeFrom(d.GetStart()), Phase: fleet.DrainPhase(d.GetPhase())}
	}
	return o
}

func encodeCluster(c *fleet.ClusterNode) *stored.Cluster {
	if c == nil {
		return nil
	}
	out := &stored.Cluster{
		Source: c.Manager, Labels: c.Labels, Taints: encodeTaints(c.Taints), Unschedulable: c.Unschedulable,
		Allocatable: encodeAmounts(c.Allocatable), MaxPods: int64(c.MaxPods), BootId: c.BootID,
		KubeletVersion: c.KubeletVersion, DeviceCapacity: encodeAmounts(c.DeviceCapacity),
	}
	if z := c.Zones; z != nil {
		out.Zones = &stored.Zones{Policy: z.Policy, Scope: z.Scope, List: convert.Map(z.List, func(z fleet.Zone) *stored.Zone {
			return &stored.Zone{
				Numa: int32(z.NUMA), Capacity: encodeAmounts(z.Capacity),
				Allocatable: encodeAmounts(z.Allocatable), Available: encodeAmounts(z.Available),
			}
		})}
	}
	return out
}

func decodeCluster(in *stored.Cluster) *fleet.ClusterNode {
	if in == nil {
		return nil
	}
	c := &fleet.ClusterNode{
		Manager: in.GetSource(), Labels: in.GetLabels(), Taints: decodeTaints(in.GetTaints()), Unschedulable: in.GetUnschedulable(),
		Allocatable: decodeAmounts(in.GetAllocatable()), MaxPods: int(in.GetMaxPods()), BootID: in.GetBootId(),
		KubeletVersion: in.GetKubeletVersion(), DeviceCapacity: decodeAmounts(in.GetDeviceCapacity()),
	}
	if z := in.GetZones(); z != nil {
		c.Zones = &fleet.Zones{Policy: z.GetPolicy(), Scope: z.GetScope(), List: convert.Map(z.GetList(), func(z *stored.Zone) fleet.Zone {
			return fleet.Zone{
				NUMA: int(z.GetNuma()), Capacity: decodeAmounts(z.GetCapacity()),
				Allocatable: decodeAmounts(z.GetAllocatable()), Available: decodeAmounts(z.GetAvailable()),
			}
		})}
	}
	return c
}

func encodeTaints(taints []fleet.Taint) []*stored.Taint {
	return convert.Map(taints, func(t fleet.Taint) *stored.Taint {
		return &stored.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
	})
}

func decodeTaints(in []*stored.Taint) []fleet.Taint {
	return convert.Map(in, func(t *stored.Taint) fleet.Taint {
		return fleet.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: fleet.TaintEffect(t.GetEffect())}
	})
}
