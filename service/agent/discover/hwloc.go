package discover

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// hwloc reads the XML that lstopo writes, in formats 1 to 3.
type hwloc struct {
	*inventory
	topology, machine *element
	objects           map[string][]*element
	// byIndex finds the unit of a PCI or OS device by the gp_index that matrices use.
	byIndex map[string]*unit
}

func (inv *inventory) readHwloc(text string) error {
	topology, err := parseXML(text)
	if err != nil {
		return err
	}
	version := topology.get("version")
	if major, _, _ := strings.Cut(version, "."); !slices.Contains([]string{"", "1", "2", "3"}, major) {
		return fmt.Errorf("hwloc XML format %.20q is not supported; export it with lstopo --export-xml-flags v2", version)
	}
	h := &hwloc{inventory: inv, topology: topology, objects: map[string][]*element{}, byIndex: map[string]*unit{}}
	topology.collect(h.objects)
	if n := len(h.objects["Machine"]); n != 1 {
		return fmt.Errorf("the file must describe one machine, but has %d Machine objects", n)
	}
	h.machine = h.objects["Machine"][0]
	for _, read := range []func() error{h.readCPUs, h.readNodes, h.readDevices, h.readMatrices} {
		if err := read(); err != nil {
			return err
		}
	}
	return nil
}

func (h *hwloc) readCPUs() error {
	online, err := parseMask(h.machine.get("online_cpuset")) // Only format 1 lists offline CPUs as objects.
	if err != nil {
		return err
	}
	var cores, packages, caches numbering
	var ids []int
	for _, pu := range h.objects["PU"] {
		id, ok := parseID(pu.get("os_index"), fleet.MaxCPUID)
		if !ok || slices.Contains(ids, id) {
			return fmt.Errorf("the PU with os_index %.20q is listed twice, or is not from 0 to %d", pu.get("os_index"), fleet.MaxCPUID)
		}
		if !online.IsEmpty() && !online.Has(id) {
			continue
		}
		cpu := fleet.CPU{ID: id, Core: cores.of(cmp.Or(pu.above("Core"), pu)), Socket: packages.of(pu.above("Package")), L3: fleet.NoL3}
		if cache := pu.above("L3Cache"); cache != nil {
			cpu.L3 = caches.of(cache)
		}
		h.cpus, ids = append(h.cpus, cpu), append(ids, id)
	}
	if len(h.cpus) == 0 {
		return errors.New("the file has no PU objects, so its cores and threads are unknown; export it again with lstopo --whole-io and no filter")
	}
	if len(h.objects["Core"]) == 0 {
		h.warn("the file has no Core objects; each thread counts as a core")
	}
	h.nameSockets(packages.seen)
	h.readCPUKinds()
	slices.SortFunc(h.cpus, func(a, b fleet.CPU) int { return cmp.Compare(a.ID, b.ID) })
	if complete, err := parseMask(h.machine.get("complete_cpuset")); err == nil {
		h.offline = complete.Difference(fleet.NewCPUSet(ids...))
	}
	if !h.offline.IsEmpty() {
		h.warn("CPUs %s were offline or hidden from lstopo; --disallowed includes hidden ones", h.offline)
	}
	return nil
}

func (h *hwloc) nameSockets(packages []*element) {
	var firmwareIDs []string
	for _, object := range packages {
		firmwareIDs = append(firmwareIDs, object.get("os_index"))
	}
	ids := h.socketIDs(firmwareIDs)
	for i, cpu := range h.cpus {
		h.cpus[i].Socket = ids[cpu.Socket]
	}
	h.cpuModel = printable(cmp.Or(packages[0].info("CPUModel"), h.machine.info("CPUModel")))
}

// numbering counts objects in the order in which they are met.
type numbering struct{ seen []*element }

func (n *numbering) of(e *element) int {
	for i, other := range slices.Backward(n.seen) {
		if other == e {
			return i
		}
	}
	n.seen = append(n.seen, e)
	return len(n.seen) - 1
}

// nodeClaim is the CPUs that hwloc puts near a node. Memory without CPUs of its
// own has those of a neighbour, so the most local ordinary memory owns a CPU.
type nodeClaim struct {
	id, rank int
	cpus     fleet.CPUSet
}

func (h *hwloc) readNodes() error {
	if len(h.objects["NUMANode"]) == 0 {
		// Format 1 gives a machine without NUMA its memory directly.
		h.nodes = []fleet.NUMANode{h.readNode(0, h.machine)}
		return nil
	}
	var claims []nodeClaim
	for _, object := range h.objects["NUMANode"] {
		id, ok := parseID(object.get("os_index"), fleet.MaxNUMAID)
		if !ok || h.node(id) != nil {
			return fmt.Errorf("the NUMANode with os_index %.20q is listed twice, or is not from 0 to %d", object.get("os_index"), fleet.MaxNUMAID)
		}
		cpus, err := parseMask(object.get("cpuset"))
		if err != nil {
			return fmt.Errorf("NUMANode %d: %w", id, err)
		}
		h.nodes = append(h.nodes, h.readNode(id, object))
		claim := nodeClaim{id: id, rank: cpus.Len(), cpus: cpus}
		if subtype := object.get("subtype"); subtype != "" && subtype != "DRAM" {
			claim.rank += fleet.MaxCPUID + 1
		}
		claims = append(claims, claim)
	}
	h.assignCPUs(claims)
	for i, object := range h.objects["NUMANode"] {
		node := &h.nodes[i]
		if !h.hasCPUs(node.ID) && node.MemoryBytes > 0 {
			node.Kind = fleet.MemoryExpansion
		}
		if object.get("subtype") == "GPUMemory" {
			h.markGPUMemory(node.ID)
		}
	}
	return nil
}

func (h *hwloc) readNode(id int, object *element) fleet.NUMANode {
	node := fleet.NUMANode{ID: id, Kind: fleet.MemoryDRAM}
	node.MemoryBytes, _ = parseCount(object.get("local_memory"))
	if node.MemoryBytes == 0 {
		h.warn("no memory figure for NUMA node %d; no memory is offered there", id)
	}
	// The smallest page size is the ordinary one.
	smallest := int64(math.MaxInt64)
	for pages := range object.named("page_type") {
		size, _ := parseCount(pages.get("size"))
		addPages(&node, size, pages.get("count"))
		smallest = min(smallest, size)
	}
	delete(node.Hugepages, smallest)
	return node
}

func (h *hwloc) assignCPUs(claims []nodeClaim) {
	slices.SortFunc(claims, func(a, b nodeClaim) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.id, b.id)) })
	var unclaimed []int
	for i, cpu := range h.cpus {
		if at := slices.IndexFunc(claims, func(c nodeClaim) bool { return c.cpus.Has(cpu.ID) }); at >= 0 {
			h.cpus[i].NUMA = claims[at].id
		} else {
			h.cpus[i].NUMA, unclaimed = noNode, append(unclaimed, cpu.ID)
		}
	}
	h.adoptOrphans(unclaimed)
}

// readLatencies reads format 1's distances: ratios to a base, between the nodes in document order.
func (h *hwloc) readLatencies() {
	n := len(h.objects["NUMANode"])
	for matrix := range h.machine.named("distances") {
		base, _ := strconv.ParseFloat(matrix.get("latency_base"), 64)
		var values []int64
		for latency := range matrix.named("latency") {
			ratio, _ := strconv.ParseFloat(latency.get("value"), 64)
			if value := math.Round(ratio * base); value > 0 && value <= math.MaxInt32 {
				values = append(values, int64(value))
			}
		}
		if len(values) != n*n {
			h.warn("a distance matrix does not match the list of NUMA nodes; it is ignored")
			continue
		}
		for i, value := range values {
			h.setDistance(h.nodes[i/n].ID, h.nodes[i%n].ID, value)
		}
	}
}

func (h *hwloc) setDistance(from, to int, distance int64) {
	node := h.node(from)
	if node == nil || distance > math.MaxInt32 {
		return
	}
	if node.Distances == nil {
		node.Distances = map[int]int{}
	}
	node.Distances[to] = int(distance)
}
