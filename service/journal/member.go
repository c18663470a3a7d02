package journal

import (
	"unique"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
)

// SameMember reports whether two members would be stored alike.
func SameMember(a, b *fleet.Member) bool {
	return a == b || a.Node == b.Node && proto.Equal(encodeMember(a), encodeMember(b))
}

func encodeMember(m *fleet.Member) *stored.Member {
	out := &stored.Member{
		Group: int32(m.Group), Index: int32(m.Index), Node: m.Node, Held: m.Held, Terminating: m.Terminating,
		Containers: convert.Map(m.Containers, func(c fleet.ContainerAllocation) *stored.Container {
			return &stored.Container{Name: c.Name, Cpus: c.CPUs.String(), MemoryNuma: encodeIDs(c.MemoryNUMA), Devices: convert.Map(c.Devices, encodeGrant)}
		}),
		Cpus: m.CPUs.String(), Devices: convert.Map(m.Devices, encodeGrant),
		Booked: convert.Map(m.Booked, func(u fleet.NUMAUse) *stored.Booking {
			return &stored.Booking{Numa: int32(u.NUMA), Resources: encodeAmounts(u.Resources)}
		}),
		CacheWays: convert.Map(m.CacheWays, func(g fleet.CacheGrant) *stored.CacheGrant {
			return &stored.CacheGrant{L3: int32(g.L3), Ways: uint64(g.Ways)}
		}),
		Numa: encodeIDs(m.NUMA), Reached: string(m.Reached),
		Pairs: convert.Map(m.Pairs, func(p fleet.DevicePair) *stored.Pair {
			return &stored.Pair{Device: encodeDevice(p.Device), With: encodeDevice(p.With), Reached: int32(p.Reached)}
		}),
		Claims: convert.Map(m.Claims, encodeClaim), Origin: string(m.Origin), Certainty: string(m.Certainty),
		CaveatCodes: convert.Map(m.Caveats, encodeReason), DegradedCodes: convert.Map(m.Degraded, encodeReason),
	}
	if p := m.Pod; p != nil {
		out.Pod = &stored.Pod{Name: p.Name, Uid: p.UID, StaticUid: p.StaticUID}
	}
	return out
}

// decodeMember returns a member of r, which must have its key and workload.
func decodeMember(r *fleet.Reservation, in *stored.Member) (*fleet.Member, error) {
	cpus, err := fleet.ParseCPUSet(in.GetCpus())
	m := &fleet.Member{
		Owner: r.Key, Workload: r.Workload, Group: int(in.GetGroup()), Index: int(in.GetIndex()), Node: shared(in.GetNode()),
		Held: in.GetHeld(), Terminating: in.GetTerminating(), Degraded: convert.Map(in.GetDegradedCodes(), decodeReason),
		Allocation: fleet.Allocation{
			CPUs: cpus, Devices: convert.Map(in.GetDevices(), decodeGrant), NUMA: decodeIDs(in.GetNuma()),
			Booked: convert.Map(in.GetBooked(), func(b *stored.Booking) fleet.NUMAUse {
				return fleet.NUMAUse{NUMA: int(b.GetNuma()), Resources: decodeAmounts(b.GetResources())}
			}),
			Pairs: convert.Map(in.GetPairs(), func(p *stored.Pair) fleet.DevicePair {
				return fleet.DevicePair{Device: decodeDevice(p.GetDevice()), With: decodeDevice(p.GetWith()), Reached: fleet.Closeness(p.GetReached())}
			}),
			CacheWays: convert.Map(in.GetCacheWays(), func(g *stored.CacheGrant) fleet.CacheGrant {
				return fleet.CacheGrant{L3: int(g.GetL3()), Ways: fleet.WayMask(g.GetWays())}
			}),
			Claims: convert.Map(in.GetClaims(), decodeClaim), Reached: fleet.Alignment(shared(in.GetReached())), Origin: fleet.Origin(shared(in.GetOrigin())),
			Certainty: fleet.Certainty(shared(in.GetCertainty())), Caveats: convert.Map(in.GetCaveatCodes(), decodeReason),
		},
	}
	m.Containers = convert.Map(in.GetContainers(), func(c *stored.Container) fleet.ContainerAllocation {
		out := fleet.ContainerAllocation{Name: shared(c.GetName()), CPUs: cpus, MemoryNUMA: decodeIDs(c.GetMemoryNuma()), Devices: convert.Map(c.GetDevices(), decodeGrant)}
		if c.GetCpus() != in.GetCpus() && err == nil {
			out.CPUs, err = fleet.ParseCPUSet(c.GetCpus())
		}
		return out
	})
	if p := in.GetPod(); p != nil {
		m.Pod = &fleet.Pod{Name: p.GetName(), UID: p.GetUid(), StaticUID: p.GetStaticUid()}
	}
	if err != nil || m.Group < 0 || m.Group >= len(r.Workload.Groups) {
		return nil, damaged("member %d of reservation %s is malformed", m.Index, r.Key)
	}
	return m, nil
}

// shared returns one copy of a text that very many records repeat.
func shared(text string) string { return unique.Make(text).Value() }

func encodeReason(r fleet.Reason) *stored.Reason {
	return &stored.Reason{Code: string(r.Code), Args: r.Args, OtherNamespace: r.Other.Namespace, OtherName: r.Other.Name}
}

func decodeReason(in *stored.Reason) fleet.Reason {
	return fleet.Reason{
		Code: fleet.ReasonCode(in.GetCode()), Args: in.GetArgs(),
		Other: fleet.Key{Namespace: in.GetOtherNamespace(), Name: in.GetOtherName()},
	}
}

func encodeIDs(ids []int) []int32 { return convert.Map(ids, func(id int) int32 { return int32(id) }) }
func decodeIDs(ids []int32) []int { return convert.Map(ids, func(id int32) int { return int(id) }) }

func encodeDevice(d fleet.DeviceRef) *stored.Device {
	return &stored.Device{Resource: d.Resource, Id: d.ID}
}

func decodeDevice(in *stored.Device) fleet.DeviceRef {
	return fleet.DeviceRef{Resource: in.GetResource(), ID: in.GetId()}
}

func encodeGrant(g fleet.DeviceGrant) *stored.Device {
	return &stored.Device{Resource: g.Resource, Id: g.ID, Milli: g.Milli}
}

func decodeGrant(in *stored.Device) fleet.DeviceGrant {
	return fleet.DeviceGrant{DeviceRef: decodeDevice(in), Milli: in.GetMilli()}
}

func encodeAmounts(r fleet.Resources) []*stored.Amount {
	return convert.Map(r, func(a fleet.Amount) *stored.Amount { return &stored.Amount{Resource: a.Resource, Value: a.Value} })
}

func decodeAmounts(in []*stored.Amount) fleet.Resources {
	return convert.Map(in, func(a *stored.Amount) fleet.Amount {
		return fleet.Amount{Resource: shared(a.GetResource()), Value: a.GetValue()}
	})
}
