package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// deviceChoice is a point where any count of the candidates could be taken.
// The prediction takes the first.
type deviceChoice struct {
	container  int
	resource   string
	candidates []int
	count      int
	// settled are the cells of the container's devices that involved no choice.
	settled fleet.CellMask
}

func (a *admission) deviceIsFree(device int) bool {
	return a.node.Supply.Usable[device] && a.deviceMilli[device] == 0
}

// deviceHints reports false for a resource none of whose devices has topology.
// Otherwise those without it do not count, and unhealthy ones count toward the width.
func (a *admission) deviceHints(amount fleet.Amount) (hintSet, bool) {
	m := a.node.Machine
	set := hintSet{open: m.AllCells()}
	var byCells []numaAmount
	removed := a.unhealthyWereRemoved(amount.Resource)
	for _, device := range poolOf(a.node.Node, amount.Resource) {
		cells := deviceCells(m, device)
		if cells == 0 || removed && m.Devices[device].Unhealthy {
			continue
		}
		at := slices.IndexFunc(byCells, func(l numaAmount) bool { return l.cells == cells })
		if at < 0 {
			if byCells == nil {
				byCells = make([]numaAmount, 0, len(m.Cells))
			}
			at, byCells = len(byCells), append(byCells, numaAmount{cells: cells})
		}
		byCells[at].capacity += fleet.Whole
		spare := slices.Contains(a.reusableDevices, device)
		if spare {
			set.reused = append(set.reused, cells)
		}
		if spare || a.deviceIsFree(device) {
			byCells[at].free += fleet.Whole
		}
	}
	if byCells == nil {
		return hintSet{}, false
	}
	set.supplies = []resourceSupply{{amount.Resource, amount.Value, byCells}}
	set.setWidth(set.open, a.budget)
	return set, true
}

// unhealthyWereRemoved reports whether the Node's capacity shows that the kubelet
// has only the healthy devices. An agent cannot tell a removed device from an unhealthy one.
func (a *admission) unhealthyWereRemoved(resource string) bool {
	uncounted := a.deviceCapacity(resource)
	if uncounted == 0 {
		return false
	}
	for _, device := range poolOf(a.node.Node, resource) {
		if !a.node.Machine.Devices[device].Unhealthy {
			uncounted--
		}
	}
	return uncounted <= 0
}

// deviceCapacity is how many devices the cluster's Node has, healthy or not. It is zero if that is not known.
func (a *admission) deviceCapacity(resource string) int {
	if a.node.Cluster == nil {
		return 0
	}
	return int(a.node.Cluster.DeviceCapacity.Get(resource) / fleet.Whole)
}

func (a *admission) allocateDevices(container int, h hint) *rejection {
	c, got := &a.shape.Containers[container], &a.containers[container]
	for _, resource := range c.ZeroDevices {
		pool := poolOf(a.node.Node, resource)
		if pool != nil && !slices.ContainsFunc(pool, func(device int) bool { return !a.node.Machine.Devices[device].Unhealthy }) {
			return &rejection{kind: noHealthyDevice, resource: resource}
		}
	}
	for _, amount := range c.Requests {
		pool := poolOf(a.node.Node, amount.Resource)
		if pool == nil {
			continue
		}
		devices := a.chooseDevices(container, amount, pool, h)
		if have := int64(len(devices)) * fleet.Whole; have < amount.Value {
			return &rejection{kind: tooFewUnits, resource: amount.Resource, need: amount.Value, free: have}
		}
		a.deviceMilli = slices.Clone(a.deviceMilli)
		a.reusableDevices = slices.DeleteFunc(a.reusableDevices, func(device int) bool { return slices.Contains(devices, device) })
		if c.Role == fleet.RoleInit {
			a.reusableDevices = append(a.reusableDevices, devices...)
		}
		got.Devices = slices.Grow(got.Devices, len(devices))
		for _, device := range devices {
			a.deviceMilli[device] = fleet.Whole
			got.Devices = append(got.Devices, fleet.DeviceGrant{DeviceRef: a.node.Machine.Devices[device].DeviceRef, Milli: fleet.Whole})
		}
	}
	slices.SortFunc(got.Devices, byDevice)
	return nil
}

func byDevice(a, b fleet.DeviceGrant) int { return a.Compare(b.DeviceRef) }

// chooseDevices takes an init container's devices, then those within the hint,
// then any. It returns too few if there are no more.
func (a *admission) chooseDevices(container int, amount fleet.Amount, pool []int, h hint) []int {
	const spare, near, far, tiers = 0, 1, 2, 3
	m, count := a.node.Machine, int(amount.Value/fleet.Whole)
	tierOf := func(device int) int {
		switch {
		case slices.Contains(a.reusableDevices, device):
			return spare
		case !a.deviceIsFree(device):
			return tiers
		case deviceCells(m, device)&h.cells != 0:
			return near
		}
		return far
	}
	devices := make([]int, 0, len(pool))
	var settled fleet.CellMask
	for tier := 0; tier < tiers && len(devices) < count; tier++ {
		start := len(devices)
		for _, device := range pool {
			if tierOf(device) == tier {
				devices = append(devices, device)
			}
		}
		if len(devices) > count {
			a.choices = append(a.choices, deviceChoice{container, amount.Resource, devices[start:], count - start, settled})
			return devices[:count]
		}
		for _, device := range devices[start:] {
			settled |= deviceCells(m, device)
		}
	}
	return devices
}
