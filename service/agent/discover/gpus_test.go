package discover

import (
	"strings"
	"testing"
)

func TestMIG(t *testing.T) {
	query, list := fixture(t, "query.csv"), fixture(t, "list.txt")
	const inMIGMode = "pci.bus_id, mig.mode.current\n0000:11:00.0, Enabled\n0000:80:01.0, Disabled"
	const split = "7 devices; 1 links|MIG-a0 nvidia.com/mig-3g.40gb numa [4] path [pci0000:10 |MIG-a1 uuid=MIG-a1;|MIG-a1 mig-profile=1g.10gb;" +
		"|MIG-a2 nvidia.com/mig-1g.10gb.me|0000:80:01.0 nvidia.com/gpu|0000:80:01.0 uuid=GPU-bbbb;"
	for _, tc := range []struct{ name, query, list, config, want string }{
		{"instances replace their GPU", query, list, "", split},
		{"without a query", inMIGMode, "$ nvidia-smi -L\r\n" + strings.ReplaceAll(list, "\n", "\r\n"), "", split},
		{"carriage returns alone", query, strings.ReplaceAll(list, "\n", "\r"), "", split},
		{"an old driver's UUID", query, strings.Replace(list, "MIG-a0", "MIG-GPU-aaaa/1/0", 1), "", "uuid=MIG-GPU-aaaa/1/0;"},
		{"the GPU's health", query, list, "devices: [{match: {address: '11:00.0'}, unhealthy: true}]", "MIG-a1 unhealthy=true"},
		{"an ignored GPU", query, list, "devices: [{match: {address: '11:00.0'}, ignore: true}]", "4 devices"},
		{"a renamed GPU is not offered whole", query, list, "devices: [{match: {vendor: 10de, class: 03}, resource: a.b/c}]", "7 devices"},
		{"MIG mode without instances", inMIGMode, "GPU 0: H100 (UUID: GPU-aaaa)", "", "0000:11:00.0 unhealthy=true|0000:80:01.0 unhealthy=false|is in MIG mode"},
		{"another machine's list", query, strings.Replace(list, "GPU-aaaa", "GPU-cccc", 1), "", "error|no GPU0 with the UUID GPU-cccc"},
		{"a line cut short", query, strings.Replace(list, "MIG-a1)", "MI", 1), "", "error|line 3"},
		{"another file", query, query, "", "error|not the output of nvidia-smi -L"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, err := Read(t.Context(), Sources{HwlocXML: machineXML, SavedQuery: saved(t, tc.query), SavedList: saved(t, tc.list), Config: saved(t, tc.config)})
			expect(t, r, err, tc.want)
		})
	}
}

func TestLiveNvidiaSMIListsMIGInstances(t *testing.T) {
	smi, err := NewSMI(saved(t, `#!/bin/sh
case $1 in
*,mig.mode.current) printf 'pci.bus_id, mig.mode.current\n0000:11:00.0, Enabled\n0000:80:01.0, [N/A]\n';;
-L) cat testdata/list.txt;;
topo) cat testdata/topo.txt;;
esac`))
	if err != nil {
		t.Fatal(err)
	}
	r, err := Read(t.Context(), Sources{HwlocXML: machineXML, SMI: smi})
	expect(t, r, err, "7 devices|MIG-a0 nvidia.com/mig-3g.40gb")
}

func TestGPUsInSysfs(t *testing.T) {
	const twoNodes = `CPU/online=0-1
		CPU/cpu{0,1}/T/physical_package_id=0
		NODE/node0/cpulist=0
		NODE/node1/cpulist=1
		`
	const gpuAndNIC = twoNodes + `PCI/0000:03:00.0->../../../devices/pci0000:00/0000:00:01.0/0000:03:00.0
		PCI/0000:04:00.0->../../../devices/pci0000:00/0000:00:01.0/0000:04:00.0
		PCI/0000:05:00.0->../../../devices/pci0000:00/0000:00:02.0/0000:05:00.0
		sys/devices/pci0000:00/0000:00:01.0/0000:03:00.0/vendor=0x10de
		sys/devices/pci0000:00/0000:00:01.0/0000:03:00.0/class=0x030200
		sys/devices/pci0000:00/0000:00:01.0/0000:03:00.0/numa_node=1
		sys/devices/pci0000:00/{0000:00:01.0/0000:04:00.0,0000:00:02.0/0000:05:00.0}/class=0x020000
		`
	for _, tc := range []struct{ name, tree, want string }{
		{"a NIC is as near as the GPU on its switch", gpuAndNIC, "0000:04:00.0 topoplace.io/nic numa [1]|0000:05:00.0 topoplace.io/nic numa []"},
		{"NVIDIA's minors", twoNodes + `PCI/0000:0{1,2}:00.0/class=0x030200
			NV/0000:01:00.0/information=Device Minor: 3
			NV/0000:02:00.0/information=Device Minor: 0`, "0000:01:00.0 minor=3;|0000:01:00.0 index=0;|0000:02:00.0 minor=0;"},
		{"AMD's order", twoNodes + `PCI/0000:0{1,2}:00.0/class=0x038000
			PCI/0000:0{1,2}:00.0/vendor=0x1002
			` + kfdDir + `/0/properties=simd_count 0\nlocation_id 0
			` + kfdDir + `/2/properties=simd_count 4\nlocation_id 512\ndomain 0\ndrm_render_minor 129\nunique_id 255
			` + kfdDir + `/10/properties=simd_count 4\nlocation_id 256\ndomain 0\ndrm_render_minor 136\nunique_id 0`,
			"0000:02:00.0 index=0;|0000:02:00.0 minor=129;|0000:02:00.0 uuid=00000000000000ff;|0000:01:00.0 index=1;|0000:01:00.0 minor=136;"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r, err := readTree(tc.tree)
			expect(t, r, err, tc.want)
		})
	}
}
