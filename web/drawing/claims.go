package drawing

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A device that DRA publishes is drawn once. Where it is the whole of a device
// that the agent has reported, its claims are drawn on that. Any other, such as
// a partition, is drawn by itself, among those of its driver.

// publishedBuses returns a bus for each driver, with the devices that are drawn by themselves.
func (b builder) publishedBuses(local func(fleet.CellMask) bool) []Bus {
	var buses []Bus
	for i, supply := range b.Supply.Published {
		if supply.Alias != "" || !local(supply.Cells) {
			continue
		}
		published := &b.DRA.Devices[i]
		d := Device{Usable: supply.Usable, Device: &fleet.Device{
			DeviceRef: published.DeviceRef, PCIAddress: published.PCIAddress, Attributes: map[string]string{fleet.AttributeModel: published.Model},
		}}
		d.Shares = b.shares(func(m *fleet.Member) int64 { return claimed(m, published.DeviceRef) })
		d.Blocked = len(d.Shares) == 0 && b.Used.Claims.FreeMilli[i] < fleet.Whole
		bus := findOrAdd(&buses, Bus{Driver: published.Resource}, func(b Bus) bool { return b.Driver == published.Resource })
		bus.Devices = append(bus.Devices, d)
	}
	return buses
}

// claimedOfMachine returns what a member has claimed of the device at a position in the machine.
func (b builder) claimedOfMachine(m *fleet.Member, device int) (milli int64) {
	if len(m.Claims) == 0 {
		return 0
	}
	for i, supply := range b.Supply.Published {
		if supply.Alias != "" && slices.Contains(supply.Same, device) {
			milli += claimed(m, b.DRA.Devices[i].DeviceRef)
		}
	}
	return milli
}

// claimed counts a claim that several members share for the one that is charged for it.
func claimed(m *fleet.Member, ref fleet.DeviceRef) (milli int64) {
	for _, claim := range m.Claims {
		for _, d := range claim.Devices {
			if d.DeviceRef == ref && !claim.Joined {
				milli += d.Milli
			}
		}
	}
	return milli
}
