package direct

import (
	"fmt"

	"github.com/topoplace/topoplace/service/fleet"
)

// CheckCacheControl refuses a shape's cache ways on a node that cannot grant any more, or none at all. The node may be of any kind.
func CheckCacheControl(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	var but string
	switch {
	case !n.Steerable:
		but = "only a direct node with resctrl grants them"
	case !n.GrantsWays():
		but = "the node reports no resctrl cache allocation"
	case n.FreeCacheClasses() == 0:
		but = fmt.Sprintf("all %d of the node's resctrl classes are taken", n.Machine.CacheControl.Classes)
	default:
		return nil
	}
	return &fleet.Refusal{Cause: fleet.CauseCacheWays, Message: fmt.Sprintf("needs cacheWays %d, but %s", s.CacheWays, but)}
}

// waysIn returns the ways that the member would get in an L3 cache, or none.
// They are the highest that are free, which leaves the shared ways as many as can be.
func (p *problem) waysIn(l3 int) fleet.WayMask {
	cache, _ := p.machine.CacheControl.Cache(l3)
	free := cache.HoldableWays()
	if !p.idle {
		free = p.node.FreeWays(l3)
	}
	return free.HighestRun(max(p.shape.CacheWays, cache.MinWays))
}

// cpusWithWays returns the CPUs of the L3 groups that have the member's ways free.
func (p *problem) cpusWithWays() (cpus fleet.CPUSet) {
	for _, group := range p.machine.L3Groups {
		if p.waysIn(group.ID) != 0 {
			cpus = cpus.Union(group.CPUs)
		}
	}
	return cpus
}

// grantWays gives the member its ways in each L3 cache that it runs on.
func (p *problem) grantWays(running fleet.CPUSet) (grants []fleet.CacheGrant) {
	for _, group := range p.machine.L3Groups {
		if group.CPUs.Overlap(running) > 0 {
			grants = append(grants, fleet.CacheGrant{L3: group.ID, Ways: p.waysIn(group.ID)})
		}
	}
	return grants
}

// lacksWays reports whether cache ways are what keeps the member from enough CPUs.
func (s *solver) lacksWays() bool {
	return s.shape.CacheWays > 0 && !s.freeCPUs.IsSubsetOf(s.cpusWithWays())
}
