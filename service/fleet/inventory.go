package fleet

import (
	"cmp"
	"slices"
)

// DRA is the layer of a node that its cluster's ResourceSlices and ResourceClaims make.
type DRA struct {
	*Inventory
	// Allocated are the claims that hold devices here, and that no member stands for.
	Allocated []ClaimAllocation
}

// Inventory is the devices that ResourceSlices publish on one node. Package kube/dra builds it.
type Inventory struct {
	// Encoded is all that it was built from, opaque here.
	Encoded string
	// Devices is sorted by driver.
	Devices []PublishedDevice
	// Counters has the size of each counter that partitions of a device draw on.
	Counters  []int64
	Index     map[DeviceRef]int
	Allocator DeviceAllocator
}

// PublishedDevice is what placement reads of a device in a ResourceSlice. What its driver does not say is empty.
type PublishedDevice struct {
	DeviceRef
	Model                      string
	UUID, PCIAddress, PCIeRoot string
	// ParentUUID is that of the device that this one is a partition of.
	ParentUUID string
	NUMA       []int
	// Shareable is set where several claims can use it at once.
	Shareable bool
	// Consumes is sorted by counter.
	Consumes []CounterUse
}

// CounterUse is an amount of the counter at a position in Inventory.Counters.
type CounterUse struct {
	Counter int
	Amount  int64
}

// PublishedSupply is a published device, joined to what else is known of its node.
type PublishedSupply struct {
	// Same lists the positions in Machine.Devices of the same hardware. Replicas and partitions make it more than one.
	Same []int
	// Alias is the resource of that hardware, unless the published device is only a part of it.
	Alias string
	// Cells is by NUMA id on a node without hardware. Zero means that locality is unknown.
	Cells  CellMask
	Usable bool
}

// ClaimUsage is what is held of a node's published devices.
type ClaimUsage struct {
	// Claims has each claim on the node once, however many members share it.
	Claims []*ClaimAllocation
	// Open and FreeMilli are parallel to Inventory.Devices. A device is open if another claim
	// might get it. A shareable one can be open with nothing free, since a claim may consume none of it.
	Open      []bool
	FreeMilli []int64
	// Counters is what is left of each.
	Counters []int64
	// Hardware is parallel to Machine.Devices, and set where a claim holds the device.
	Hardware []bool
}

// Shared returns what a shared claim holds on the node, or nil.
func (u *ClaimUsage) Shared(key Key) *ClaimAllocation {
	if u == nil || key == (Key{}) {
		return nil
	}
	for _, c := range u.Claims {
		if c.Shared == key {
			return c
		}
	}
	return nil
}

// Publishes reports whether a resource is the driver of some published device of the node.
func (n *Node) Publishes(resource string) bool {
	if n.DRA == nil {
		return false
	}
	_, found := slices.BinarySearchFunc(n.DRA.Devices, resource, func(d PublishedDevice, driver string) int { return cmp.Compare(d.Resource, driver) })
	return found
}

// withClaimUsage works out Used.Claims afresh, since a member of any kind can change it.
func (s *NodeState) withClaimUsage() *NodeState {
	if s.DRA == nil {
		return s
	}
	devices := s.DRA.Devices
	u := &ClaimUsage{Open: make([]bool, len(devices)), FreeMilli: make([]int64, len(devices)), Counters: slices.Clone(s.DRA.Counters)}
	s.Used.Claims = u
	add := func(claims []ClaimAllocation) {
		for i := range claims {
			if u.Shared(claims[i].Shared) == nil {
				u.Claims = append(u.Claims, &claims[i])
			}
		}
	}
	for _, m := range s.Members {
		add(m.Claims)
	}
	add(s.DRA.Allocated)
	if s.Machine != nil {
		u.Hardware = make([]bool, len(s.Machine.Devices))
	}
	inUse, milli := make([]bool, len(devices)), make([]int64, len(devices))
	for _, c := range u.Claims {
		for _, d := range c.Devices {
			i, known := s.DRA.Index[d.DeviceRef]
			if !known || d.Admin {
				continue
			}
			milli[i] += d.Milli
			if inUse[i] {
				continue
			}
			inUse[i] = true
			for _, use := range devices[i].Consumes {
				u.Counters[use.Counter] -= use.Amount
			}
			for _, same := range s.Supply.Published[i].Same {
				u.Hardware[same] = true
			}
		}
	}
	lacks := func(use CounterUse) bool { return use.Amount > u.Counters[use.Counter] }
	for i, supply := range s.Supply.Published {
		left := inUse[i] && devices[i].Shareable || !inUse[i] && !slices.ContainsFunc(devices[i].Consumes, lacks)
		u.Open[i] = left && supply.Usable && !slices.ContainsFunc(supply.Same, s.mayBeGranted)
		if u.Open[i] {
			u.FreeMilli[i] = max(0, Whole-milli[i])
		}
	}
	return s
}

// mayBeGranted reports whether a member has a device of the machine as a resource, or may have
// it. That is so while it is not known which devices of that resource the member got.
func (s *NodeState) mayBeGranted(device int) bool {
	resource := s.Machine.Devices[device].Resource
	return s.Used.DeviceMilli[device] > 0 || s.Used.Requested.Get(resource) > 0 && slices.ContainsFunc(s.Members, func(m *Member) bool {
		located := m.Origin != Predicted && slices.ContainsFunc(m.Devices, func(g DeviceGrant) bool { return g.Resource == resource })
		return !located && m.Shape().Peak.Get(resource) > 0
	})
}

// ClaimBlocks reports whether a kubelet must be given no pod that asks for a resource,
// because its device plugin could hand out a device that a claim holds.
func (s *NodeState) ClaimBlocks(resource string) bool {
	return s.Used.Claims != nil && s.Kubelet != nil &&
		slices.ContainsFunc(s.Machine.Pool(resource), func(device int) bool { return s.Used.Claims.Hardware[device] })
}

// publishedSpace sums a driver's devices on one cell, or with a negative cell on the whole node.
func (s *NodeState) publishedSpace(driver string, cell int) (space Space) {
	for i, supply := range s.Supply.Published {
		if supply.Usable && s.DRA.Devices[i].Resource == driver && (cell < 0 || supply.Cells.First() == cell) {
			space.Supply += Whole
			space.Free += s.Used.Claims.FreeMilli[i]
		}
	}
	return space
}

// PublishedNUMA returns the NUMA ids of a mask that is like PublishedSupply.Cells.
func (n *Node) PublishedNUMA(cells CellMask) []int {
	if n.Machine == nil {
		return slices.Collect(cells.All())
	}
	return n.Machine.NUMAIDs(cells)
}

// PublishedCells is the inverse of PublishedNUMA.
func (n *Node) PublishedCells(numaIDs []int) (cells CellMask) {
	if n.Machine != nil {
		return n.Machine.CellsOf(numaIDs)
	}
	for _, id := range numaIDs {
		if id >= 0 && id < MaxNUMANodes {
			cells |= OneCell(id)
		}
	}
	return cells
}

// Unclaimed returns the layer, which may be nil, as it is once every claim has gone.
func (d *DRA) Unclaimed() *DRA {
	if d == nil || len(d.Allocated) == 0 {
		return d
	}
	return &DRA{Inventory: d.Inventory}
}

// Inventory returns the node's published devices, or nil.
func (l Layers) Inventory() *Inventory {
	if l.DRA == nil {
		return nil
	}
	return l.DRA.Inventory
}
