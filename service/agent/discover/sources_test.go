package discover

import (
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

const machineXML = "testdata/two-sockets.xml"

func TestHwloc(t *testing.T) {
	v2 := fixture(t, "two-sockets.xml")
	v3 := strings.NewReplacer(`version="2.0"`, `version="3.0"`, `osdev_type="2"`, `osdev_type="16"`, `osdev_type="3"`, `osdev_type="48"`,
		`osdev_type="1"`, `osdev_type="12"`, `osdev_type="5"`, `osdev_type="12"`, "1048576", "1048576KiB").Replace(v2)
	const whole = "online 0-3; offline 4;|cores 0-1 2 3; l3 0-1;|node 2 expansion|node 9 gpu|5 devices; 2 links" +
		"|node 4 dram 4Gi cpus 0-1; pages map[2097152:8]; distances map[4:10 5:21]" +
		"|0000:11:00.0 nvidia.com/gpu numa [4] path [pci0000:10 0000:10:01.0]|0000:11:00.0 memory=1073741824;|model=Example GPU;" +
		"|interface=ib0;|rdma=mlx5_0;|0001:00:01.0-p1 amd.com/gpu numa []|0001:00:01.0-p1 index=1;" +
		"|0000:11:00.0 nvlink 0000:80:01.0 x0 50000;|0001:00:01.0-p0 xgmi 0001:00:01.0-p1 x0 100000;"
	for _, tc := range []struct{ name, xml, want string }{
		{"format 1", fixture(t, "format1.xml"), "online 0,64; offline 1;|l3 0;|socket 8 64;|node 8 dram 1Gi cpus 64; pages map[]; distances map[0:21 8:10]"},
		{"format 2", v2, whole},
		{"format 3", v3, whole},
		{"UTF-16", asUTF16(strings.Replace(v2, "UTF-8", "UTF-16", 1)), whole},
		{"AMD's own numbers", strings.Replace(v2, "rsmi0", "rsmi2", 1), "0001:00:01.0-p0 index=2;|0001:00:01.0-p1 index=1;"},
		{"a later format", strings.Replace(v2, `"2.0"`, `"4.0"`, 1), `error|format "4.0"`},
		{"no threads", strings.ReplaceAll(v2, `"PU"`, `"Misc"`), "error|no PU objects"},
		{"a thread twice", strings.Replace(v2, `"PU" os_index="3"`, `"PU" os_index="2"`, 1), "error|listed twice"},
		{"cut short", v2[:len(v2)/2], "error|unexpected EOF"},
		{"a short matrix", strings.Replace(v2, "21 10 <", "21 <", 1), "error|3 values for 2 objects"},
		{"other XML", "<html/>", "error|not hwloc XML"},
		{"entities", `<!DOCTYPE topology [<!ENTITY a "b">]><topology>&a;</topology>`, "error|entity"},
		{"endless nesting", strings.Repeat("<topology>", 200), "error|over the limit"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, err := Read(t.Context(), Sources{HwlocXML: saved(t, tc.xml)})
			expect(t, r, err, tc.want)
		})
	}
}

func asUTF16(text string) string {
	raw := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		raw = append(raw, byte(unit), byte(unit>>8))
	}
	return string(raw)
}

func TestSavedNvidiaOutput(t *testing.T) {
	query, topo := fixture(t, "query.csv"), fixture(t, "topo.txt")
	lines := slices.Collect(strings.Lines(query))
	const both = "0000:11:00.0 uuid=GPU-aaaa;|0000:11:00.0 memory=85520809984;|0000:80:01.0 model=NVIDIA H100 80GB HBM3;|nvlink 0000:80:01.0 x12 50000;|2 links"
	for _, tc := range []struct{ name, query, topo, want string }{
		{"as printed", query, topo, both},
		{"no header or units", strings.ReplaceAll(lines[1]+lines[2], " MiB", ""), "$ nvidia-smi topo -m\n" + topo, both},
		{"spaces and CRLF", strings.ReplaceAll(query, "\n", "\r\n"), strings.NewReplacer("\t", "    ", "\n", "\r\n").Replace(topo), both},
		{"through a spreadsheet and a web page", strings.ReplaceAll(query, ",", ";"), strings.ReplaceAll(topo, " ", "\u00a0"), both},
		{"other columns", "name, pci.bus_id, power.draw [W]\nA, 0000:11:00.0, 5 W\nB, 0000:80:01.0, 6 W", topo, "0000:80:01.0 model=B;"},
		{"a lost GPU", "Unable to determine the device handle for GPU0: 0000:11:00.0: Unknown Error\n" + lines[2], "",
			"0000:11:00.0 unhealthy=true|0000:80:01.0 unhealthy=false|0000:80:01.0 index=0;|0000:80:01.0 minor=1;"},
		{"blank affinities", query, strings.NewReplacer("0-1\t4", "\t", "\t5", "\t").Replace(topo), both},
		{"another machine's query", strings.Replace(query, ":11:", ":12:", 1), "", "error|no NVIDIA GPU at 0000:12:00.0"},
		{"another machine's matrix", "", "GPU0 CPU Affinity\nGPU0 X 0-3", "error|has 1 GPUs but this machine has 2"},
		{"another machine's NUMA nodes", "", strings.Replace(topo, "\t5", "\t6-7", 1), "error|GPU1 on NUMA node 6-7"},
		{"some of a GPU's NUMA nodes exist", query, strings.Replace(topo, "\t5", "\t5,10-17", 1), both},
		{"an unreadable size", strings.Replace(query, "81559 MiB", "lots", 1), "", "error|memory.total"},
		{"an error message", "Failed to initialize NVML: Driver/library version mismatch", "", "error|line 1|Failed to initialize"},
		{"an unknown connection", "", strings.ReplaceAll(topo, "SYS", "WARP"), `error|unknown connection "WARP"`},
		{"a matrix cut short", "", strings.Split(topo, "GPU1\tNV12")[0], "error|cut short"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			sources := Sources{HwlocXML: machineXML}
			if tc.query != "" {
				sources.SavedQuery = saved(t, tc.query)
			}
			if tc.topo != "" {
				sources.SavedTopo = saved(t, tc.topo)
			}
			r, err := Read(t.Context(), sources)
			expect(t, r, err, tc.want)
		})
	}
}

func TestMatrixServesWithoutPCI(t *testing.T) {
	machine := strings.ReplaceAll(fixture(t, "two-sockets.xml"), "PCIDev\"", "Misc\"")
	topo := strings.Replace(fixture(t, "topo.txt"), "4\t\tN/A", "4\t\t2", 1)
	r, err := Read(t.Context(), Sources{HwlocXML: saved(t, machine), SavedTopo: saved(t, topo)})
	expect(t, r, err, "gpu0 nvidia.com/gpu numa [4]|gpu1 nvidia.com/gpu numa [5]|gpu0 nvlink gpu1 x12|gpu0 pcie-switch mlx5_0|mlx5_0 topoplace.io/nic numa [4]|node 2 gpu")
}

func TestLiveNvidiaSMI(t *testing.T) {
	program := saved(t, `#!/bin/sh
case $1 in
--query-gpu=*) cat testdata/query.csv;;
topo) cat testdata/topo.txt;;
*) printf '00000000:80:01.0, 42\n00000000:11:00.0, [N/A]\n';;
esac`)
	smi, err := NewSMI(program)
	if err != nil {
		t.Fatal(err)
	}
	sources := Sources{HwlocXML: machineXML, SMI: smi}
	r, err := Read(t.Context(), sources)
	expect(t, r, err, "uuid=GPU-bbbb;|x12")
	if got, err := smi.Processes(t.Context()); err != nil || !slices.Equal(got, []GPUProcess{{"0000:80:01.0", 42}, {"0000:11:00.0", 0}}) {
		t.Errorf("processes: %v, %v", got, err)
	}

	failing := "#!/bin/sh\necho 'Unable to determine the device handle for GPU 0000:80:01.0: GPU is lost.'; exit 15"
	if err := os.WriteFile(program, []byte(failing), 0o700); err != nil {
		t.Fatal(err)
	}
	r, err = Read(t.Context(), sources)
	expect(t, r, err, "uuid=GPU-bbbb;|x12|last answer is used|0000:80:01.0 unhealthy=true|0000:11:00.0 unhealthy=false")
	if got, err := smi.Processes(t.Context()); err == nil {
		t.Errorf("a failed run gave the processes %v", got)
	}
}

func TestConfig(t *testing.T) {
	for _, tc := range []struct{ name, yaml, want string }{
		{"every kind of rule", fixture(t, "config.yaml"), "4 devices; 1 links|0000:10:03.0 example.com/infiniband|fabric=a;" +
			"|0000:80:01.0 nvidia.com/gpu numa [4]|0000:80:01.0 unhealthy=true|0000:10:02.0 example.com/switch|node 2 dram"},
		{"an empty file", "# nothing yet\n", "5 devices"},
		{"an ignored GPU keeps its index", "devices: [{match: {address: '11:00.0'}, ignore: true}]", "0000:80:01.0 index=1;|1 links"},
		{"later rules win", "devices: [{match: {class: 03}, numa: [5]}, {match: {address: '11:00.0'}, numa: []}]", "11:00.0 nvidia.com/gpu numa []"},
		{"an absent address", "devices: [{match: {address: '99:00.0'}, ignore: true}]", "0000:99:00.0, which is not there"},
		{"a misspelt field", "devices:\n- match: {vendor: 10de}\n  resorce: a.b/c", "error|line 3: field resorce is not expected here"},
		{"no match", "devices: [{ignore: true}]", "error|devices[0].match: needs"},
		{"no effect", "devices: [{match: {class: 03}}]", "error|devices[0]: needs either"},
		{"a bad id", "devices: [{match: {vendor: nvidia}, ignore: true}]", "error|devices[0].match.vendor"},
		{"a bad resource", "devices: [{match: {class: 03}, resource: gpu}]", "error|devices[0].resource"},
		{"an absent node", "devices: [{match: {class: 03}, numa: [1]}]", "error|devices[0].numa: this machine has no NUMA node 1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, err := Read(t.Context(), Sources{HwlocXML: machineXML, Config: saved(t, tc.yaml)})
			expect(t, r, err, tc.want)
		})
	}
}
