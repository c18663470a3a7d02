package discover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const twoNodes = `
	CPU/cpu{0,1}/T/core_siblings=3
	CPU/cpu{2,3}/T/core_siblings=c
	CPU/cpu{0,1}/T/physical_package_id=0
	CPU/cpu{2,3}/T/physical_package_id=1
	NODE/node0/cpulist=0-1
	NODE/node1/cpulist=2-3
	NODE/node{0,1}/meminfo=\nNode 0 MemTotal: 1048576 kB
`

var sysfsCases = []struct{ name, files, want string }{
	{"a clean machine has no warnings", twoNodes, "socket 1 2-3;|node 1 dram 1Gi cpus 2-3;|0 warnings"},
	{"an empty folder is refused", "etc/hostname=x", "error|no online CPU"},
	{"masks span words and may end in NUL", `CPU/cpu{0,32}/T/thread_siblings=00000001,00000001\n\0`, "cores 0,32;"},
	{"lists serve without masks", "CPU/cpu{0,2}/T/core_cpus_list=0,2\nCPU/cpu1/T/core_cpus_list=1", "cores 0,2 1;"},
	{"siblings may name offline CPUs", "CPU/online=0\nCPU/present=0-2\nCPU/cpu{0,1}/T/thread_siblings_list=0-1", "online 0; offline 1-2;|cores 0;"},
	{"each CPU says whether it is online", "CPU/cpu{0,1}/T/core_id=0\nCPU/cpu0/online=0", "online 1; offline 0;"},
	{"a CPU without topology is offline", "CPU/cpu0/T/core_id=0\nCPU/cpu1/crash_notes=0", "online 0; offline 1;"},
	{"isolated CPUs", twoNodes + "CPU/isolated=3,9", "isolated 3;"},
	{"repeated core ids do not join cores", "CPU/cpu{0,1}/T/core_id=0\nCPU/cpu0/T/core_cpus=1\nCPU/cpu1/T/core_cpus=2", "cores 0 1;"},
	{"ids serve without sibling sets", twoNodes + "CPU/cpu{0,1,2,3}/T/core_id=0", "cores 0-1 2-3;"},
	{"package ids of -1 are replaced", twoNodes + "CPU/cpu{0,1,2,3}/T/physical_package_id=-1", "socket 0 0-1;|socket 1 2-3;|package ids"},
	{"repeated package ids are replaced", twoNodes + "CPU/cpu{0,1,2,3}/T/physical_package_id=7", "socket 0 0-1;|socket 1 2-3;"},
	{"sparse package ids are kept", twoNodes + "CPU/cpu{2,3}/T/physical_package_id=8442", "socket 8442 2-3;"},
	{"one-sided siblings", "CPU/cpu0/T/thread_siblings=1\nCPU/cpu1/T/thread_siblings=3", "cores 0 1;|do not name it"},
	{"a garbled mask gives way to the list", "CPU/cpu{0,1}/T/thread_siblings=zz\nCPU/cpu{0,1}/T/thread_siblings_list=0-1", "cores 0-1;|is ignored"},
	{"an AMD module is two cores", `proc/cpuinfo=vendor_id : AuthenticAMD\ncpu family : 21
		CPU/cpu{0,1}/T/thread_siblings=3
		CPU/cpu0/T/core_id=0
		CPU/cpu1/T/core_id=1`, "cores 0 1;"},
	{"cpuinfo alone", `proc/cpuinfo=processor : 0\nmodel name : Old  CPU\nphysical id : 3\ncore id : 0\n\nprocessor : 1\nphysical id : 3\ncore id : 0`,
		"cores 0-1;|socket 3 0-1;|model Old CPU;"},
	{"L3 is found by level, not by index", twoNodes + `CPU/cpu{0,1,2,3}/cache/index2/level=3
		CPU/cpu{0,1,2,3}/cache/index2/shared_cpu_map=f
		CPU/cpu{0,1,2,3}/cache/index3/level=4`, "l3 0-3;"},
	{"an empty L3 mask means the core", twoNodes + "CPU/cpu{0,1}/cache/index3/level=3\nCPU/cpu{0,1}/cache/index3/shared_cpu_map=0", "l3 0 1;"},
	{"no NUMA support", `CPU/cpu0/T/core_id=0
		proc/meminfo=MemTotal: 2097152 kB
		sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages=4`, "node 0 dram 2Gi cpus 0; pages map[2097152:4]"},
	{"no memory figure", "CPU/cpu0/T/core_id=0\nNODE/node0/cpumap=1", "node 0 dram 0 cpus 0;|no memory figure"},
	{"old kernels count pages in meminfo", twoNodes + `proc/meminfo=Hugepagesize: 2048 kB
		NODE/node1/meminfo=Node 1 MemTotal: 1048576 kB\nNode 1 HugePages_Total: 5`, "cpus 2-3; pages map[2097152:5]"},
	{"more pages than memory", twoNodes + "NODE/node0/hugepages/hugepages-1048576kB/nr_hugepages=3", "pages map[1073741824:1]|than its memory"},
	{"distance columns follow the list of nodes", twoNodes + "NODE/node7/meminfo=MemTotal: 1024 kB\nNODE/node7/distance=17 28 10",
		"node 7 expansion 1Mi cpus ; pages map[]; distances map[0:17 1:28 7:10]"},
	{"distances to an offline node", twoNodes + "NODE/possible=0-2\nNODE/node0/distance=10 21 31", "distances map[0:10 1:21]"},
	{"distances that fit nothing", twoNodes + "NODE/node0/distance=10 21 31", "cpus 0-1; pages map[]; distances map[]|distances do not match"},
	{"overlapping nodes", twoNodes + "NODE/node{0,1}/cpulist=0-3\nCPU/cpu3/node1->../../node/node1", "node 0 dram 1Gi cpus 0-2;|node 1 dram 1Gi cpus 3;|several NUMA"},
	{"an orphan joins its socket", twoNodes + "NODE/node1/cpulist=2", "node 1 dram 1Gi cpus 2-3;|claims CPUs 3"},
	{"an orphaned socket gets a node", twoNodes + "NODE/node1/cpulist=", "node 2 dram 0 cpus 2-3;"},
	{"a core across nodes is split", twoNodes + "CPU/cpu{1,2}/T/thread_siblings=6", "cores 0 1 2 3;|cores of their own"},
	{"GPU memory", twoNodes + "NODE/node2/meminfo=MemTotal: 1024 kB\nNV/0000:01:00.0/numa_status=Node: 2\nNV/0000:02:00.0/numa_status=Node: 0", "node 2 gpu|node 0 dram"},
	{"GPU memory on POWER9 without the driver", twoNodes + "NODE/node255/meminfo=MemTotal: 1024 kB\nPCI/0004:04:00.0/class=0x030200\nPCI/0004:04:00.0/vendor=0x10de", "node 255 gpu"},
	{"management displays are not GPUs", twoNodes + `PCI/0000:0{1,2,3,4}:00.0/class=0x030000
		PCI/0000:01:00.0/vendor=0x1a03
		PCI/0000:02:00.0/vendor=0x8086
		PCI/0000:0{3,4}:00.0/vendor=0x1002
		PCI/0000:03:00.0/device=0x515e
		PCI/0000:04:00.0/device=0x744c`, "1 devices|0000:04:00.0 amd.com/gpu"},
	{"a GPU for virtual machines has no index", twoNodes + `PCI/{0000:01,0000:02,10000:00}:00.0/class=0x030200
		PCI/{0000:01,0000:02,10000:00}:00.0/vendor=0x10de
		PCI/0000:01:00.0/driver->../drivers/vfio-pci`, "0000:02:00.0 index=0;|10000:00:00.0 index=1;"},
	{"a virtual function with its path", twoNodes + `PCI/0000:02:00.1->../../../devices/pci0000:00/0000:00:01.0/0000:02:00.1/
		sys/devices/pci0000:00/0000:00:01.0/0000:02:00.1/class=0x020000
		sys/devices/pci0000:00/0000:00:01.0/0000:02:00.1/numa_node=1
		sys/devices/pci0000:00/0000:00:01.0/0000:02:00.1/physfn->../0000:02:00.0
		sys/devices/pci0000:00/0000:00:01.0/0000:02:00.1/virtio0/net/eth1/mtu=1500`,
		"0000:02:00.1 topoplace.io/nic-vf numa [1] path [pci0000:00 0000:00:01.0] of 0000:02:00.0;|interface=eth1;"},
	{"unknown locality is never node 0", twoNodes + `PCI/0000:0{1,2,3,4}:00.0/class=0x020000
		PCI/0000:01:00.0/numa_node=-1
		PCI/0000:02:00.0/numa_node=5
		PCI/0000:03:00.0/local_cpus=f
		PCI/0000:04:00.0/local_cpus=c`,
		"01:00.0 topoplace.io/nic numa []|02:00.0 topoplace.io/nic numa []|03:00.0 topoplace.io/nic numa []|04:00.0 topoplace.io/nic numa [1]|is not there"},
	{"ids from configuration space", twoNodes + "PCI/0000:01:00.0/config=\xde\x10\x30\x23......\x02\x03", "nvidia.com/gpu|device=2330;"},
}

func TestSysfs(t *testing.T) {
	for _, tc := range sysfsCases {
		t.Run(tc.name, func(t *testing.T) {
			r, err := readTree(tc.files)
			expect(t, r, err, tc.want)
		})
	}
}

func TestTooManyNodes(t *testing.T) {
	var files strings.Builder
	for i := range 66 {
		fmt.Fprintf(&files, "CPU/cpu%d/T/core_id=%[1]d\nNODE/node%[1]d/cpulist=%[1]d\n", i)
	}
	r, err := readTree(files.String())
	expect(t, r, err, "online 0-65;|64 nodes|nodes 64-65 is left out")
}

func TestReadsStayInsideTheRoot(t *testing.T) {
	outside := saved(t, "MemTotal: 1024 kB\n")
	for _, relative := range []bool{false, true} {
		root := t.TempDir()
		if err := os.CopyFS(root, tree("CPU/cpu0/T/core_id=0\nproc/cpuinfo=")); err != nil {
			t.Fatal(err)
		}
		target := outside
		if relative {
			target, _ = filepath.Rel(filepath.Join(root, "proc"), outside)
		}
		if err := os.Symlink(target, filepath.Join(root, "proc/meminfo")); err != nil {
			t.Fatal(err)
		}
		r, err := Read(t.Context(), Sources{Root: root})
		expect(t, r, err, "node 0 dram 0 cpus 0;|no memory figure")
	}
}
