package kubelet

import "github.com/topoplace/topoplace/service/fleet"

// cpuHints counts reserved CPUs toward the preferred width, as the kubelet does.
func (a *admission) cpuHints(count int) hintSet {
	view := &a.node.Kubelet.View
	set := hintSet{open: view.CPUCells}
	byCells := make([]numaAmount, len(view.NUMA))
	for i, node := range view.NUMA {
		spare := node.CPUs.Overlap(a.reusableCPUs)
		if spare > 0 {
			set.reused = append(set.reused, node.Cells)
		}
		byCells[i] = numaAmount{node.Cells, int64(node.CPUs.Overlap(a.freeCPUs)+spare) * fleet.Whole, int64(node.CPUs.Len()) * fleet.Whole}
	}
	set.supplies = []resourceSupply{{fleet.ResourceCPU, int64(count) * fleet.Whole, byCells}}
	set.setWidth(set.open, a.budget)
	if a.node.Kubelet.CPUOptions.AlignBySocket {
		set.sockets = ceilDiv(set.width, len(view.NUMA)/len(a.node.Machine.Sockets))
	}
	return set
}

// allocateCPUs takes what it can within the hint and the rest from anywhere.
// An init container's CPUs may be reused, but are not favoured and stay held.
func (a *admission) allocateCPUs(c *fleet.Container, got *fleet.ContainerAllocation, h hint) *rejection {
	count := exclusiveCPUs(a.node.Node, a.shape, c)
	if count == 0 {
		return nil
	}
	if r := a.checkFullCores(count); r != nil {
		return r
	}
	m, policy := a.node.Machine, a.node.Kubelet
	usable := a.freeCPUs.Union(a.reusableCPUs)
	if usable.Len() < count {
		return cpuRejection(tooFewUnits, count, usable.Len())
	}
	near := usable.Intersection(a.cpusNear(h.cells))
	cpus, ok := pickCPUs(m, policy, near, min(count, near.Len()), a.budget)
	if ok && cpus.Len() < count {
		var rest fleet.CPUSet
		rest, ok = pickCPUs(m, policy, usable.Difference(cpus), count-cpus.Len(), a.budget)
		cpus = cpus.Union(rest)
	}
	if !ok {
		return cpuRejection(noEvenSpread, count, usable.Len())
	}
	got.CPUs, a.freeCPUs = cpus, a.freeCPUs.Difference(cpus)
	if c.Role == fleet.RoleInit {
		a.reusableCPUs = a.reusableCPUs.Union(cpus)
	} else {
		a.reusableCPUs = a.reusableCPUs.Difference(cpus)
	}
	return nil
}

// checkFullCores only counts. It overlooks an init container's reusable CPUs, and
// does not stop the picker from taking the siblings of reserved threads.
func (a *admission) checkFullCores(count int) *rejection {
	policy := a.node.Kubelet
	if !policy.CPUOptions.FullCores {
		return nil
	}
	onFreeCores := a.freeCPUs.Len() - a.freeCPUs.Overlap(policy.ReservedCores)
	switch {
	case count%threadsPerCore(a.node.Machine) != 0:
		return cpuRejection(partialCore, count, onFreeCores)
	case count > onFreeCores:
		return cpuRejection(tooFewCores, count, onFreeCores)
	}
	return nil
}

func cpuRejection(kind rejectionKind, need, free int) *rejection {
	return &rejection{kind: kind, resource: fleet.ResourceCPU, need: int64(need) * fleet.Whole, free: int64(free) * fleet.Whole}
}

// cpusNear returns the CPUs of the cells, or with align-by-socket of their sockets.
func (a *admission) cpusNear(cells fleet.CellMask) fleet.CPUSet {
	policy := a.node.Kubelet
	groups := policy.View.NUMA
	if policy.CPUOptions.AlignBySocket {
		groups = a.node.Machine.Sockets
	}
	var cpus fleet.CPUSet
	for i := range groups {
		if groups[i].Cells&cells&policy.View.CPUCells != 0 {
			cpus = cpus.Union(groups[i].CPUs)
		}
	}
	return cpus
}
