package fleettest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Rand returns the random source for a seed.
func Rand(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// OneOf picks one of the choices.
func OneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// RandomMachine returns the text of a small, uneven machine: up to 4 NUMA
// nodes with sparse ids, of which some lack CPUs, memory or devices.
func RandomMachine(r *rand.Rand) string {
	cells := make([]string, 1+r.IntN(4))
	threads, perSocket := 1+r.IntN(2), 1+r.IntN(2)
	for i := range cells {
		cores := r.IntN(5)
		if i == 0 {
			cores++
		}
		cells[i] = fmt.Sprintf("id=%d socket=%d cpu=%d threads=%d l3=%d memory=%dGi hugepages-1Gi=%dGi gpu=%d nic=%d switches=%d model=%s",
			i*3, i/perSocket, cores*threads, threads, 2*threads, OneOf(r, 0, 8, 8, 16), OneOf(r, 0, 0, 2),
			r.IntN(4), r.IntN(3), r.IntN(3), OneOf(r, "a", "a", "b"))
	}
	return strings.Join(cells, " | ")
}

// RandomShape returns the text of a shape that often, but not always, fits on a RandomMachine.
func RandomShape(r *rand.Rand) string {
	cpu := func() string {
		return OneOf(r, "cpu=1", "cpu=1", "cpu=2", "cpu=3", "cpu=4", "cpu=7", "cpu=500m", "cpu=1500m")
	}
	var text string
	for range OneOf(r, 0, 0, 0, 1, 2) {
		text += fmt.Sprintf("%s %s %s | ", OneOf(r, "init", "sidecar"), cpu(), OneOf(r, "", "", "gpu=1"))
	}
	return text + strings.Join([]string{
		cpu(),
		OneOf(r, "memory=1Gi", "memory=2Gi", "memory=5Gi", "memory=12Gi"),
		OneOf(r, "", "", "", "", "", "hugepages-1Gi=1Gi", "hugepages-1Gi=3Gi"),
		OneOf(r, "", "", "", "", "gpu=1", "gpu=2", "gpu=3", "gpu=300m", "gpu=600m", "gpu=1 model=b",
			"gpu=2 nic=2 pair=pcie-switch", "gpu=2 nic=1 pair=numa-node", "gpu=1 nic=2 pair=root-complex?"),
		OneOf(r, "", "", "", "", "whole-cores", "burstable"),
		string(OneOf(r, alignments...)),
	}, " ")
}

// Churn tries to add so many random members to a node, and now and then removes one.
func Churn(r *rand.Rand, n *fleet.NodeState, tries int) *fleet.NodeState {
	for i := range tries {
		if m, refusal := Member(n, fmt.Sprintf("%s-churn-%d", n.Name, i), Workload(RandomShape(r))); refusal == nil {
			n = fit.Add(n, m)
		}
		if len(n.Members) > 0 && r.IntN(4) == 0 {
			n = fit.Remove(n, OneOf(r, n.Members...))
		}
	}
	return n
}

// RandomHardware is a RandomMachine that also has kinds of CPU and memory, GPUs
// of two sizes, and NVLink between some of them.
func RandomHardware(r *rand.Rand) *fleet.Machine {
	h := Hardware(RandomMachine(r))
	for i, cpu := range h.CPUs {
		h.CPUs[i].Kind = OneOf(r, fleet.CPUPerformance, fleet.CPUPerformance, fleet.CPUEfficiency)
		if i > 0 && h.CPUs[i-1].Core == cpu.Core {
			h.CPUs[i].Kind = h.CPUs[i-1].Kind
		}
	}
	for i := range h.NUMANodes {
		h.NUMANodes[i].Kind = OneOf(r, fleet.MemoryDRAM, fleet.MemoryDRAM, fleet.MemoryDRAM, fleet.MemoryExpansion)
	}
	for i, d := range h.Devices {
		if d.Resource != GPU {
			continue
		}
		h.Devices[i].Attributes = maps.Clone(d.Attributes)
		h.Devices[i].Attributes[fleet.AttributeMemory] = strconv.FormatInt(OneOf[int64](r, 24<<30, 80<<30), 10)
		for _, earlier := range h.Devices[:i] {
			if earlier.Resource == GPU && r.IntN(3) == 0 {
				h.Links = append(h.Links, fleet.Link{A: earlier.DeviceRef, B: d.DeviceRef, Kind: fleet.LinkNVLink})
			}
		}
	}
	return must(fleet.NewMachine(h))
}

// RandomHardwareShape returns the text of a one-container shape that names what RandomHardware has.
func RandomHardwareShape(r *rand.Rand) string {
	return strings.Join([]string{
		OneOf(r, "cpu=1", "cpu=2", "cpu=3", "cpu=4", "cpu=6", "cpu=1500m"),
		OneOf(r, "memory=1Gi", "memory=4Gi", "memory=10Gi"),
		OneOf(r, "", "", "", "whole-l3", "whole-cores"),
		OneOf(r, "", "", "", "", "cpu-kind=performance", "cpu-kind=efficiency"),
		OneOf(r, "", "", "", "", "memory-kind=dram", "memory-kind=expansion"),
		OneOf(r, "", "gpu=1", "gpu=2", "gpu=3", "gpu=4", "gpu=2 linked", "gpu=3 linked", "gpu-memory=4Gi", "gpu-memory=20Gi", "gpu=1 gpu-memory=30Gi",
			"gpu=2 nic=2 pair=pcie-switch?", "gpu=3 nic=3 pair=pcie-switch?", "gpu=3 nic=2 pair=root-complex?", "gpu=2 nic=1 pair=socket linked"),
		string(OneOf(r, fleet.AlignBestEffort, OneOf(r, alignments...))),
	}, " ")
}
