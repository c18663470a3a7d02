package discover

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

func cpuPath(id int) string      { return cpuDir + "/cpu" + strconv.Itoa(id) }
func topologyPath(id int) string { return cpuPath(id) + "/topology" }

// readCPUs builds cores, sockets and L3 groups from sibling sets, because the
// kernel's ids repeat within a package on some machines and are -1 on others.
func (s *sysfs) readCPUs() {
	records := processors(s.cpuinfo)
	s.findOnline(records)
	s.cpuModel = printable(cmp.Or(field(s.cpuinfo, "model name"), field(s.cpuinfo, "cpu model"),
		field(s.cpuinfo, "Processor"), field(s.cpuinfo, "cpu")))
	s.isolated, _ = s.set(cpuDir, "isolated")
	s.isolated = s.isolated.Intersection(s.online)

	packageID := s.lookUp("physical_package_id", records, "physical id")
	coreID := s.lookUp("core_id", records, "core id")
	packages := s.partition(func(cpu int) (fleet.CPUSet, bool) {
		if set, ok := s.set(topologyPath(cpu), "package_cpus", "core_siblings", "package_cpus_list", "core_siblings_list"); ok {
			return set, true
		}
		return alike(s.online, cpu, packageID), true
	})
	cores := s.partition(func(cpu int) (fleet.CPUSet, bool) { return s.coreOf(cpu, packageID, coreID), true })
	caches := s.partition(func(cpu int) (fleet.CPUSet, bool) { return s.l3Of(cpu, cores.groups[cores.of[cpu]]) })

	var firmwareIDs []string
	for _, group := range packages.groups {
		firmwareIDs = append(firmwareIDs, packageID(group.List()[0]))
	}
	socketIDs := s.socketIDs(firmwareIDs)
	for id := range s.online.All() {
		cpu := fleet.CPU{ID: id, Core: cores.of[id], Socket: socketIDs[packages.of[id]], L3: fleet.NoL3}
		if l3, ok := caches.of[id]; ok {
			cpu.L3 = l3
		}
		s.cpus = append(s.cpus, cpu)
	}
	if len(s.cpus) > 0 {
		s.readCPUKinds()
	}
}

// processors splits proc/cpuinfo into its records, by CPU id.
func processors(cpuinfo string) map[int]string {
	records := map[int]string{}
	for record := range strings.SplitSeq(cpuinfo, "\n\n") {
		if id, ok := parseID(field(record, "processor"), fleet.MaxCPUID); ok {
			records[id] = record
		}
	}
	return records
}

func (s *sysfs) findOnline(records map[int]string) {
	listed := s.numbered(cpuDir, "cpu", fleet.MaxCPUID)
	mask, hasMask := s.set(cpuDir, "online")
	var up, described []int
	for _, id := range listed {
		if hasMask && !mask.Has(id) || !hasMask && s.text(cpuPath(id), "online") == "0" {
			continue
		}
		up = append(up, id)
		if s.isDir(topologyPath(id)) {
			described = append(described, id)
		}
	}
	switch {
	case len(described) > 0:
		// The kernel removes an offline CPU's topology, and old ones give no other sign.
		s.online = fleet.NewCPUSet(described...)
	case len(up) > 0:
		s.online = fleet.NewCPUSet(up...)
	case hasMask:
		s.online = mask
	default:
		s.online = fleet.NewCPUSet(slices.Collect(maps.Keys(records))...)
	}
	if len(described) == 0 {
		s.warn("sysfs has no CPU topology; cores and sockets are taken from proc/cpuinfo, as far as it tells")
	}
	if lost := mask.Difference(s.online); !lost.IsEmpty() {
		s.warn("CPUs %s are listed as online but have no topology; they are treated as offline", lost)
	}
	present, _ := s.set(cpuDir, "present")
	s.offline = present.Union(fleet.NewCPUSet(listed...)).Difference(s.online)
}

// lookUp returns a function that gives a CPU's id of some kind, from its
// topology or else from proc/cpuinfo, reading each once.
func (s *sysfs) lookUp(file string, records map[int]string, key string) func(cpu int) string {
	known := map[int]string{}
	return func(cpu int) string {
		if _, ok := known[cpu]; !ok {
			known[cpu] = cmp.Or(s.text(topologyPath(cpu), file), field(records[cpu], key))
		}
		return known[cpu]
	}
}

// alike returns the CPUs among some that have the same id as cpu.
func alike(among fleet.CPUSet, cpu int, id func(cpu int) string) fleet.CPUSet {
	return fleet.NewCPUSet(slices.DeleteFunc(among.List(), func(other int) bool { return id(other) != id(cpu) })...)
}

func (s *sysfs) coreOf(cpu int, packageID, coreID func(int) string) fleet.CPUSet {
	siblings, ok := s.set(topologyPath(cpu), "core_cpus", "thread_siblings", "core_cpus_list", "thread_siblings_list")
	switch {
	case ok && siblings.Len() > 1 && s.hasComputeUnits():
		return alike(siblings, cpu, coreID)
	case ok:
		return siblings
	case coreID(cpu) == "" || coreID(cpu) == "-1":
		return fleet.NewCPUSet(cpu)
	default:
		return alike(alike(s.online, cpu, packageID), cpu, coreID)
	}
}

// hasComputeUnits reports AMD's families 15h and 16h, where the kernel lists
// the separate cores of a module as thread siblings.
func (s *sysfs) hasComputeUnits() bool {
	first, _, _ := strings.Cut(s.cpuinfo, "\n\n")
	family := field(first, "cpu family")
	return field(first, "vendor_id") == "AuthenticAMD" && (family == "21" || family == "22")
}

func (s *sysfs) l3Of(cpu int, core fleet.CPUSet) (fleet.CPUSet, bool) {
	for _, name := range s.names(cpuPath(cpu), "cache") {
		dir := cpuPath(cpu) + "/cache/" + name
		if s.text(dir, "level") != "3" || s.text(dir, "type") == "Instruction" {
			continue
		}
		shared, ok := s.set(dir, "shared_cpu_map", "shared_cpu_list")
		if ok && shared.IsEmpty() {
			// Itanium leaves the mask of a core's private cache empty.
			return core, true
		}
		if ok {
			return shared, true
		}
	}
	return fleet.CPUSet{}, false
}

// grouping divides CPUs into disjoint groups, in the order of their first CPUs.
type grouping struct {
	groups []fleet.CPUSet
	of     map[int]int
}

// partition groups the online CPUs. Where sibling sets overlap, the first claim wins.
func (s *sysfs) partition(siblings func(cpu int) (fleet.CPUSet, bool)) grouping {
	g := grouping{of: map[int]int{}}
	left := s.online
	for cpu := range s.online.All() {
		if !left.Has(cpu) {
			continue
		}
		claimed, ok := siblings(cpu)
		if !ok {
			continue
		}
		claimed = claimed.Intersection(s.online).Union(fleet.NewCPUSet(cpu))
		group := claimed.Intersection(left)
		if !group.Equal(claimed) {
			s.warn("CPU %d names siblings (%s) that do not name it; it is grouped as %s", cpu, claimed, group)
		}
		for id := range group.All() {
			g.of[id] = len(g.groups)
		}
		g.groups = append(g.groups, group)
		left = left.Difference(group)
	}
	return g
}

// socketIDs keeps the firmware's package ids if they tell the packages apart, and else counts from 0.
func (inv *inventory) socketIDs(firmware []string) []int {
	ids := make([]int, 0, len(firmware))
	for _, text := range firmware {
		if id, ok := parseID(text, math.MaxInt32); ok && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	if len(ids) == len(firmware) {
		return ids
	}
	if len(firmware) > 1 {
		inv.warn("package ids are missing or repeated; the %d sockets are numbered from 0", len(firmware))
	}
	ids = ids[:len(firmware)]
	for i := range ids {
		ids[i] = i
	}
	return ids
}
