package drawing_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/web/drawing"
)

// parts lists every thread, memory bar and device of a picture, with who holds it.
func parts(picture *drawing.Machine) []string {
	var list []string
	cells, buses := picture.Apart, picture.Unlocated
	for _, socket := range picture.Sockets {
		cells = append(cells, socket.Cells...)
	}
	for _, cell := range cells {
		buses = append(buses, cell.Buses...)
		for _, memory := range cell.Memory {
			list = append(list, fmt.Sprint(memory.Resource, cell.ID))
		}
		for _, cache := range cell.Caches {
			for _, core := range cache.Cores {
				for _, thread := range core.Threads {
					list = append(list, fmt.Sprint("cpu", thread.ID, " held ", len(thread.Owners) > 0))
				}
			}
		}
	}
	for _, bus := range buses {
		for _, device := range bus.Devices {
			list = append(list, fmt.Sprint(device.DeviceRef, " held ", device.Held()))
		}
	}
	slices.Sort(list)
	return list
}

func TestEveryPartIsDrawnOnce(t *testing.T) {
	for seed := range 500 {
		r := fleettest.Rand(seed)
		hardware := fleettest.Hardware(fleettest.RandomMachine(r))
		if seed%3 == 0 { // A virtual machine may call each core a socket, and know no device's place.
			for i := range hardware.CPUs {
				hardware.CPUs[i].Socket, hardware.CPUs[i].L3 = hardware.CPUs[i].Core, fleet.NoL3
			}
			for i := range hardware.Devices {
				hardware.Devices[i].NUMA = nil
			}
		}
		m, err := fleet.NewMachine(hardware)
		if err != nil {
			t.Fatal(err)
		}
		n := fleettest.Churn(r, fleettest.NodeOf("n", m, ""), 10)
		var want []string
		for _, cpu := range m.CPUs {
			want = append(want, fmt.Sprint("cpu", cpu.ID, " held ", n.Used.CPUs.Has(cpu.ID)))
		}
		for cell := range m.Cells {
			for _, memory := range m.Cells[cell].Memory {
				want = append(want, fmt.Sprint(memory.Resource, m.NUMANodes[cell].ID))
			}
		}
		for i, device := range m.Devices {
			want = append(want, fmt.Sprint(device.DeviceRef, " held ", n.Used.DeviceMilli[i]))
		}
		slices.Sort(want)
		if got := parts(drawing.New(n)); !slices.Equal(got, want) {
			t.Fatalf("seed %d:\ngot  %v\nwant %v", seed, got, want)
		}
	}
}

func TestLinks(t *testing.T) {
	ring := demo.Trainer.Hardware()
	ring.Links = slices.DeleteFunc(ring.Links, func(l fleet.Link) bool {
		return !slices.Contains([]string{"gpu0gpu1", "gpu1gpu2", "gpu2gpu3", "gpu0gpu3"}, l.A.ID+l.B.ID)
	})
	for _, tc := range []struct {
		name     string
		hardware fleet.Hardware
		want     string
	}{
		{"a full mesh is one join", demo.Trainer.Hardware(), "[0 1 2 3 4 5 6 7]"},
		{"bridges are pairs", demo.Bridged.Hardware(), "[0 1] [2 3] [4 5] [6 7]"},
		{"a ring keeps its links", ring, "[0 1] [0 3] [1 2] [2 3]"},
	} {
		m, err := fleet.NewMachine(tc.hardware)
		if err != nil {
			t.Fatal(err)
		}
		var joins []string
		for _, join := range drawing.New(fleettest.NodeOf("n", m, "")).Links.Joins {
			joins = append(joins, fmt.Sprint(join.Ends))
		}
		if got := strings.Join(joins, " "); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestOwnersAreToldApart(t *testing.T) {
	for _, count := range []int{1, drawing.Colours, 60} {
		n := fleettest.Fill(fleettest.Node("n", "cpu=64 memory=64Gi", ""), fmt.Sprintf("%dx cpu=1", count))
		tags, colours := map[string]bool{}, map[int]bool{}
		for _, owner := range drawing.New(n).Owners {
			tags[owner.Tag()], colours[owner.Colour()] = true, true
		}
		if len(tags) != count || len(colours) != min(count, drawing.Colours) {
			t.Errorf("%d owners have %d tags and %d colours", count, len(tags), len(colours))
		}
	}
}
