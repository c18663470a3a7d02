package kubelet

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// pickCPUs chooses count CPUs from free as the static policy does.
func pickCPUs(m *fleet.Machine, p *fleet.KubeletPolicy, free fleet.CPUSet, count int, b *budget) (fleet.CPUSet, bool) {
	if count > free.Len() {
		return fleet.CPUSet{}, false
	}
	k := picker{m: m, p: p, free: free, need: count}
	if count > 0 && p.CPUOptions.AcrossNUMA {
		k.distribute(b)
	} else {
		k.pack()
	}
	return k.got, k.need == 0
}

// picker moves CPUs from free to got until none is needed.
type picker struct {
	m         *fleet.Machine
	p         *fleet.KubeletPolicy
	free, got fleet.CPUSet
	need      int
}

// domain is a socket, NUMA node, uncore cache or core, with its count of free CPUs.
type domain struct {
	*fleet.CPUGroup
	free int
}

// smallList is the room for domains that stays off the heap.
const smallList = 16

func (k *picker) take(cpus fleet.CPUSet) {
	k.got, k.need = k.got.Union(cpus), k.need-cpus.Len()
	k.free = k.free.Difference(cpus)
}

// pack takes the largest whole units that fit, then single threads. At each
// level it starts where the fewest CPUs are free.
func (k *picker) pack() {
	if k.need == 0 {
		return
	}
	if k.socketsHoldNUMA() {
		k.takeSockets()
		k.takeNUMANodes()
	} else {
		k.takeNUMANodes()
		k.takeSockets()
	}
	if k.need > 0 && k.p.CPUOptions.AlignByUncore {
		k.takeByUncore()
	}
	if k.need > 0 && !k.p.CPUOptions.AcrossCores {
		k.takeCores()
	}
	if k.need > 0 {
		k.takeThreads()
	}
}

func (k *picker) socketsHoldNUMA() bool { return len(k.m.Sockets) < len(k.p.View.NUMA) }

// rank appends the groups on some cells that have free CPUs: fewest first, then by id.
func (k *picker) rank(list []domain, groups []fleet.CPUGroup, on fleet.CellMask) []domain {
	start := len(list)
	for i := range groups {
		if groups[i].Cells&on != 0 {
			if free := groups[i].CPUs.Overlap(k.free); free > 0 {
				list = append(list, domain{&groups[i], free})
			}
		}
	}
	slices.SortStableFunc(list[start:], byFree)
	return list
}

func byFree(a, b domain) int { return cmp.Compare(a.free, b.free) }

// rankWithin ranks the inner groups of each outer group in turn.
func (k *picker) rankWithin(list []domain, outer, inner []fleet.CPUGroup) []domain {
	for _, o := range k.rank(make([]domain, 0, smallList), outer, allCells) {
		list = k.rank(list, inner, o.Cells)
	}
	return list
}

func (k *picker) numaNodes(list []domain) []domain {
	if k.socketsHoldNUMA() {
		return k.rankWithin(list, k.m.Sockets, k.p.View.NUMA)
	}
	return k.rank(list, k.p.View.NUMA, allCells)
}

func (k *picker) sockets(list []domain) []domain {
	if k.socketsHoldNUMA() {
		return k.rank(list, k.m.Sockets, allCells)
	}
	return k.rankWithin(list, k.p.View.NUMA, k.m.Sockets)
}

func (k *picker) uncores() []domain {
	var list []domain
	for _, node := range k.numaNodes(make([]domain, 0, smallList)) {
		here, start := k.free.Intersection(node.CPUs), len(list)
		list = k.rank(list, k.p.View.Uncores, node.Cells)
		list = list[:start+len(slices.DeleteFunc(list[start:], func(d domain) bool { return d.CPUs.Overlap(here) == 0 }))]
	}
	return list
}

// innerDomains ranks the sockets or the NUMA nodes, whichever lie inside the other.
func (k *picker) innerDomains(list []domain) []domain {
	if k.socketsHoldNUMA() {
		return k.numaNodes(list)
	}
	return k.sockets(list)
}

// coresIn appends the cores of a domain that have free threads, by lowest thread.
func (k *picker) coresIn(list []domain, parent domain) []domain {
	for _, i := range k.p.View.Cores {
		if core := &k.m.Cores[i]; core.Cells&parent.Cells != 0 {
			if free := core.CPUs.Overlap(k.free); free > 0 && core.CPUs.Overlap(parent.CPUs) > 0 {
				list = append(list, domain{core, free})
			}
		}
	}
	return list
}

func (k *picker) takeNUMANodes() { k.takeIdle(k.numaNodes(make([]domain, 0, smallList))) }

func (k *picker) takeIdle(domains []domain) {
	for _, d := range domains {
		if d.free <= k.need && d.free == d.CPUs.Len() {
			k.take(d.CPUs)
		}
	}
}

// takeSockets judges a socket idle by the average size of sockets, as takeCores
// does a core. Where sizes differ, the kubelet so takes CPUs that are not free.
func (k *picker) takeSockets() {
	average := len(k.m.CPUs) / len(k.m.Sockets)
	if k.need < average {
		return
	}
	for _, socket := range k.sockets(make([]domain, 0, smallList)) {
		if socket.free == average && socket.CPUs.Len() <= k.need {
			k.take(socket.CPUs)
		}
	}
}

func (k *picker) takeCores() {
	threads, ids := threadsPerCore(k.m), make([]int, 0, 4*smallList)
	cores := make([]domain, 0, 4*smallList)
	for _, parent := range k.innerDomains(make([]domain, 0, smallList)) {
		if k.need-len(ids) < threads {
			break
		}
		for _, core := range k.coresIn(cores, parent) {
			if core.free == threads && len(ids)+core.CPUs.Len() <= k.need {
				for id := range core.CPUs.All() {
					ids = append(ids, id)
				}
			}
		}
	}
	if len(ids) > 0 {
		k.take(fleet.NewCPUSet(ids...))
	}
}

// takeThreads fills the fullest cores first. With distribute-cpus-across-cores
// it goes by CPU id within a socket, which spreads only where siblings' ids lie far apart.
func (k *picker) takeThreads() {
	order := make([]domain, 0, 4*smallList)
	if k.p.CPUOptions.AcrossCores {
		order = k.sockets(order)
	} else {
		for _, parent := range k.innerDomains(make([]domain, 0, smallList)) {
			start := len(order)
			if start >= k.need {
				break
			}
			order = k.coresIn(order, parent)
			slices.SortStableFunc(order[start:], byFree)
		}
	}
	ids := make([]int, 0, smallList)
	for i := 0; i < len(order) && len(ids) < k.need; i++ {
		for id := range order[i].CPUs.All() {
			if len(ids) < k.need && k.free.Has(id) {
				ids = append(ids, id)
			}
		}
	}
	k.take(fleet.NewCPUSet(ids...))
}

// takeByUncore takes whole uncore caches, and the rest from one cache if one has it.
func (k *picker) takeByUncore() {
	average := len(k.m.CPUs) / len(k.p.View.Uncores)
	for _, uncore := range k.uncores() {
		if k.need >= average {
			k.takeIdle(k.uncores())
		}
		if k.need <= 0 {
			return
		}
		k.takeRestFrom(uncore)
	}
}

// takeRestFrom looks only at the cache's first cores, as many as would do if
// they were idle, so one half-used core among them can rule the cache out.
func (k *picker) takeRestFrom(uncore domain) {
	threads := threadsPerCore(k.m)
	cores := k.coresIn(nil, uncore)
	wanted := ceilDiv(k.need, threads)
	if k.p.RoundsUncoreDown {
		wanted = k.need / threads
	}
	var ids []int
	for _, core := range cores[:min(len(cores), wanted)] {
		ids = slices.AppendSeq(ids, core.CPUs.Intersection(k.free).All())
	}
	if k.need%2 == 1 && threads > 1 && len(ids) > k.need {
		slices.Sort(ids)
		ids = ids[:len(ids)-1]
	}
	if len(ids) == k.need {
		k.take(fleet.NewCPUSet(ids...))
	}
}
