package observe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// evidence is what a kubelet's checkpoints and replies give away about its settings.
type evidence struct {
	cpuPolicy, memoryPolicy string
	// allocatableCPUs can be given out exclusively, and sharedCPUs are the pool of all other containers.
	allocatableCPUs, sharedCPUs fleet.CPUSet
	// reservedMemory is keyed by NUMA id.
	reservedMemory map[int]fleet.Resources
}

// Contradictions lists the ways in which the kubelet shows that it does not run
// with these settings. It shows nothing of the Topology Manager's.
func (s *State) Contradictions(machine *fleet.Machine, c *fleet.KubeletConfig) []string {
	policy, supply, err := kubelet.Compile(machine, c)
	if err != nil || s.evidence == nil {
		return nil // The server refuses settings that do not compile, and says why.
	}
	var found []string
	compare := func(what, running, configured string) bool {
		if running != configured {
			found = append(found, fmt.Sprintf("%s is %.200s in the kubelet and %.200s in the settings", what, cmp.Or(running, "empty"), cmp.Or(configured, "empty")))
		}
		return running == configured
	}
	e := s.evidence
	if compare("cpuManagerPolicy", e.cpuPolicy, cmp.Or(c.CPUManagerPolicy, "none")) && policy.StaticCPU &&
		compare("the set of allocatable CPUs", e.allocatableCPUs.String(), supply.CPUs.String()) {
		compare("strict-cpu-reservation", fmt.Sprint(e.sharedCPUs.Overlap(policy.Reserved) == 0), fmt.Sprint(policy.CPUOptions.StrictReservation))
	}
	if compare("memoryManagerPolicy", e.memoryPolicy, cmp.Or(c.MemoryManagerPolicy, "None")) && policy.StaticMemory {
		for _, id := range slices.Sorted(maps.Keys(e.reservedMemory)) {
			compare(fmt.Sprint("reservedMemory of NUMA node ", id), e.reservedMemory[id].String(), c.ReservedMemory[id].String())
		}
	}
	return found
}
