package discover

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// noNode marks a CPU that no NUMA node has claimed yet.
const noNode = -1

func nodePath(id int) string { return nodeDir + "/node" + strconv.Itoa(id) }

func (s *sysfs) readNodes() {
	ids := s.numbered(nodeDir, "node", fleet.MaxNUMAID)
	meminfo := s.text("proc/meminfo")
	if len(ids) == 0 {
		// A kernel without NUMA support has one memory, and every CPU is on node 0 already.
		s.nodes = []fleet.NUMANode{{Kind: fleet.MemoryDRAM}}
		if !s.readMemory(&s.nodes[0], meminfo, "sys/kernel/mm/hugepages", meminfo) {
			s.warn("proc/meminfo gives no memory figure; no memory is offered")
		}
		return
	}
	claims := map[int][]int{}
	var unknown []int
	for _, id := range ids {
		node := fleet.NUMANode{ID: id, Kind: fleet.MemoryDRAM, Distances: s.readDistances(id, ids)}
		own := s.text(nodePath(id), "meminfo")
		if own == "" && len(ids) == 1 {
			own = meminfo
		}
		if !s.readMemory(&node, own, nodePath(id)+"/hugepages", meminfo) {
			unknown = append(unknown, id)
		}
		cpus, _ := s.set(nodePath(id), "cpumap", "cpulist")
		if cpus.IsEmpty() && node.MemoryBytes > 0 {
			node.Kind = fleet.MemoryExpansion
		}
		for cpu := range cpus.All() {
			claims[cpu] = append(claims[cpu], id)
		}
		s.nodes = append(s.nodes, node)
	}
	if len(unknown) > 0 {
		s.warn("no memory figure for NUMA node %s; no memory is offered there", fleet.NewCPUSet(unknown...))
	}
	s.assignCPUs(claims)
}

// readMemory fills in a node's memory and huge pages, and reports whether its size is known.
func (s *sysfs) readMemory(node *fleet.NUMANode, meminfo, pagesDir, systemMeminfo string) bool {
	sizes := s.names(pagesDir)
	for _, name := range sizes {
		size, _ := parseSize(strings.TrimPrefix(name, "hugepages-"), "kB")
		addPages(node, size, s.text(pagesDir, name, "nr_hugepages"))
	}
	if len(sizes) == 0 {
		// Old kernels have one page size, and count it in meminfo.
		size, _ := parseSize(field(systemMeminfo, "Hugepagesize"), "kB")
		addPages(node, size, field(meminfo, "HugePages_Total"))
	}
	var known bool
	node.MemoryBytes, known = parseSize(field(meminfo, "MemTotal"), "kB")
	return known
}

func addPages(node *fleet.NUMANode, size int64, count string) {
	pages, _ := parseID(count, math.MaxInt32)
	if size == 0 || pages == 0 {
		return
	}
	if node.Hugepages == nil {
		node.Hugepages = map[int64]int64{}
	}
	node.Hugepages[size] = int64(pages)
}

// readDistances reads a row whose columns follow the list of nodes, not their ids.
func (s *sysfs) readDistances(id int, ids []int) map[int]int {
	row := strings.Fields(s.text(nodePath(id), "distance"))
	if len(row) == 0 {
		return nil
	}
	for _, list := range []string{"online", "possible"} {
		if len(ids) != len(row) {
			set, _ := s.set(nodeDir, list)
			ids = set.List()
		}
	}
	distances := map[int]int{}
	for i := range min(len(row), len(ids)) {
		if distance, ok := parseID(row[i], math.MaxInt32); ok {
			distances[ids[i]] = distance
		}
	}
	if len(distances) != len(row) || len(ids) != len(row) {
		s.warn("the NUMA distances do not match the list of nodes; they are ignored")
		return nil
	}
	return distances
}

// assignCPUs gives each CPU the one node that claims it. Where none or several
// do, its core's choice or else its own link decides.
func (s *sysfs) assignCPUs(claims map[int][]int) {
	var disputed, unclaimed []int
	nodeOfCore := map[int]int{}
	for i := range s.cpus {
		cpu := &s.cpus[i]
		claimants := claims[cpu.ID]
		if len(claimants) == 1 {
			cpu.NUMA, nodeOfCore[cpu.Core] = claimants[0], claimants[0]
			continue
		}
		if len(claimants) == 0 {
			unclaimed = append(unclaimed, cpu.ID)
		} else {
			disputed = append(disputed, cpu.ID)
		}
		if _, ok := nodeOfCore[cpu.Core]; !ok {
			nodeOfCore[cpu.Core] = s.linkedNode(cpu.ID, claimants)
		}
		cpu.NUMA = nodeOfCore[cpu.Core]
	}
	if len(disputed) > 0 {
		s.warn("several NUMA nodes claim CPUs %s; each is counted in one", fleet.NewCPUSet(disputed...))
	}
	s.adoptOrphans(unclaimed)
}

func (s *sysfs) linkedNode(cpu int, claimants []int) int {
	for _, id := range s.numbered(cpuPath(cpu), "node", fleet.MaxNUMAID) {
		if len(claimants) == 0 || slices.Contains(claimants, id) {
			return id
		}
	}
	if len(claimants) > 0 {
		return claimants[0]
	}
	return noNode
}

// adoptOrphans houses the CPUs that no node claims: in the node that they name,
// in their socket's, or in a new one without memory.
func (inv *inventory) adoptOrphans(unclaimed []int) {
	if len(unclaimed) == 0 {
		return
	}
	nodeOfSocket := map[int]int{}
	for _, cpu := range slices.Backward(inv.cpus) {
		if cpu.NUMA != noNode {
			nodeOfSocket[cpu.Socket] = cpu.NUMA
		}
	}
	spare := 0
	for len(nodeOfSocket) > 0 && inv.node(spare) != nil && spare < fleet.MaxNUMAID {
		spare++
	}
	if len(nodeOfSocket) == 0 && len(inv.nodes) > 0 {
		// No node claims anything, so a new one would be no truer than the first.
		spare = inv.nodes[0].ID
	}
	var homes []int
	for i := range inv.cpus {
		cpu := &inv.cpus[i]
		if _, ok := slices.BinarySearch(unclaimed, cpu.ID); !ok {
			continue
		}
		if cpu.NUMA == noNode {
			cpu.NUMA = spare
			if id, ok := nodeOfSocket[cpu.Socket]; ok {
				cpu.NUMA = id
			}
		}
		if inv.node(cpu.NUMA) == nil {
			inv.nodes = append(inv.nodes, fleet.NUMANode{ID: cpu.NUMA})
		}
		inv.node(cpu.NUMA).Kind = fleet.MemoryDRAM
		homes = append(homes, cpu.NUMA)
	}
	inv.warn("no NUMA node claims CPUs %s; they are counted in node %s", fleet.NewCPUSet(unclaimed...), fleet.NewCPUSet(homes...))
}
