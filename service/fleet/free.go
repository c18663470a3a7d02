package fleet

import (
	"math/bits"
	"slices"
	"strconv"
)

// This file is the one place where free space is worked out from a node's
// supply and its members. Package fit tabulates it as a Summary.

// Space is how much of one resource a node, or one of its NUMA nodes, has.
type Space struct {
	// Supply is the amount with no members, and Free what is left of it.
	Supply, Free int64
}

// Counts reports whether the node limits a resource at all. An inventory does
// not list ephemeral storage, so a node with hardware limits that only where
// its cluster states an amount.
func (n *Node) Counts(resource string) bool {
	return resource != ResourceEphemeralStorage || n.Machine == nil || n.Supply.Totals.Get(resource) > 0
}

// FreePods returns how many more members the node's pod limit allows.
func (s *NodeState) FreePods() int { return max(0, s.Supply.MaxPods-len(s.Members)) }

// Free returns how much of a resource the node has left in all, wherever it lies.
//
// A steerable node counts what is really held, so that idle sibling threads and
// lost devices come out right. Other nodes count requests, as Kubernetes does.
func (s *NodeState) Free(resource string) int64 {
	if IsReclaimable(resource) {
		return max(0, s.Lendable(Ordinary(resource))-s.Used.Requested.Get(resource))
	}
	total := s.Supply.Totals.Get(resource)
	if s.Steerable && resource == ResourceCPU {
		held := int64(s.Supply.CPUs.Overlap(s.Used.CPUs)) * Whole
		return max(0, total-held-s.Used.SharedMilliCPU)
	}
	if s.Steerable && s.Machine.Pool(resource) != nil {
		return s.freeDevices(resource)
	}
	switch {
	case s.DRA == nil:
	case s.Publishes(resource):
		return s.publishedSpace(resource, -1).Free
	case s.ClaimBlocks(resource):
		return 0
	}
	return max(0, total-s.Used.Requested.Get(resource))
}

func (s *NodeState) freeDevices(resource string) int64 {
	var free, heldByID int64
	for _, device := range s.Machine.Pool(resource) {
		free += s.FreeDeviceMilli(device)
		heldByID += s.Used.DeviceMilli[device]
	}
	if heldByID == s.Used.Requested.Get(resource) {
		return free
	}
	// Imported pods use devices without saying which.
	for _, m := range s.Members {
		if !slices.ContainsFunc(m.Devices, func(g DeviceGrant) bool { return g.Resource == resource }) {
			free -= m.Shape().Peak.Get(resource)
		}
	}
	return max(0, free)
}

// CellCount returns the number of NUMA nodes, or of zones. It is zero where neither is known.
func (n *Node) CellCount() int {
	switch {
	case n.Machine != nil:
		return len(n.Machine.Cells)
	case n.Zones != nil:
		return len(n.Zones.List)
	}
	return 0
}

// CellSpace returns how much of a resource lies on one cell. What members use
// without being tied to a cell is taken only from the node's Free.
//
// A device that is local to several cells counts in the first of them, and one
// of unknown locality in none, so that no device is counted twice.
func (s *NodeState) CellSpace(cell int, resource string) Space {
	switch {
	case s.Machine == nil:
		supply := s.Zones.List[cell].Allocatable.Get(resource)
		return Space{supply, min(supply, max(0, s.FreeInZone(cell).Get(resource)))}
	case s.Publishes(resource):
		return s.publishedSpace(resource, cell)
	case resource == ResourceCPU:
		return Space{int64(s.Supply.CPUs.Overlap(s.Machine.Cells[cell].CPUs)) * Whole, s.FreeMilliCPU(cell)}
	case IsMemory(resource) && !s.PinsMemory:
		supply := s.Machine.Cells[cell].Memory.Get(resource)
		return Space{supply, supply}
	case IsMemory(resource):
		return Space{s.Supply.Memory[cell].Get(resource), s.FreeMemory(cell, resource)}
	}
	var space Space
	for _, device := range s.Machine.Pool(resource) {
		if s.Supply.Usable[device] && s.Machine.DeviceCells[device].First() == cell {
			space.Supply += Whole
			space.Free += s.FreeDeviceMilli(device)
		}
	}
	return space
}

// FreeInZone returns what a zone has left. Its availability already reflects
// the pods that were imported with it, so only what other members have booked
// is taken off. An amount can be negative.
func (s *NodeState) FreeInZone(zone int) Resources {
	if len(s.Used.Booked[zone]) == 0 {
		return s.Zones.List[zone].Available
	}
	return s.Zones.List[zone].Available.Minus(s.Used.Booked[zone])
}

// FreeCPUs returns the CPUs that are neither held nor kept for the system.
func (s *NodeState) FreeCPUs() CPUSet { return s.Supply.CPUs.Difference(s.Used.CPUs) }

// FreeMilliCPU returns a cell's FreeCPUs less the shared CPU that is booked there.
func (s *NodeState) FreeMilliCPU(cell int) int64 {
	own, supply, used := s.Machine.Cells[cell].CPUs.words, s.Supply.CPUs.words, s.Used.CPUs.words
	count := 0
	for i := range min(len(own), len(supply)) {
		free := own[i] & supply[i]
		if i < len(used) {
			free &^= used[i]
		}
		count += bits.OnesCount64(free)
	}
	return max(0, int64(count)*Whole-s.Used.Booked[cell].Get(ResourceCPU))
}

// FreeMemory returns the bytes of memory or huge pages that are not pinned on a cell.
func (s *NodeState) FreeMemory(cell int, resource string) int64 {
	used := s.Used.Booked[cell]
	for i := range s.MemoryGroups {
		if s.MemoryGroups[i].NUMA == s.Machine.NUMANodes[cell].ID {
			used = s.MemoryGroups[i].Used
		}
	}
	return max(0, s.Supply.Memory[cell].Get(resource)-used.Get(resource))
}

// FreeDeviceMilli returns how much of a device, given by index, can be granted.
func (s *NodeState) FreeDeviceMilli(device int) int64 {
	if !s.Supply.Usable[device] || s.Used.Claims != nil && s.Used.Claims.Hardware[device] {
		return 0
	}
	return max(0, Whole-s.Used.DeviceMilli[device])
}

// IdlePeers counts the wholly free devices that NVLink or XGMI joins a device to.
func (s *NodeState) IdlePeers(device int) (idle int) {
	for _, peer := range s.Machine.Peers[device] {
		if s.FreeDeviceMilli(peer) == Whole {
			idle++
		}
	}
	return idle
}

// CheckTotals refuses a shape that exceeds the pod limit or a total. A resource
// that is not asked for never fails, even on a node that is over its capacity.
func (s *NodeState) CheckTotals(shape *Shape) *Refusal {
	if s.FreePods() == 0 {
		return &Refusal{Cause: CausePodLimit, Message: "the node is at its limit of " + strconv.Itoa(s.Supply.MaxPods) + " pods"}
	}
	for _, amount := range shape.Peak {
		if s.Steerable && amount.Resource == ResourceCPU {
			// Pod-level requests can make the peak less than the exclusive CPUs.
			amount.Value = max(amount.Value, int64(shape.ExclusiveCPUs)*Whole)
		}
		if free := s.Free(amount.Resource); amount.Value > free && s.Counts(amount.Resource) {
			return Insufficient(amount.Resource, amount.Value, free, s.Supply.Totals.Get(Ordinary(amount.Resource)))
		}
	}
	return nil
}
