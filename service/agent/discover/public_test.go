package discover

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

// publicFiles lists real machines' files, which cannot be redistributed with the project.
func publicFiles(t *testing.T, pattern string) []string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("../../../../shared/data/public", pattern))
	if len(paths) == 0 {
		t.Skip("../shared/data/public is not there")
	}
	return paths
}

// hwlocView is what hwloc itself reports for a file.
type hwlocView struct {
	PUs       string
	Sockets   []string
	Cores     int      `json:"core_count"`
	L3Groups  []string `json:"l3_groups"`
	NUMANodes []struct {
		ID     int
		CPUs   string `json:"hwloc_cpus"`
		Memory int64  `json:"memory_bytes"`
	} `json:"numa_nodes"`
	Distances struct {
		Rows, Columns []int
		Values        [][]int
	}
	Devices []struct {
		Address, Kind string
		NUMA          []int    `json:"hwloc_numa_nodes"`
		Bridges       []string `json:"hwloc_upstream_bridges"`
	}
}

func TestPublicHwlocFiles(t *testing.T) {
	// GPUs, then links and their MB/s.
	gpus := map[string][3]int{
		"cray-ex235a-8xmi200.v2": {8, 28, 100000}, "cray-ex255a-mi300a-cpx.v2": {24, 276, 100000},
		"dgx2-16xv100-nvswitch.v3": {16, 120, 150000}, "power8-4xp100-nvlink.v3": {4, 2, 40000},
		"xe8640-4xh100-snc4.v2": {4, 6, 150000}, "lassen-power9-4xv100.v2": {4}, "sierra-power9-4xv100.v1": {4},
	}
	for _, path := range publicFiles(t, "hwloc-xml/*.xml") {
		name := strings.TrimSuffix(filepath.Base(path), ".xml")
		t.Run(name, func(t *testing.T) {
			var want hwlocView
			raw, err := os.ReadFile(strings.TrimSuffix(path, "xml") + "expected.json")
			if err == nil {
				err = json.Unmarshal(raw, &want)
			}
			if err != nil {
				t.Fatal(err)
			}
			r, err := Read(t.Context(), Sources{HwlocXML: path})
			if want.PUs == "" {
				expect(t, r, err, "error|no PU objects")
				return
			} else if err != nil {
				t.Fatal(err)
			}
			want.compareCPUs(t, r.Machine)
			want.compareNodes(t, r.Machine)
			want.compareDevices(t, r.Machine)
			got := [3]int{len(r.Machine.Pool(ResourceNVIDIA)) + len(r.Machine.Pool(ResourceAMD))}
			for _, link := range r.Machine.Links {
				if link.MBPerSecond == r.Machine.Links[0].MBPerSecond {
					got[1], got[2] = got[1]+1, int(link.MBPerSecond)
				}
			}
			if got != gpus[name] {
				t.Errorf("GPUs, links and speed: got %v, want %v", got, gpus[name])
			}
		})
	}
}

func (want *hwlocView) compareCPUs(t *testing.T, m *fleet.Machine) {
	for what, pair := range map[string][2][]string{
		"threads": {{m.Online.String()}, {want.PUs}}, "sockets": {cpuLists(m.Sockets), want.Sockets},
		"cores": {{fmt.Sprint(len(m.Cores))}, {fmt.Sprint(want.Cores)}}, "L3 groups": {cpuLists(m.L3Groups), want.L3Groups},
	} {
		if !slices.Equal(slices.Sorted(slices.Values(pair[0])), slices.Sorted(slices.Values(pair[1]))) {
			t.Errorf("%s: got %v, want %v", what, pair[0], pair[1])
		}
	}
}

func (want *hwlocView) compareNodes(t *testing.T, m *fleet.Machine) {
	if len(m.NUMANodes) != len(want.NUMANodes) {
		t.Fatalf("got %d NUMA nodes, want %d", len(m.NUMANodes), len(want.NUMANodes))
	}
	for _, node := range want.NUMANodes {
		cell, _ := m.Cell(node.ID)
		got := m.NUMANodes[cell]
		if got.MemoryBytes != node.Memory || m.Cells[cell].CPUs.String() != node.CPUs || (got.Kind == fleet.MemoryGPU) != (node.CPUs == "") {
			t.Errorf("got %+v with CPUs %s, want %+v", got, m.Cells[cell].CPUs, node)
		}
	}
	for i, from := range want.Distances.Rows {
		cell, _ := m.Cell(from)
		for j, to := range want.Distances.Columns {
			if got := m.NUMANodes[cell].Distances[to]; got != want.Distances.Values[i][j] {
				t.Errorf("distance from %d to %d: got %d, want %d", from, to, got, want.Distances.Values[i][j])
			}
		}
	}
}

func (want *hwlocView) compareDevices(t *testing.T, m *fleet.Machine) {
	for _, device := range want.Devices {
		i := slices.IndexFunc(m.Devices, func(d fleet.Device) bool { return d.PCIAddress == device.Address })
		if (i < 0) != (device.Kind == "display") {
			t.Errorf("%s %s: offered is %v", device.Kind, device.Address, i >= 0)
		} else if i >= 0 && (!slices.Equal(m.Devices[i].NUMA, device.NUMA) || !slices.Equal(m.Devices[i].PCIPath[1:], device.Bridges)) {
			t.Errorf("got %+v, want %+v", m.Devices[i], device)
		}
	}
}

func TestPublicMatrices(t *testing.T) {
	// Each file is laid over a machine with no PCI bus, and the given CPUs on its two nodes.
	cases := map[string]struct{ node0, node1, numa, want string }{
		"gb200-4gpu-6nic-ansi.txt":  {"0-35", "36-71", "0011", "10 devices; 6 links|gpu2 nvlink gpu3 x18"},
		"a800-8gpu-4nic-crlf.txt":   {"0-31,64-95", "32-63,96-127", "00001111", "12 devices; 33 links|gpu0 nvlink gpu7 x8|gpu1 pcie-switch mlx5_0|gpu3 pcie-switch mlx5_1|gpu7 pcie-switch mlx5_3"},
		"pcie-4gpu-4nic.txt":        {"0-31", "32-63", "0011", "8 devices; 2 links|mlx5_2 pcie-switch mlx5_3"},
		"a100-8gpu-no-legend.txt":   {"0-23", "24-47", "00001111", "8 devices; 28 links|gpu3 nvlink gpu4 x12"},
		"2gpu-nv2-numa-na.txt":      {"0-11", "12-23", "??", "2 devices; 1 links|gpu0 nvlink gpu1 x2"},
		"4gpu-mlx4-soc.txt":         {"0-5", "6-11", "0011", "5 devices; 4 links|gpu3 root-complex mlx4_0"},
		"geforce-7gpu-soc-ansi.txt": {"0-9,20-29", "10-19,30-39", "0000111", "7 devices; 9 links|gpu4 root-complex gpu6"},
		"geforce-7gpu-pix.txt":      {"0-19", "20", "0000000", "7 devices; 21 links|gpu0 pcie-switch gpu2|gpu2 root-complex gpu3|gpu3 pcie-switch gpu6"},
	}
	for _, path := range publicFiles(t, "nvidia-topo/*.txt") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			tc, ok := cases[filepath.Base(path)]
			if !ok {
				t.Fatal("no expected values")
			}
			root := t.TempDir()
			if err := os.CopyFS(root, tree(fmt.Sprintf("CPU/online=%s,%s\nNODE/node0/cpulist=%[1]s\nNODE/node1/cpulist=%[2]s", tc.node0, tc.node1))); err != nil {
				t.Fatal(err)
			}
			for i, node := range tc.numa {
				tc.want += fmt.Sprintf("|gpu%d nvidia.com/gpu numa [%s]", i, strings.Trim(string(node), "?"))
			}
			r, err := Read(t.Context(), Sources{Root: root, SavedTopo: path})
			expect(t, r, err, tc.want)
		})
	}
}
