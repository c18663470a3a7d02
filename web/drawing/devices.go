package drawing

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Bus is the devices behind one PCIe switch, or directly on one root complex.
// Both names are empty for devices whose path is unknown.
type Bus struct {
	Root, Switch string
	// Driver is set instead on the devices that only a DRA driver tells of.
	Driver  string
	Devices []Device
	// Functions folds the SR-IOV functions, of which a card can have hundreds.
	Functions []Functions
}

// Functions are the virtual functions of one physical function.
type Functions struct {
	Parent  string
	Devices []Device
}

// Device is a device with its use.
type Device struct {
	*fleet.Device
	// Shares are in thousandths of the device.
	Shares []Share
	// Usable is false for a device that is unhealthy or in foreign use.
	Usable  bool
	Foreign []fleet.ForeignUse
	// Blocked is set where no member has it, but a claim without a pod does, or one on hardware that it overlaps.
	Blocked bool
}

// Held returns the thousandths of the device that are held. Over fleet.Whole is a conflict.
func (d Device) Held() int64 {
	var held int64
	for _, share := range d.Shares {
		held += share.Amount
	}
	return held
}

func (b builder) buses(local func(fleet.CellMask) bool) []Bus {
	var buses []Bus
	for i, cells := range b.Machine.DeviceCells {
		if !local(cells) {
			continue
		}
		d := b.device(i)
		home := busOf(d.PCIPath)
		bus := findOrAdd(&buses, home, func(b Bus) bool { return b.Root == home.Root && b.Switch == home.Switch })
		list := &bus.Devices
		if parent := d.PhysicalFunction; parent != "" {
			list = &findOrAdd(&bus.Functions, Functions{Parent: parent}, func(f Functions) bool { return f.Parent == parent }).Devices
		}
		*list = append(*list, d)
	}
	return append(buses, b.publishedBuses(local)...)
}

// busOf reads a path of root complex, root port, and then each switch's upstream and downstream port.
func busOf(path []string) Bus {
	var bus Bus
	if len(path) > 0 {
		bus.Root = path[0]
	}
	if len(path) > 2 {
		bus.Switch = path[2]
	}
	return bus
}

func (b builder) device(i int) Device {
	d := Device{Device: &b.Machine.Devices[i], Usable: b.Supply.Usable[i]}
	d.Shares = b.shares(func(m *fleet.Member) int64 {
		if at := slices.IndexFunc(m.Devices, func(g fleet.DeviceGrant) bool { return g.DeviceRef == d.DeviceRef }); at >= 0 {
			return m.Devices[at].Milli
		}
		return b.claimedOfMachine(m, i)
	})
	d.Blocked = len(d.Shares) == 0 && b.Used.Claims != nil && b.Used.Claims.Hardware[i]
	for _, use := range b.Status.Foreign {
		if use.DeviceRef == d.DeviceRef {
			d.Foreign = append(d.Foreign, use)
		}
	}
	return d
}
