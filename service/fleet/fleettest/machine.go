// Package fleettest builds machines, nodes, shapes and workloads for tests,
// each from one line of text or from a seed. A mistake in the text panics.
//
//	n := fleettest.Node("n1", "2x cpu=32 memory=256Gi gpu=4 threads=2", "rack=r1")
//	w := fleettest.Workload("4x cpu=16 memory=64Gi gpu=2 single-numa-node", "rack")
//	n = fleettest.Fill(n, "cpu=8 memory=1Gi")
package fleettest

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// The resources that "gpu" and "nic" stand for.
const (
	GPU = "nvidia.com/gpu"
	NIC = "example.com/nic"
)

// Machine is Hardware, checked and indexed.
func Machine(spec string) *fleet.Machine { return must(fleet.NewMachine(Hardware(spec))) }

// Hardware describes NUMA nodes, separated by "|". Each is a list of words:
//
//	2x                 this many equal NUMA nodes
//	cpu=32 threads=2   CPUs, and threads per core; siblings have adjacent ids
//	l3=8               CPUs per L3 group
//	ways=11 classes=4  resctrl, with so many ways in each L3 group; the default is 16 classes
//	efficiency=4       the last CPUs are efficiency cores, and the others performance cores
//	memory=64Gi        ordinary memory; hugepages-1Gi=16Gi comes on top
//	kind=gpu           the kind of memory
//	gpu=4 nic=2        devices gpu0, gpu1 … and nic0 …; model=a100 is the GPUs' attribute
//	gpu-memory=80Gi    the memory of each GPU
//	nvlink=2           NVLink joins each so many consecutive GPUs
//	switches=2         PCIe switches, which share each kind of device evenly
//	id=8 socket=0      by default both are the NUMA node's position
func Hardware(spec string) fleet.Hardware {
	var h fleet.Hardware
	var sockets []int
	for cell := range strings.SplitSeq(spec, "|") {
		w := parseWords(cell)
		for i := range w.count {
			id := w.number("id", len(h.NUMANodes)-i) + i
			socket := w.number("socket", len(h.NUMANodes))
			sockets = append(sockets, socket)
			addCPUs(&h, w, id, socket)
			addDevices(&h, w, id)
			h.NUMANodes = append(h.NUMANodes, numaNode(w, id))
		}
		w.finish()
	}
	for a := range h.NUMANodes {
		for b, other := range h.NUMANodes {
			distance := 21
			if sockets[a] == sockets[b] {
				distance = 12
			}
			h.NUMANodes[a].Distances[other.ID] = distance
		}
		h.NUMANodes[a].Distances[h.NUMANodes[a].ID] = 10
	}
	return h
}

func addCPUs(h *fleet.Hardware, w *words, numa, socket int) {
	first, threads, l3 := len(h.CPUs), w.number("threads", 1), w.number("l3", 0)
	for i := range w.number("cpu", 0) {
		cpu := fleet.CPU{ID: first + i, Core: first + i - i%threads, Socket: socket, NUMA: numa, L3: fleet.NoL3}
		if w.flag("efficiency") {
			cpu.Kind = fleet.CPUPerformance
			if i >= w.number("cpu", 0)-w.number("efficiency", 0) {
				cpu.Kind = fleet.CPUEfficiency
			}
		}
		if l3 > 0 {
			cpu.L3 = first + i - i%l3
		}
		if w.flag("ways") && cpu.L3 == cpu.ID {
			if h.CacheControl == nil {
				h.CacheControl = &fleet.CacheControl{Classes: w.number("classes", 16), MinBandwidthPercent: 10, BandwidthStepPercent: 10}
			}
			caches := &h.CacheControl.Caches
			*caches = append(*caches, fleet.L3Cache{L3: cpu.L3, Domain: len(*caches), Ways: w.number("ways", 0), MinWays: 1})
		}
		h.CPUs = append(h.CPUs, cpu)
	}
}

func addDevices(h *fleet.Hardware, w *words, numa int) {
	switches, linked, attributes := w.number("switches", 0), w.number("nvlink", 1), gpuAttributes(w)
	for _, kind := range []fleet.DeviceKind{fleet.DeviceGPU, fleet.DeviceNIC} {
		count, first := w.number(string(kind), 0), 0
		for _, d := range h.Devices {
			if d.Kind == kind {
				first++
			}
		}
		for i := range count {
			d := fleet.Device{Kind: kind, NUMA: []int{numa}}
			d.Resource, d.ID = resourceName(string(kind)), string(kind)+strconv.Itoa(first+i)
			if switches > 0 {
				d.PCIPath = []string{fmt.Sprint("root", numa), fmt.Sprint("port", numa, ".", i*switches/count)}
			}
			if kind == fleet.DeviceGPU {
				d.Attributes = attributes
				for _, peer := range h.Devices[len(h.Devices)-i%linked:] {
					h.Links = append(h.Links, fleet.Link{A: peer.DeviceRef, B: d.DeviceRef, Kind: fleet.LinkNVLink})
				}
			}
			h.Devices = append(h.Devices, d)
		}
	}
}

func gpuAttributes(w *words) map[string]string {
	attributes := map[string]string{}
	if model := w.text("model"); model != "" {
		attributes[fleet.AttributeModel] = model
	}
	if w.flag("gpu-memory") {
		attributes[fleet.AttributeMemory] = strconv.FormatInt(quantity(fleet.ResourceMemory, w.text("gpu-memory")), 10)
	}
	if len(attributes) == 0 {
		return nil
	}
	return attributes
}

func numaNode(w *words, id int) fleet.NUMANode {
	n := fleet.NUMANode{ID: id, Kind: fleet.MemoryKind(w.text("kind")), Distances: map[int]int{}}
	for key := range w.values {
		if !fleet.IsMemory(key) {
			continue
		}
		bytes := quantity(key, w.text(key))
		n.MemoryBytes += bytes
		if size, ok := strings.CutPrefix(key, fleet.HugepagesPrefix); ok {
			if n.Hugepages == nil {
				n.Hugepages = map[int64]int64{}
			}
			n.Hugepages[quantity(key, size)] = bytes / quantity(key, size)
		}
	}
	return n
}
