package ledger

import (
	"context"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/format1"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// decoder reads stored records. What it returns shares equal machines and words.
type decoder struct {
	store    store.Store
	hardware map[fleet.Digest]*hardware
	words    map[string]string
}

func newDecoder(s store.Store) *decoder {
	return &decoder{store: s, hardware: map[fleet.Digest]*hardware{}, words: map[string]string{}}
}

// word returns the first copy of a text that many records repeat.
func (d *decoder) word(text string) string {
	if first, seen := d.words[text]; seen {
		return first
	}
	d.words[text] = text
	return text
}

// change leaves out the memory groups, which history does not show.
func (d *decoder) change(ctx context.Context, e entry) (c *change, err error) {
	c = &change{revision: e.revision, time: timeFrom(e.GetTime()), actor: e.GetActor(), cause: Cause(e.GetCause()), deleted: e.GetDeleted()}
	if len(e.GetRecord()) > 0 {
		c.record, err = d.record(ctx, kindOf(e.GetKey()), e.GetRecord())
	}
	if len(e.GetBefore()) > 0 && err == nil {
		c.before, err = d.record(ctx, kindOf(e.GetKey()), e.GetBefore())
	}
	if r, granted := c.record.(*fleet.Reservation); granted && err == nil {
		c.lesson, err = decodeLesson(e.GetLesson(), r.Workload)
	}
	return c, err
}

// record reads the store for a node whose machine the decoder has not met.
func (d *decoder) record(ctx context.Context, kind stored.Kind, value []byte) (record, error) {
	switch kind {
	case stored.Kind_KIND_RESERVATION:
		return d.reservation(value)
	case stored.Kind_KIND_NODE:
		return d.node(ctx, value)
	case stored.Kind_KIND_NAMESPACE:
		var in stored.Namespace
		err := unmarshal(value, &in)
		return &namespace{in.GetName(), in.GetSource(), in.GetLabels()}, err
	case stored.Kind_KIND_QUOTA:
		var in stored.Quota
		err := unmarshal(value, &in)
		return &fleet.Quota{Namespace: in.GetNamespace(), Hard: in.GetHard()}, err
	case stored.Kind_KIND_IDENTITY:
		var in stored.Identity
		err := unmarshal(value, &in)
		return &identity{in.GetEpoch(), in.GetPaused()}, err
	}
	return nil, damaged("a record is of the unknown kind %d", kind)
}

func (d *decoder) reservation(value []byte) (*fleet.Reservation, error) {
	var in stored.Reservation
	if err := unmarshal(value, &in); err != nil {
		return nil, err
	}
	r := &fleet.Reservation{
		Key: fleet.Key{Namespace: d.word(in.GetNamespace()), Name: in.GetName()}, UID: in.GetUid(), State: fleet.State(d.word(in.GetState())),
		Members: make([]*fleet.Member, len(in.GetMembers())), Revision: in.GetRevision(), CreateRevision: in.GetCreateRevision(),
		Created: timeFrom(in.GetCreated()), Ended: timeFrom(in.GetEnded()), Creator: d.word(in.GetCreator()),
		TTL: time.Duration(in.GetTtl()), Expires: timeFrom(in.GetExpires()),
		Labels: in.GetLabels(), Annotations: in.GetAnnotations(), Manager: d.word(in.GetSource()), Asked: digestFrom(in.GetAsked()),
	}
	var err error
	if r.Workload, err = convert.DecodeWorkload(r.Namespace, string(in.GetWorkload())); err != nil {
		return nil, damaged("the workload of reservation %s: %v", r.Key, err)
	}
	for i, member := range in.GetMembers() {
		m := &fleet.Member{
			Owner: r.Key, Workload: r.Workload, Group: int(member.GetGroup()), Index: int(member.GetIndex()), Node: d.word(member.GetNode()),
			Held: member.GetHeld(), Terminating: member.GetTerminating(), Degraded: decodeReasons(member.GetDegraded(), member.GetDegradedCodes()),
		}
		if m.Allocation, err = d.allocation(member); err != nil || m.Group < 0 || m.Group >= len(r.Workload.Groups) {
			return nil, damaged("member %d of reservation %s is malformed", i, r.Key)
		}
		r.Members[i] = m
	}
	return r, nil
}

func (d *decoder) allocation(in *stored.Member) (a fleet.Allocation, err error) {
	a = fleet.Allocation{
		Devices: convert.Map(in.GetDevices(), d.grant), NUMA: decodeIDs(in.GetNuma()),
		Booked: convert.Map(in.GetBooked(), func(b *stored.Booking) fleet.NUMAUse {
			return fleet.NUMAUse{NUMA: int(b.GetNuma()), Resources: d.amounts(b.GetResources())}
		}),
		Pairs: convert.Map(in.GetPairs(), func(p *stored.Pair) fleet.DevicePair {
			return fleet.DevicePair{Device: d.device(p.GetDevice()), With: d.device(p.GetWith()), Reached: fleet.Closeness(p.GetReached())}
		}),
		Reached: fleet.Alignment(d.word(in.GetReached())), Origin: fleet.Origin(d.word(in.GetOrigin())),
		Certainty: fleet.Certainty(d.word(in.GetCertainty())), Caveats: decodeReasons(in.GetCaveats(), in.GetCaveatCodes()),
	}
	if a.CPUs, err = fleet.ParseCPUSet(in.GetCpus()); err != nil {
		return a, err
	}
	a.Containers = convert.Map(in.GetContainers(), func(c *stored.Container) fleet.ContainerAllocation {
		out := fleet.ContainerAllocation{Name: d.word(c.GetName()), CPUs: a.CPUs, MemoryNUMA: decodeIDs(c.GetMemoryNuma()), Devices: convert.Map(c.GetDevices(), d.grant)}
		if c.GetCpus() != in.GetCpus() && err == nil {
			out.CPUs, err = fleet.ParseCPUSet(c.GetCpus())
		}
		return out
	})
	return a, err
}

func decodeReasons(sentences []string, codes []*stored.Reason) []fleet.Reason {
	reasons := convert.Map(sentences, format1.Reason)
	for _, r := range codes {
		reasons = append(reasons, fleet.Reason{
			Code: fleet.ReasonCode(r.GetCode()), Args: r.GetArgs(), Other: fleet.Key{Namespace: r.GetOtherNamespace(), Name: r.GetOtherName()},
		})
	}
	return reasons
}

func decodeIDs(ids []int32) []int { return convert.Map(ids, func(id int32) int { return int(id) }) }

func (d *decoder) device(in *stored.Device) fleet.DeviceRef {
	return fleet.DeviceRef{Resource: d.word(in.GetResource()), ID: d.word(in.GetId())}
}

func (d *decoder) grant(in *stored.Device) fleet.DeviceGrant {
	return fleet.DeviceGrant{DeviceRef: d.device(in), Milli: in.GetMilli()}
}

func (d *decoder) amounts(in []*stored.Amount) fleet.Resources {
	return convert.Map(in, func(a *stored.Amount) fleet.Amount {
		return fleet.Amount{Resource: d.word(a.GetResource()), Value: a.GetValue()}
	})
}

func decodeTaints(in []*stored.Taint) []fleet.Taint {
	return convert.Map(in, func(t *stored.Taint) fleet.Taint {
		return fleet.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: fleet.TaintEffect(t.GetEffect())}
	})
}

func (d *decoder) groups(in *stored.MemoryGroups) fleet.MemoryGroups {
	return convert.Map(in.GetGroups(), func(g *stored.MemoryGroup) fleet.MemoryGroup {
		return fleet.MemoryGroup{NUMA: int(g.GetNuma()), Group: decodeIDs(g.GetGroup()), Assignments: int(g.GetAssignments()), Used: d.amounts(g.GetUsed())}
	})
}

func (d *decoder) node(ctx context.Context, value []byte) (n *nodeRecord, err error) {
	var in stored.Node
	if err := unmarshal(value, &in); err != nil {
		return nil, err
	}
	n = &nodeRecord{name: d.word(in.GetName()), revision: in.GetRevision()}
	layers := fleet.Layers{
		Name: n.name, Cluster: d.cluster(in.GetCluster()), Operator: d.overrides(in.GetOperator()),
		Status: fleet.Status{
			Stale: in.GetStale(), ObservedBootID: in.GetObservedBootId(),
			Foreign: convert.Map(in.GetForeign(), func(u *stored.ForeignUse) fleet.ForeignUse {
				return fleet.ForeignUse{DeviceRef: d.device(u.GetDevice()), User: u.GetUser(), Command: u.GetCommand(), PID: int(u.GetPid())}
			}),
		},
	}
	if report := in.GetReport(); report != nil {
		if n.hardware, err = d.machine(ctx, digestFrom(report.GetHardware())); err != nil {
			return nil, err
		}
		if layers.Report, err = convert.ReportOn(n.hardware.machine, report.GetRequest()); err != nil {
			return nil, damaged("the report of node %q: %v", n.name, err)
		}
	}
	if n.Node, err = fit.NewNode(layers); err != nil {
		return nil, damaged("node %q: %v", n.name, err)
	}
	return n, nil
}

func (d *decoder) machine(ctx context.Context, id fleet.Digest) (*hardware, error) {
	if h := d.hardware[id]; h != nil {
		return h, nil
	}
	var in pb.Machine
	if _, err := readRecord(ctx, d.store, tableCurrent, hardwareKey(id), &in); err != nil {
		return nil, err
	}
	machine, err := convert.Machine(&in)
	if err != nil {
		return nil, damaged("machine %x is missing or malformed: %v", id, err)
	}
	d.hardware[id] = &hardware{id: id, machine: machine}
	return d.hardware[id], nil
}

func (d *decoder) overrides(in *stored.Overrides) fleet.Overrides {
	if in == nil {
		return fleet.Overrides{}
	}
	return fleet.Overrides{
		Labels: in.GetLabels(), HiddenLabels: in.GetHiddenLabels(), Taints: decodeTaints(in.GetTaints()),
		HiddenTaints: decodeTaints(in.GetHiddenTaints()), Cordoned: in.Cordoned, Unhealthy: convert.Map(in.GetUnhealthy(), d.device),
	}
}

func (d *decoder) cluster(in *stored.Cluster) *fleet.ClusterNode {
	if in == nil {
		return nil
	}
	c := &fleet.ClusterNode{
		Manager: d.word(in.GetSource()), Labels: in.GetLabels(), Taints: decodeTaints(in.GetTaints()), Unschedulable: in.GetUnschedulable(),
		Allocatable: d.amounts(in.GetAllocatable()), MaxPods: int(in.GetMaxPods()), BootID: in.GetBootId(),
	}
	if z := in.GetZones(); z != nil {
		c.Zones = &fleet.Zones{Policy: z.GetPolicy(), Scope: z.GetScope(), List: convert.Map(z.GetList(), func(z *stored.Zone) fleet.Zone {
			return fleet.Zone{
				NUMA: int(z.GetNuma()), Capacity: d.amounts(z.GetCapacity()),
				Allocatable: d.amounts(z.GetAllocatable()), Available: d.amounts(z.GetAvailable()),
			}
		})}
	}
	return c
}

func decodeMark(in *stored.Mark) mark { return mark{in.GetRevision(), timeFrom(in.GetTime())} }
