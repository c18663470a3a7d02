package enforce

import (
	"cmp"
	"errors"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// Plan is what the ledger has on one node. It is immutable.
type Plan struct {
	// Shared is the pool of all work without CPUs of its own, and Held are the members' own.
	// System are kept for the system, and are part of the pool on a node with containers.
	Shared, Held, System fleet.CPUSet
	NUMA                 []NUMANode
	// Members has the oldest reservation's first.
	Members []*Member
	Caches  []Cache
	// BandwidthPercent is the share of memory bandwidth for reclaimable work. Zero is no limit.
	BandwidthPercent int
}

// NUMANode is one NUMA node's hardware.
type NUMANode struct {
	ID   int
	CPUs fleet.CPUSet
	// MemoryBytes leaves out huge pages. SystemBytes of it are kept for the system.
	MemoryBytes, SystemBytes int64
}

// Cache is how one L3 cache is divided among the work that holds none of it.
type Cache struct {
	// L3 is the id that grants use, and Domain the one in resctrl's schemata.
	L3, Domain                  int
	SharedWays, ReclaimableWays fleet.WayMask
}

// Member is one member's place, and what ties it to its processes.
type Member struct {
	fleet.Key
	// PodUID is set for a pod, and Mark for a command of "topoplace run".
	PodUID string
	Mark   job.Mark

	// CPUs are all that it holds, and NUMA the ids of the NUMA nodes that it is tied to.
	CPUs, NUMA            fleet.CPUSet
	Containers            []fleet.ContainerAllocation
	CacheWays             []fleet.CacheGrant
	MilliCPU, MemoryBytes int64
	Reclaimable           bool
	// Provisional is set until its place has followed the devices that a device plugin picks.
	Provisional bool
}

// Pinned reports whether the member has CPUs or memory nodes of its own.
func (m *Member) Pinned() bool {
	return !m.CPUs.IsEmpty() || slices.ContainsFunc(m.Containers, func(c fleet.ContainerAllocation) bool { return len(c.MemoryNUMA) > 0 })
}

// Pod returns the member that stands for a pod, or nil. The plan may be nil.
func (p *Plan) Pod(uid string) *Member {
	return p.find(func(m *Member) bool { return uid != "" && m.PodUID == uid })
}

// Command returns the member that stands for a command, or nil. Anyone can copy
// a running command's mark into a reservation, so only the oldest that has it counts.
func (p *Plan) Command(mark job.Mark) *Member {
	return p.find(func(m *Member) bool { return m.Mark != 0 && m.Mark.SameJob(mark) })
}

func (p *Plan) find(matches func(*Member) bool) *Member {
	if p == nil {
		return nil
	}
	if at := slices.IndexFunc(p.Members, matches); at >= 0 {
		return p.Members[at]
	}
	return nil
}

// Limits returns the place of one of a member's containers. Work that the ledger does not know, for which m is nil, shares.
func (p *Plan) Limits(m *Member, container string) pin.Limits {
	if m == nil {
		return pin.Limits{CPUs: p.Shared, Shared: true}
	}
	limits := pin.Limits{CPUs: p.pool(m), Shared: true, MilliCPU: m.MilliCPU, MemoryBytes: m.MemoryBytes, Reclaimable: m.Reclaimable}
	for _, c := range m.Containers {
		if c.Name != container {
			continue
		}
		limits.MemoryNodes = fleet.NewCPUSet(c.MemoryNUMA...)
		if !c.CPUs.IsEmpty() {
			limits.CPUs, limits.Shared = c.CPUs, false
		}
	}
	return limits
}

// pool returns the shared CPUs for a member: those on its NUMA nodes, if there are any.
func (p *Plan) pool(m *Member) fleet.CPUSet {
	all := p.Shared
	if lent := p.lentCPUs(); m.Reclaimable && !lent.IsEmpty() {
		all = lent
	}
	var near fleet.CPUSet
	for _, node := range p.NUMA {
		if m.NUMA.Has(node.ID) {
			near = near.Union(node.CPUs.Intersection(all))
		}
	}
	if near.IsEmpty() {
		return all
	}
	return near
}

// lentCPUs are those whose idle time reclaimable work may have.
func (p *Plan) lentCPUs() fleet.CPUSet { return p.Shared.Difference(p.System) }

// planOf returns nil for a node whose hardware the server does not have.
func planOf(in *pb.NodePlan) (*Plan, error) {
	if len(in.GetNuma()) == 0 {
		return nil, nil
	}
	var errs []error
	cpus := func(list string) fleet.CPUSet {
		set, err := fleet.ParseCPUSet(list)
		errs = append(errs, err)
		return set
	}
	ways := func(text string) fleet.WayMask {
		mask, err := fleet.ParseWayMask(text)
		errs = append(errs, err)
		return mask
	}
	plan := &Plan{
		Shared: cpus(in.GetSharedCpus()), Held: cpus(in.GetHeldCpus()), System: cpus(in.GetSystemCpus()),
		BandwidthPercent: int(in.GetReclaimableBandwidthPercent()),
		NUMA: convert.Map(in.GetNuma(), func(n *pb.PlannedNUMANode) NUMANode {
			return NUMANode{ID: int(n.GetId()), CPUs: cpus(n.GetCpus()), MemoryBytes: n.GetMemoryBytes(), SystemBytes: n.GetSystemMemoryBytes()}
		}),
		Caches: convert.Map(in.GetCaches(), func(c *pb.PlannedCache) Cache {
			return Cache{L3: int(c.GetL3()), Domain: int(c.GetDomain()), SharedWays: ways(c.GetSharedWays()), ReclaimableWays: ways(c.GetReclaimableWays())}
		}),
	}
	for _, planned := range in.GetMembers() {
		m := planned.GetMember()
		containers, err := convert.Containers(m.GetContainers())
		errs = append(errs, err)
		plan.Members = append(plan.Members, &Member{
			Key:    fleet.Key{Namespace: planned.GetNamespace(), Name: planned.GetName()},
			PodUID: cmp.Or(m.GetPod().GetStaticUid(), m.GetPod().GetUid()), Mark: job.MarkOf(planned.GetRunAnnotations()),
			CPUs: cpus(m.GetCpus()), NUMA: fleet.NewCPUSet(convert.Map(m.GetNuma(), func(id int32) int { return int(id) })...), Containers: containers,
			CacheWays: convert.Map(m.GetCacheWays(), func(g *pb.CacheGrant) fleet.CacheGrant {
				return fleet.CacheGrant{L3: int(g.GetL3()), Ways: ways(g.GetWays())}
			}),
			MilliCPU: planned.GetMilliCpu(), MemoryBytes: planned.GetMemoryBytes(), Reclaimable: planned.GetReclaimable(),
			Provisional: m.GetCertainty() == string(fleet.CertaintyDeviceChoice),
		})
	}
	return plan, errors.Join(errs...)
}
