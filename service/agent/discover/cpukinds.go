package discover

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// cpuTraits is what a source says about a CPU that can tell its kind. Zero is unknown.
type cpuTraits struct {
	// kind is set where the processor itself says.
	kind fleet.CPUKind
	// capacity is the scheduler's rating, and frequency the highest that the CPU reaches.
	capacity, frequency int64
}

// efficiencyPercent is the part of the fastest CPU's figure below which a CPU
// is an efficiency core. Cores of one kind differ too, by a few percent, where
// the maker favours the best of them.
const efficiencyPercent = 80

// setCPUKinds uses the first trait that every CPU has and that tells two kinds
// apart. On a machine whose cores are all alike it sets no kind.
func (inv *inventory) setCPUKinds(traitsOf func(cpu int) cpuTraits) {
	n := len(inv.cpus)
	stated, capacities, frequencies := make([]fleet.CPUKind, n), make([]int64, n), make([]int64, n)
	for i, cpu := range inv.cpus {
		traits := traitsOf(cpu.ID)
		stated[i], capacities[i], frequencies[i] = traits.kind, traits.capacity, traits.frequency
	}
	for _, kinds := range [][]fleet.CPUKind{stated, kindsBySpeed(capacities), kindsBySpeed(frequencies)} {
		if slices.Contains(kinds, "") || !slices.Contains(kinds, fleet.CPUPerformance) || !slices.Contains(kinds, fleet.CPUEfficiency) {
			continue
		}
		for i := range inv.cpus {
			inv.cpus[i].Kind = kinds[i]
		}
		return
	}
}

func kindsBySpeed(speeds []int64) []fleet.CPUKind {
	kinds, fastest := make([]fleet.CPUKind, len(speeds)), slices.Max(speeds)
	for i, speed := range speeds {
		switch {
		case speed == 0:
		case float64(speed) < float64(fastest)*efficiencyPercent/100:
			kinds[i] = fleet.CPUEfficiency
		default:
			kinds[i] = fleet.CPUPerformance
		}
	}
	return kinds
}

// readCPUKinds starts from the performance monitoring units, of which Intel's hybrid processors have one for each kind of core.
func (s *sysfs) readCPUKinds() {
	stated := map[int]fleet.CPUKind{}
	for unit, kind := range map[string]fleet.CPUKind{"cpu_core": fleet.CPUPerformance, "cpu_atom": fleet.CPUEfficiency, "cpu_lowpower": fleet.CPUEfficiency} {
		cpus, _ := fleet.ParseCPUSet(s.text("sys/devices", unit, "cpus"))
		for id := range cpus.All() {
			stated[id] = kind
		}
	}
	s.setCPUKinds(func(cpu int) cpuTraits {
		capacity, _ := parseCount(s.text(cpuPath(cpu), "cpu_capacity"))
		frequency, _ := parseCount(s.text(cpuPath(cpu), "cpufreq/cpuinfo_max_freq"))
		return cpuTraits{stated[cpu], capacity, frequency}
	})
}

var hwlocCoreTypes = map[string]fleet.CPUKind{"IntelCore": fleet.CPUPerformance, "IntelAtom": fleet.CPUEfficiency, "IntelLowPower": fleet.CPUEfficiency}

func (h *hwloc) readCPUKinds() {
	traits := map[int]cpuTraits{}
	for kind := range h.topology.named("cpukind") {
		cpus, _ := parseMask(kind.get("cpuset"))
		capacity, _ := parseCount(kind.info("LinuxCapacity"))
		frequency, _ := parseCount(kind.info("FrequencyMaxMHz"))
		for id := range cpus.All() {
			traits[id] = cpuTraits{hwlocCoreTypes[kind.info("CoreType")], capacity, frequency}
		}
	}
	h.setCPUKinds(func(cpu int) cpuTraits { return traits[cpu] })
}
