package convert

import (
	"cmp"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// MemberProto describes a member and what it has, for a reader who may see the visible namespaces.
func MemberProto(m *fleet.Member, visible func(namespace string) bool) *pb.Member {
	return &pb.Member{
		Node: m.Node, Group: m.Spec().Name, Index: new(int32(m.Rank())), Spare: m.Spare(), Pod: podProto(m.Pod),
		Containers: ContainersProto(m.ContainersWithClaims()), Claims: Map(m.Claims, claimProto), Cpus: m.CPUs.String(),
		Alignment: string(m.Reached), Numa: int32s(m.NUMA), CacheWays: Map(m.CacheWays, cacheGrantProto),
		Booked: Map(m.Booked, func(use fleet.NUMAUse) *pb.NUMAUse {
			return &pb.NUMAUse{Numa: new(int32(use.NUMA)), Resources: ResourcesProto(use.Resources)}
		}),
		Pairs: Map(m.Pairs, func(p fleet.DevicePair) *pb.DevicePair {
			return &pb.DevicePair{
				Device: &pb.DeviceGrant{Resource: p.Device.Resource, Id: p.Device.ID},
				With:   &pb.DeviceGrant{Resource: p.With.Resource, Id: p.With.ID}, Closeness: p.Reached.String(),
			}
		}),
		Origin: string(m.Origin), Certainty: string(m.Certainty),
		Caveats: fleet.ReasonTexts(m.Caveats, visible), Degraded: fleet.ReasonTexts(m.Degraded, visible),
	}
}

func podProto(p *fleet.Pod) *pb.PodRef {
	if p == nil {
		return nil
	}
	return &pb.PodRef{Name: p.Name, Uid: p.UID, StaticUid: p.StaticUID}
}

// MembersProto is MemberProto for a list, less its spares.
func MembersProto(members []*fleet.Member, visible func(namespace string) bool) []*pb.Member {
	return membersProto(members, false, visible)
}

// SparesProto is MemberProto for the spares in a list.
func SparesProto(members []*fleet.Member, visible func(namespace string) bool) []*pb.Member {
	return membersProto(members, true, visible)
}

func membersProto(members []*fleet.Member, spare bool, visible func(namespace string) bool) (out []*pb.Member) {
	for _, m := range members {
		if m.Spare() == spare {
			out = append(out, MemberProto(m, visible))
		}
	}
	return out
}

// ContainersProto is the inverse of Containers.
func ContainersProto(list []fleet.ContainerAllocation) []*pb.ContainerAllocation {
	return Map(list, func(c fleet.ContainerAllocation) *pb.ContainerAllocation {
		return &pb.ContainerAllocation{Name: c.Name, Cpus: c.CPUs.String(), MemoryNuma: int32s(c.MemoryNUMA), Devices: GrantsProto(c.Devices)}
	})
}

// Containers reads what a pod's containers were seen to have.
func Containers(list []*pb.ContainerAllocation) ([]fleet.ContainerAllocation, error) {
	return Each("containers", list, MaxTerms, func(c *pb.ContainerAllocation) (fleet.ContainerAllocation, error) {
		cpus, errCPUs := CPUSet("cpus", c.GetCpus())
		numa, errNUMA := numaIDs("memoryNuma", c.GetMemoryNuma())
		devices, errDevices := Grants(c.GetDevices())
		return fleet.ContainerAllocation{Name: c.GetName(), CPUs: cpus, MemoryNUMA: numa, Devices: devices},
			cmp.Or(Text("name", c.GetName()), errCPUs, errNUMA, errDevices)
	})
}

func numaIDs(field string, ids []int32) ([]int, error) {
	sorted := idSet(ids)
	if len(sorted) > 0 && (sorted[0] < 0 || sorted[len(sorted)-1] > fleet.MaxNUMAID) {
		return nil, fleet.Invalid(field, "NUMA ids run from 0 to %d", fleet.MaxNUMAID)
	}
	return sorted, nil
}

// GrantsProto is the inverse of Grants.
func GrantsProto(grants []fleet.DeviceGrant) []*pb.DeviceGrant {
	return Map(grants, func(g fleet.DeviceGrant) *pb.DeviceGrant {
		out := &pb.DeviceGrant{Resource: g.Resource, Id: g.ID}
		if g.Milli != fleet.Whole {
			out.Share = fleet.FormatQuantity(g.Resource, g.Milli)
		}
		return out
	})
}

// Grants reads a list of devices and shares, in which no device may come twice.
func Grants(list []*pb.DeviceGrant) ([]fleet.DeviceGrant, error) {
	seen := map[fleet.DeviceRef]bool{}
	return Each("devices", list, fleet.MaxDevices, func(g *pb.DeviceGrant) (fleet.DeviceGrant, error) {
		device := fleet.DeviceRef{Resource: g.GetResource(), ID: g.GetId()}
		milli, errShare := Quantity(device.Resource, cmp.Or(g.GetShare(), "1"))
		err := cmp.Or(checkDeviceRef(device), fleet.Under("share", errShare))
		switch {
		case err != nil:
		case milli == 0 || milli > fleet.Whole:
			err = fleet.Invalid("share", "%s must be more than 0 and at most 1", g.GetShare())
		case seen[device]:
			err = fleet.Invalid("id", "device %s is listed twice", device)
		}
		seen[device] = true
		return fleet.DeviceGrant{DeviceRef: device, Milli: milli}, err
	})
}

// GroupIndex returns the position of a workload's group. An empty name is the first group.
func GroupIndex(w *fleet.Workload, name string) (int, error) {
	at := slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return name == "" || g.Name == name })
	if at < 0 {
		return 0, fleet.Invalid("group", "the workload has no group %s", quoted(name))
	}
	return at, nil
}

// Assignments reads the place of every member of a workload, and returns them
// by group and rank. An empty list gives nil.
func Assignments(w *fleet.Workload, list []*pb.Assignment) ([]fleet.Assignment, error) {
	if len(list) > 0 && slices.ContainsFunc(w.Groups, func(g fleet.Group) bool { return g.Spares > 0 }) {
		return nil, fleet.Invalid("assignments", "cannot go with spares, in which nothing runs")
	}
	listed, seen := make([]int, len(w.Groups)), map[[2]int]bool{}
	out, err := Each("assignments", list, fleet.MaxMembers, func(a *pb.Assignment) (fleet.Assignment, error) {
		out, err := assignment(w, a)
		if err != nil {
			return out, err
		}
		if a.Index == nil {
			out.Index = listed[out.Group]
		}
		listed[out.Group]++
		g, rank := &w.Groups[out.Group], [2]int{out.Group, out.Index}
		switch {
		case out.Index < 0 || out.Index >= g.Count:
			err = fleet.Invalid("index", "group %q has no member %d; its count is %d", g.Name, out.Index, g.Count)
		case seen[rank]:
			err = fleet.Invalid("index", "member %d of group %q is assigned twice", out.Index, g.Name)
		}
		seen[rank] = true
		return out, err
	})
	if err == nil && len(out) > 0 && len(out) != w.Size() {
		return nil, fleet.Invalid("assignments", "the workload has %d members, and %d are assigned", w.Size(), len(out))
	}
	slices.SortFunc(out, func(a, b fleet.Assignment) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) })
	return out, err
}

func assignment(w *fleet.Workload, a *pb.Assignment) (fleet.Assignment, error) {
	group, errGroup := GroupIndex(w, a.GetGroup())
	cpus, errCPUs := CPUSet("cpus", a.GetCpus())
	numa, errNUMA := numaIDs("memoryNuma", a.GetMemoryNuma())
	devices, errDevices := Grants(a.GetDevices())
	return fleet.Assignment{Group: group, Index: int(a.GetIndex()), Node: a.GetNode(), CPUs: cpus, MemoryNUMA: numa, Devices: devices},
		cmp.Or(errGroup, Name("node", a.GetNode()), errCPUs, errNUMA, errDevices)
}
