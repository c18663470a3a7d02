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

// deviceOffer reports false for a resource none of whose devices has topology.
// Otherwise those without it do not count, and unhealthy ones count toward the width.
func (a *admission) deviceOffer(amount fleet.Amount) (offer, bool) {
	m := a.node.Machine
	o := offer{open: m.AllCells()}
	var lots []lot
	for _, device := range poolOf(a.node.Node, amount.Resource) {
		cells := deviceCells(m, device)
		if cells == 0 {
			continue
		}
		at := slices.IndexFunc(lots, func(l lot) bool { return l.cells == cells })
		if at < 0 {
			if lots == nil {
				lots = make([]lot, 0, len(m.Cells))
			}
			at, lots = len(lots), append(lots, lot{cells: cells})
		}
		lots[at].capacity += fleet.Whole
		spare := slices.Contains(a.spareDevices, device)
		if spare {
			o.anchors = append(o.anchors, cells)
		}
		if spare || a.deviceIsFree(device) {
			lots[at].free += fleet.Whole
		}
	}
	if lots == nil {
		return offer{}, false
	}
	o.stocks = []stock{{amount.Resource, amount.Value, lots}}
	o.setWidth(o.open, a.budget)
	return o, true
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
		a.spareDevices = slices.DeleteFunc(a.spareDevices, func(device int) bool { return slices.Contains(devices, device) })
		if c.Role == fleet.RoleInit {
			a.spareDevices = append(a.spareDevices, devices...)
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
		case slices.Contains(a.spareDevices, device):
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
