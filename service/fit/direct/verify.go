package direct

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// CheckPrediction tests what a kubelet is predicted to choose against the
// hardware that a shape names, which a kubelet cannot be asked for.
func CheckPrediction(m *fleet.Machine, s *fleet.Shape, a *fleet.Allocation) *fleet.Refusal {
	for _, resource := range s.LinkedDevices {
		if !m.Joined(m.Granted(a.Devices, resource)) {
			return unlinked(s, resource)
		}
	}
	return cmp.Or(checkPredictedCPUs(m, s, a.CPUs), checkPredictedMemory(m, s, a))
}

func checkPredictedCPUs(m *fleet.Machine, s *fleet.Shape, cpus fleet.CPUSet) *fleet.Refusal {
	if s.ExclusiveCPUs == 0 {
		return nil
	}
	refuse := func(cause fleet.Cause, need string) *fleet.Refusal {
		but := "the kubelet would pick CPUs " + cpus.String()
		if cpus.IsEmpty() {
			but = "the kubelet would give no exclusive CPUs"
		}
		return &fleet.Refusal{Cause: cause, Resource: fleet.ResourceCPU, Message: "needs " + need + ", but " + but}
	}
	// CPUs that are not pinned may be any of the machine's.
	runsOn := cpus
	if cpus.IsEmpty() {
		runsOn = m.Online
	}
	if !runsOn.IsSubsetOf(m.CPUsOfKind(s.CPUKind)) {
		return refuse(fleet.CauseInsufficient, "CPUs of the kind "+string(s.CPUKind))
	}
	if !s.WholeL3 {
		return nil
	}
	if groups, _ := withL3Groups(m, cpus); cpus.IsEmpty() || !groups.Equal(cpus) {
		return refuse(fleet.CauseWholeCores, "L3 groups of its own")
	}
	return nil
}

func checkPredictedMemory(m *fleet.Machine, s *fleet.Shape, a *fleet.Allocation) *fleet.Refusal {
	if s.MemoryKind == "" {
		return nil
	}
	var others fleet.CellMask
	for cell := range (m.AllCells() &^ m.CellsOfKind(s.MemoryKind)).All() {
		if len(m.Cells[cell].Memory) > 0 {
			others |= fleet.OneCell(cell)
		}
	}
	// Memory that is not pinned may lie on any NUMA node.
	mayUseOthers := func(c fleet.ContainerAllocation) bool {
		return cmp.Or(m.CellsOf(c.MemoryNUMA), m.AllCells())&others != 0
	}
	if !slices.ContainsFunc(a.Containers, mayUseOthers) {
		return nil
	}
	return &fleet.Refusal{Cause: fleet.CauseInsufficient, Resource: fleet.ResourceMemory, Message: fmt.Sprintf(
		"needs memory of the kind %s, but the kubelet would not keep it off NUMA nodes %s", s.MemoryKind, fleet.NewCPUSet(m.NUMAIDs(others)...))}
}
