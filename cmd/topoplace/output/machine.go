package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/fleet"
)

// branch is one line of the tree and what hangs below it.
type branch struct {
	label    string
	children []*branch
}

// child returns the child with a label, adding it if need be.
func (b *branch) child(label string) *branch {
	if i := slices.IndexFunc(b.children, func(c *branch) bool { return c.label == label }); i >= 0 {
		return b.children[i]
	}
	b.children = append(b.children, &branch{label: label})
	return b.children[len(b.children)-1]
}

func (b *branch) draw(p *Printer, lead, indent string) {
	p.Printf("%s%s\n", lead, Printable(b.label))
	for i, child := range b.children {
		if i < len(b.children)-1 {
			child.draw(p, indent+"├─ ", indent+"│  ")
		} else {
			child.draw(p, indent+"└─ ", indent+"   ")
		}
	}
}

// PrintMachine draws a tree that nests sockets, NUMA nodes, L3 groups and devices. What belongs
// to no single parent hangs from the nearest one that holds all of it.
func (p *Printer) PrintMachine(m *fleet.Machine) {
	var memory int64
	for _, node := range m.NUMANodes {
		if node.Kind != fleet.MemoryGPU {
			memory += node.MemoryBytes
		}
	}
	root := &branch{label: fmt.Sprintf("%s: %s, %s, %s, %s", cmp.Or(m.CPUModel, "Machine"), Counted(len(m.Sockets), "socket"),
		Counted(len(m.Cores), "core"), Counted(len(m.CPUs), "thread"), fleet.Describe(fleet.ResourceMemory, memory))}
	cells := make([]*branch, len(m.Cells))
	var sockets []*branch
	for _, socket := range m.Sockets {
		sockets = append(sockets, root.child(fmt.Sprintf("Socket %d: %s", socket.ID, coresAndCPUs(m, socket.CPUs))))
	}
	holder := func(holds func(fleet.CPUGroup) bool) *branch {
		if i := slices.IndexFunc(m.Sockets, holds); i >= 0 {
			return sockets[i]
		}
		return root
	}
	for cell := range m.Cells {
		parent := holder(func(s fleet.CPUGroup) bool {
			return s.Cells&fleet.OneCell(cell) != 0 && m.Cells[cell].CPUs.IsSubsetOf(s.CPUs)
		})
		cells[cell] = parent.child(numaLabel(m, cell))
	}
	for _, l3 := range m.L3Groups {
		parent := holder(func(s fleet.CPUGroup) bool { return l3.CPUs.IsSubsetOf(s.CPUs) })
		if cell := l3.Cells.First(); l3.Cells == fleet.OneCell(cell) && (parent == root || !slices.Contains(root.children, cells[cell])) {
			parent = cells[cell]
		}
		parent.child("L3: " + coresAndCPUs(m, l3.CPUs))
	}
	addDevices(m, root, cells)
	addLinks(m, root)
	if cpus := m.CPUsOfKind(fleet.CPUPerformance); !cpus.IsEmpty() {
		root.child("Performance: " + coresAndCPUs(m, cpus))
	}
	if cpus := m.CPUsOfKind(fleet.CPUEfficiency); !cpus.IsEmpty() {
		root.child("Efficiency: " + coresAndCPUs(m, cpus))
	}
	if !m.Isolated.IsEmpty() {
		root.child("Isolated CPUs: " + m.Isolated.String())
	}
	if !m.Offline.IsEmpty() {
		root.child("Offline CPUs: " + m.Offline.String())
	}
	root.draw(p, "", "")
}

func coresAndCPUs(m *fleet.Machine, cpus fleet.CPUSet) string {
	cores := map[int]bool{}
	for id := range cpus.All() {
		cores[m.CoreOf(id)] = true
	}
	return Counted(len(cores), "core") + ", CPUs " + briefCPUs(cpus)
}

// briefCPUs shortens the long lists of machines whose numbers alternate between sockets.
func briefCPUs(cpus fleet.CPUSet) string {
	ids := cpus.List()
	if len(ids) < 8 || ids[1]-ids[0] == 1 {
		return cpus.String()
	}
	for i := range ids[1:] {
		if ids[i+1]-ids[i] != ids[1]-ids[0] {
			return cpus.String()
		}
	}
	return fmt.Sprintf("%d,%d,%d,…,%d", ids[0], ids[1], ids[2], ids[len(ids)-1])
}

func numaLabel(m *fleet.Machine, cell int) string {
	node := m.NUMANodes[cell]
	size := fleet.RoundQuantity(fleet.ResourceMemory, node.MemoryBytes)
	switch {
	case node.MemoryBytes == 0:
		size = "no memory"
	case node.Kind == fleet.MemoryGPU:
		size += " of GPU memory"
	case node.Kind == fleet.MemoryExpansion:
		size += " of expansion memory"
	}
	parts := []string{size}
	for _, pageSize := range slices.Sorted(maps.Keys(node.Hugepages)) {
		parts = append(parts, fmt.Sprintf("%d × %s pages", node.Hugepages[pageSize], fleet.FormatBytes(pageSize)))
	}
	if cpus := m.Cells[cell].CPUs; !cpus.IsEmpty() {
		parts = append(parts, "CPUs "+briefCPUs(cpus))
	}
	if len(node.Distances) > 1 {
		distances := "distances"
		for other := range m.Cells {
			distances += " " + strconv.Itoa(m.Distance(cell, other))
		}
		parts = append(parts, distances)
	}
	return fmt.Sprintf("NUMA %d: %s", node.ID, strings.Join(parts, ", "))
}

func addDevices(m *fleet.Machine, root *branch, cells []*branch) {
	for i, device := range m.Devices {
		var parent *branch
		switch local := m.DeviceCells[i]; {
		case local == 0:
			parent = root.child("NUMA node unknown")
		case local == fleet.OneCell(local.First()):
			parent = cells[local.First()]
		default:
			parent = root.child("Near NUMA " + fleet.NewCPUSet(m.NUMAIDs(local)...).String())
		}
		// After the root complex come the root port, and then two bridges for each switch.
		for step, name := range device.PCIPath {
			if step == 0 {
				parent = parent.child(name)
			} else if step%2 == 0 && step < len(device.PCIPath)-1 {
				parent = parent.child("PCIe switch " + name)
			}
		}
		parent.child(deviceLabel(device))
	}
}

func deviceLabel(d fleet.Device) string {
	facts := []string{d.ID, d.Resource, d.Attributes[fleet.AttributeModel]}
	if vendor, id := d.Attributes[discover.AttributeVendor], d.Attributes[discover.AttributeDevice]; facts[2] == "" && id != "" {
		facts[2] = "[" + vendor + ":" + id + "]"
	}
	if bytes, err := strconv.ParseInt(d.Attributes[fleet.AttributeMemory], 10, 64); err == nil {
		facts = append(facts, fleet.RoundQuantity(fleet.ResourceMemory, bytes))
	}
	facts = append(facts, d.Attributes[discover.AttributeInterface], d.Attributes[discover.AttributeRDMA])
	if d.PhysicalFunction != "" {
		facts = append(facts, "of "+d.PhysicalFunction)
	}
	if d.Unhealthy {
		facts = append(facts, "UNHEALTHY")
	}
	return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), "  ")
}

// addLinks lists the links by kind and speed, as a count where every pair is alike.
func addLinks(m *fleet.Machine, root *branch) {
	byLabel := map[string][]fleet.Link{}
	for _, link := range m.Links {
		label := "Links by " + string(link.Kind)
		if link.Lanes > 0 {
			label += ", " + Counted(link.Lanes, "lane")
		}
		if link.MBPerSecond > 0 {
			label += fmt.Sprintf(", %g GB/s", float64(link.MBPerSecond)/1000)
		}
		byLabel[label] = append(byLabel[label], link)
	}
	for _, label := range slices.Sorted(maps.Keys(byLabel)) {
		links, ends, peers := byLabel[label], map[fleet.DeviceRef]bool{}, map[string][]string{}
		for _, link := range links {
			ends[link.A], ends[link.B] = true, true
			peers[link.A.ID] = append(peers[link.A.ID], link.B.ID)
		}
		if n := len(ends); n > 2 && len(links) == n*(n-1)/2 {
			root.child(fmt.Sprintf("%s: every pair of %d devices", label, n))
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(peers)) {
			root.child(label).child(id + " with " + strings.Join(peers[id], ", "))
		}
	}
}
