package ledger

import (
	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
)

func keyOf(r record) []byte {
	switch r := r.(type) {
	case *fleet.Reservation:
		return currentKey(stored.Kind_KIND_RESERVATION, revisionKey(r.CreateRevision))
	case *nodeRecord:
		return currentKey(stored.Kind_KIND_NODE, r.name)
	case *namespace:
		return currentKey(stored.Kind_KIND_NAMESPACE, r.name)
	case *fleet.Quota:
		return currentKey(stored.Kind_KIND_QUOTA, r.Namespace)
	}
	return currentKey(stored.Kind_KIND_IDENTITY, "")
}

func encodeRecord(r record) proto.Message {
	switch r := r.(type) {
	case *fleet.Reservation:
		return encodeReservation(r)
	case *fleet.Quota:
		return &stored.Quota{Namespace: r.Namespace, Hard: r.Hard}
	}
	return r.(interface{ encode() proto.Message }).encode()
}

func hardwareKey(id fleet.Digest) []byte { return currentKey(stored.Kind_KIND_HARDWARE, id[:]) }

func (n *namespace) encode() proto.Message {
	return &stored.Namespace{Name: n.name, Source: n.source, Labels: n.labels}
}

func (i *identity) encode() proto.Message { return &stored.Identity{Epoch: i.epoch, Paused: i.paused} }

func (c *change) encode(m *marshaller) *stored.Change {
	out := &stored.Change{
		Time: nanos(c.time), Actor: c.actor, Cause: string(c.cause), Deleted: c.deleted,
		MemoryGroups: convert.Map(c.groups, encodeGroups), Lesson: encodeLesson(c.lesson, m),
	}
	if c.record != nil {
		out.Key, out.Record = keyOf(c.record), m.bytes(encodeRecord(c.record))
	}
	if c.before != nil {
		out.Before = m.bytes(encodeRecord(c.before))
	}
	return out
}

func encodeReservation(r *fleet.Reservation) proto.Message {
	out := &stored.Reservation{
		Namespace: r.Namespace, Name: r.Name, Uid: r.UID, State: string(r.State),
		Workload: []byte(r.Workload.Encoded), Members: convert.Map(r.Members, encodeMember),
		Revision: r.Revision, CreateRevision: r.CreateRevision,
		Created: nanos(r.Created), Ended: nanos(r.Ended), Creator: r.Creator,
		Ttl: int64(r.TTL), Expires: nanos(r.Expires),
		Labels: r.Labels, Annotations: r.Annotations, Source: r.Manager,
	}
	if r.Asked != (fleet.Digest{}) {
		out.Asked = r.Asked[:]
	}
	return out
}

func encodeMember(m *fleet.Member) *stored.Member {
	out := encodeAllocation(&m.Allocation)
	out.Group, out.Index, out.Node = int32(m.Group), int32(m.Index), m.Node
	out.Held, out.Terminating, out.DegradedCodes = m.Held, m.Terminating, convert.Map(m.Degraded, encodeReason)
	return out
}

func encodeAllocation(a *fleet.Allocation) *stored.Member {
	return &stored.Member{
		Containers: convert.Map(a.Containers, func(c fleet.ContainerAllocation) *stored.Container {
			return &stored.Container{Name: c.Name, Cpus: c.CPUs.String(), MemoryNuma: encodeIDs(c.MemoryNUMA), Devices: convert.Map(c.Devices, encodeGrant)}
		}),
		Cpus: a.CPUs.String(), Devices: convert.Map(a.Devices, encodeGrant),
		Booked: convert.Map(a.Booked, func(u fleet.NUMAUse) *stored.Booking {
			return &stored.Booking{Numa: int32(u.NUMA), Resources: encodeAmounts(u.Resources)}
		}),
		Numa: encodeIDs(a.NUMA), Reached: string(a.Reached),
		Pairs: convert.Map(a.Pairs, func(p fleet.DevicePair) *stored.Pair {
			return &stored.Pair{Device: encodeDevice(p.Device), With: encodeDevice(p.With), Reached: int32(p.Reached)}
		}),
		Origin: string(a.Origin), Certainty: string(a.Certainty), CaveatCodes: convert.Map(a.Caveats, encodeReason),
	}
}

func encodeReason(r fleet.Reason) *stored.Reason {
	return &stored.Reason{Code: string(r.Code), Args: r.Args, OtherNamespace: r.Other.Namespace, OtherName: r.Other.Name}
}

func encodeIDs(ids []int) []int32 { return convert.Map(ids, func(id int) int32 { return int32(id) }) }

func encodeDevice(d fleet.DeviceRef) *stored.Device {
	return &stored.Device{Resource: d.Resource, Id: d.ID}
}

func encodeGrant(g fleet.DeviceGrant) *stored.Device {
	return &stored.Device{Resource: g.Resource, Id: g.ID, Milli: g.Milli}
}

func encodeAmounts(r fleet.Resources) []*stored.Amount {
	return convert.Map(r, func(a fleet.Amount) *stored.Amount { return &stored.Amount{Resource: a.Resource, Value: a.Value} })
}

func encodeTaints(taints []fleet.Taint) []*stored.Taint {
	return convert.Map(taints, func(t fleet.Taint) *stored.Taint {
		return &stored.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
	})
}

func encodeGroups(n nodeGroups) *stored.MemoryGroups {
	return &stored.MemoryGroups{Node: n.node, Groups: convert.Map(n.groups, func(g fleet.MemoryGroup) *stored.MemoryGroup {
		return &stored.MemoryGroup{Numa: int32(g.NUMA), Group: encodeIDs(g.Group), Assignments: int64(g.Assignments), Used: encodeAmounts(g.Used)}
	})}
}

func (n *nodeRecord) encode() proto.Message {
	out := encodeLayers(&n.Layers, n.hardware)
	out.Revision = n.revision
	return out
}

func encodeLayers(l *fleet.Layers, h *hardware) *stored.Node {
	o := &l.Operator
	out := &stored.Node{
		Name: l.Name, Cluster: encodeCluster(l.Cluster), Stale: l.Status.Stale, ObservedBootId: l.Status.ObservedBootID,
		Operator: &stored.Overrides{
			Labels: o.Labels, HiddenLabels: o.HiddenLabels, Taints: encodeTaints(o.Taints), HiddenTaints: encodeTaints(o.HiddenTaints),
			Cordoned: o.Cordoned, Unhealthy: convert.Map(o.Unhealthy, encodeDevice),
		},
		Foreign: convert.Map(l.Status.Foreign, func(u fleet.ForeignUse) *stored.ForeignUse {
			return &stored.ForeignUse{Device: encodeDevice(u.DeviceRef), User: u.User, Command: u.Command, Pid: int64(u.PID)}
		}),
	}
	if l.Report != nil {
		report := *l.Report
		report.Machine = nil
		out.Report = &stored.Report{Request: convert.ReportProto("", &report), Hardware: h.id[:]}
	}
	return out
}

func encodeCluster(c *fleet.ClusterNode) *stored.Cluster {
	if c == nil {
		return nil
	}
	out := &stored.Cluster{
		Source: c.Manager, Labels: c.Labels, Taints: encodeTaints(c.Taints), Unschedulable: c.Unschedulable,
		Allocatable: encodeAmounts(c.Allocatable), MaxPods: int64(c.MaxPods), BootId: c.BootID,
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

func (m mark) encode() *stored.Mark { return &stored.Mark{Revision: m.revision, Time: nanos(m.time)} }
