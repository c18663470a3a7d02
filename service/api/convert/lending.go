package convert

import (
	"cmp"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// checkReclaimable refuses what a normalized group cannot have while it borrows.
func checkReclaimable(g *pb.Group) error {
	s := shapeOf("", g, true)
	for _, amount := range s.Peak {
		reserved := !fleet.IsExtended(amount.Resource) && !fleet.IsHugepages(amount.Resource) && amount.Value == s.Overhead.Get(amount.Resource)
		if !fleet.IsReclaimable(amount.Resource) && !reserved {
			return fleet.Invalid("", "is reclaimable, so it may ask only for cpu and memory, and not for %s", amount.Resource)
		}
	}
	switch {
	case s.NamesHardware():
		return fleet.Invalid("", "is reclaimable and shares its CPUs, so it cannot have wholeCores, wholeL3, cpuKind, memoryKind, cacheWays or claims")
	case s.Alignment.Strict() && s.Alignment != fleet.AlignSingleNUMANode:
		return fleet.Invalid("alignment", "reclaimable work runs anywhere on its node, or has single-numa-node")
	case len(g.GetAffinity().GetPodAntiAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution()) > 0:
		return fleet.Invalid("affinity.podAntiAffinity", "cannot be required by reclaimable work, since that would keep ordinary work away; make it preferred")
	}
	return nil
}

// MeasuredUse reads the use that came with a heartbeat, by NUMA id.
func MeasuredUse(u *pb.MeasuredUse) (window time.Duration, loads map[int]fleet.Load, err error) {
	window, err = Duration("window", u.GetWindow())
	if u.GetWindow() == nil {
		err = fleet.Invalid("window", "is required")
	}
	loads = map[int]fleet.Load{}
	errLoads := checkEach("numa", u.GetNuma(), fleet.MaxNUMANodes, func(l *pb.NUMALoad) error {
		shared, exclusive, memory := l.GetSharedMilliCpu(), l.GetExclusiveMilliCpu(), l.GetMemoryBytes()
		if _, twice := loads[int(l.GetNuma())]; twice {
			return fleet.Invalid("numa", "NUMA node %d is listed twice", l.GetNuma())
		}
		if min(shared, exclusive, memory) < 0 || max(shared, exclusive, memory) > fleet.MaxAmount {
			return fleet.Invalid("", "amounts must be from 0 to %d", int64(fleet.MaxAmount))
		}
		used := fleet.NewResources(map[string]int64{fleet.ResourceCPU: shared, fleet.ResourceMemory: memory})
		loads[int(l.GetNuma())] = fleet.Load{Used: used, ExclusiveMilliCPU: exclusive}
		return nil
	})
	return window, loads, cmp.Or(err, errLoads)
}
