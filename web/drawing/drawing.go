// Package drawing arranges a node as it is built, with who holds each part.
//
// It decides what contains what, and leaves markup to the pages. It accepts
// any machine that package fleet does: NUMA nodes without CPUs or memory, a
// NUMA node that spans sockets, devices of unknown locality.
package drawing

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Machine is one node's picture.
type Machine struct {
	Sockets []Socket
	// Apart holds the memory and devices of NUMA nodes that belong to no single socket.
	Apart []Cell
	// Unlocated holds the devices that are local to no single NUMA node.
	Unlocated []Bus
	// Links is nil where no devices are linked.
	Links  *Links
	Owners []*Owner
}

// Socket is one package.
type Socket struct {
	ID    int
	Cells []Cell
}

// Cell is a NUMA node, or the CPUs that one socket has of it.
type Cell struct {
	ID   int
	Kind fleet.MemoryKind
	// Whole is false for a socket's part, whose memory and devices are drawn apart.
	Whole bool
	// Bytes is all of the NUMA node's memory, whether or not it can be handed out.
	Bytes  int64
	Caches []Cache
	Memory []Memory
	Buses  []Bus
}

// Cache is the cores under one L3 cache. Its ID is fleet.NoL3 for cores without one.
type Cache struct {
	ID    int
	Cores []Core
}

// Core is a physical core.
type Core struct {
	ID      int
	Threads []Thread
}

// Thread is one CPU.
type Thread struct {
	ID int
	// System is set on a CPU that is kept from workloads.
	System, Isolated bool
	// Owners has more than one entry only where observed allocations conflict.
	Owners []*Owner
}

// Memory is a NUMA node's ordinary memory, or its huge pages of one size.
type Memory struct {
	Resource    string
	Total, Free int64
	Shares      []Share
}

// Share is one owner's part of some memory or of a device.
type Share struct {
	Owner  *Owner
	Amount int64
}

type builder struct {
	*fleet.NodeState
	owners map[fleet.Key]*Owner
}

// New draws a node. One without hardware has only its owners, and the devices that DRA publishes.
func New(n *fleet.NodeState) *Machine {
	picture := &Machine{Owners: ownersOf(n.Members)}
	b := builder{n, map[fleet.Key]*Owner{}}
	for _, owner := range picture.Owners {
		b.owners[owner.Key] = owner
	}
	if n.Machine == nil {
		picture.Unlocated = b.publishedBuses(func(fleet.CellMask) bool { return true })
		return picture
	}
	homed := n.Machine.HomedCells()
	for _, socket := range n.Machine.Sockets {
		picture.Sockets = append(picture.Sockets, b.socket(socket, homed))
	}
	for cell := range (n.Machine.AllCells() &^ homed).All() {
		picture.Apart = append(picture.Apart, b.cell(cell, fleet.CPUSet{}, true))
	}
	picture.Unlocated = b.buses(func(cells fleet.CellMask) bool { return cells.Len() != 1 })
	picture.Links = b.links()
	return picture
}

func (b builder) socket(socket fleet.CPUGroup, homed fleet.CellMask) Socket {
	drawn := Socket{ID: socket.ID}
	for cell := range socket.Cells.All() {
		cpus := socket.CPUs.Intersection(b.Machine.Cells[cell].CPUs)
		drawn.Cells = append(drawn.Cells, b.cell(cell, cpus, homed.Has(cell)))
	}
	return drawn
}

func (b builder) cell(cell int, cpus fleet.CPUSet, whole bool) Cell {
	numa := &b.Machine.NUMANodes[cell]
	drawn := Cell{ID: numa.ID, Kind: numa.Kind, Whole: whole, Bytes: numa.MemoryBytes, Caches: b.caches(cpus)}
	if whole {
		drawn.Memory = b.memory(cell)
		drawn.Buses = b.buses(func(cells fleet.CellMask) bool { return cells == fleet.OneCell(cell) })
	}
	return drawn
}

func (b builder) caches(cpus fleet.CPUSet) []Cache {
	var caches []Cache
	for id := range cpus.All() {
		cpu, _ := b.Machine.CPU(id)
		cache := findOrAdd(&caches, Cache{ID: cpu.L3}, func(c Cache) bool { return c.ID == cpu.L3 })
		core := findOrAdd(&cache.Cores, Core{ID: cpu.Core}, func(c Core) bool { return c.ID == cpu.Core })
		core.Threads = append(core.Threads, b.thread(id))
	}
	return caches
}

func findOrAdd[T any](list *[]T, fresh T, matches func(T) bool) *T {
	at := slices.IndexFunc(*list, matches)
	if at < 0 {
		at, *list = len(*list), append(*list, fresh)
	}
	return &(*list)[at]
}

func (b builder) thread(id int) Thread {
	thread := Thread{ID: id, System: !b.Supply.CPUs.Has(id), Isolated: b.Machine.Isolated.Has(id)}
	for _, m := range b.Members {
		if m.CPUs.Has(id) {
			thread.Owners = append(thread.Owners, b.owners[m.Owner])
		}
	}
	return thread
}

func (b builder) memory(cell int) []Memory {
	var bars []Memory
	id := b.Machine.NUMANodes[cell].ID
	// Backwards, so that ordinary memory comes before huge pages.
	for _, supply := range slices.Backward(b.Machine.Cells[cell].Memory) {
		bars = append(bars, Memory{
			Resource: supply.Resource,
			Total:    supply.Value,
			Free:     b.FreeMemory(cell, supply.Resource),
			Shares: b.shares(func(m *fleet.Member) (booked int64) {
				for _, use := range m.Booked {
					if use.NUMA == id {
						booked += use.Resources.Get(supply.Resource)
					}
				}
				return booked
			}),
		})
	}
	return bars
}

// shares sums an amount by owner, in the owners' order.
func (b builder) shares(amountOf func(*fleet.Member) int64) []Share {
	var shares []Share
	for _, m := range b.Members {
		if amount := amountOf(m); amount > 0 {
			owner := b.owners[m.Owner]
			findOrAdd(&shares, Share{Owner: owner}, func(s Share) bool { return s.Owner == owner }).Amount += amount
		}
	}
	slices.SortFunc(shares, func(a, b Share) int { return a.Owner.Slot - b.Owner.Slot })
	return shares
}
