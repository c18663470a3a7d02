package slurm

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func testNode(name, hardware, labels string) *pb.Node {
	h := fleettest.Hardware(hardware)
	return &pb.Node{Name: name, Kind: "direct", Machine: convert.MachineProto(&h), Labels: fleettest.Labels(labels), Allocatable: map[string]string{"memory": "1Gi"}}
}

// machineOf takes one digit for each of the kernel's CPUs.
func machineOf(sockets, numa, l3, cores string) *pb.Machine {
	m := &pb.Machine{}
	for id := range len(cores) {
		digit := func(digits string) *int32 { return new(int32(digits[id] - '0')) }
		m.Cpus = append(m.Cpus, &pb.CPU{Id: new(int32(id)), Socket: digit(sockets), Numa: digit(numa), L3: digit(l3), Core: digit(cores)})
	}
	return m
}

func TestSlurmsNumbers(t *testing.T) {
	for _, tc := range []struct{ name, sockets, numa, l3, cores, want string }{
		{"threads become adjacent", "00110011", "00110011", "00110011", "01230123", "04152637"},
		{"sockets become adjacent", "01010101", "01010101", "01010101", "01230123", "04261537"},
		{"ids of sockets and cores do not count", "1100", "1100", "1100", "9753", "0123"},
		{"NUMA nodes within a cache", "0000", "0101", "0000", "0123", "0213"},
		{"caches within a NUMA node", "00000000", "01010101", "01230123", "01234567", "04261537"},
		{"unequal cores", "000", "000", "000", "001", ""},
		{"unequal sockets", "0001", "0001", "0001", "0123", ""},
	} {
		l, err := layoutOf(machineOf(tc.sockets, tc.numa, tc.l3, tc.cores))
		got := string(convert.Map(l.cpus, func(cpu *pb.CPU) byte { return byte('0' + cpu.GetId()) }))
		if got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%s: got %q, %v, want %q", tc.name, got, err, tc.want)
		}
	}
}

func TestConfig(t *testing.T) {
	a := testNode("a1", "cpu=4 threads=2 gpu=1 model=4090 | cpu=2 threads=2 socket=1 | cpu=2 threads=2 socket=1 gpu=2", "zone=z1 rack=r1")
	a.SystemReserve, a.Machine.IsolatedCpus = &pb.SystemReserve{Cpus: "0"}, "7"
	a.Machine.Devices[2].Numa = nil
	b, c := testNode("b", "cpu=1", "zone=z2 rack=r1"), testNode("c", "cpu=1", "zone=z2")
	b.Labels["example.com/tier"] = "x,y\n#"
	kubelet := testNode("k", "cpu=1", "")
	kubelet.Kind = "kubelet"
	config, err := NewConfig(
		[]*pb.Node{a, b, c, kubelet, testNode("n[1-2]", "cpu=1", ""), testNode("default", "cpu=1", ""), testNode("x State=DOWN", "cpu=1", "")},
		ConfigOptions{Switches: []string{"zone", "absent", "rack"}, Features: []string{"rack", "example.com/tier"}})
	if err != nil || len(config.Warnings) != 4 {
		t.Fatalf("got %v and the warnings %q, want four warnings", err, config.Warnings)
	}
	want := []File{
		{"nodes.conf", header + `NodeName=a1 CPUs=8 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=1024 CpuSpecList=0-1,6-7 Gres=gpu:nvidia_4090:1,gpu:nvidia:2 Features=rack-r1
NodeName=b CPUs=1 Sockets=1 CoresPerSocket=1 ThreadsPerCore=1 RealMemory=1024 Features=rack-r1,tier-x_2cy_0a_23
NodeName=c CPUs=1 Sockets=1 CoresPerSocket=1 ThreadsPerCore=1 RealMemory=1024
`},
		{"gres.conf", header + `NodeName=a1 Name=gpu Type=nvidia_4090 File=/dev/nvidia0 Cores=0-1
NodeName=a1 Name=gpu Type=nvidia File=/dev/nvidia1 Cores=2-3
NodeName=a1 Name=gpu Type=nvidia File=/dev/nvidia2
`},
		{"topology.conf", header + `SwitchName=zone-z1.rack-r1 Nodes=a1
SwitchName=zone-z1 Switches=zone-z1.rack-r1
SwitchName=zone-z2.rack Nodes=c
SwitchName=zone-z2.rack-r1 Nodes=b
SwitchName=zone-z2 Switches=zone-z2.rack,zone-z2.rack-r1
SwitchName=all_nodes Switches=zone-z1,zone-z2
`},
	}
	if diff := cmp.Diff(want, config.Files); diff != "" {
		t.Error(diff)
	}
	if _, err := NewConfig([]*pb.Node{a}, ConfigOptions{DeviceDir: "/dev Count=9"}); err == nil {
		t.Error("a folder with a space was accepted")
	}
}

func TestGPUsKeepTheDriversNumbers(t *testing.T) {
	m := testNode("n", "cpu=1 gpu=3", "").GetMachine()
	m.Devices[0].PciAddress, m.Devices[0].Attributes = "0000:c1:00.0", map[string]string{"index": "3"}
	m.Devices[2].PciAddress, m.Devices[2].Attributes = "0000:18:00.0", map[string]string{"index": "1"}
	got := strings.Join(convert.Map(gpusOf(m), func(g gpu) string { return g.GetId() + "=" + g.file }), " ")
	if want := "gpu2=nvidia1 gpu0=nvidia3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestObservedWorkloadsAreValid(t *testing.T) {
	m := testNode("n", "cpu=100 gpu=1", "").GetMachine()
	var assignments []assignment
	for n := range 100 {
		p, err := allocation{node: "n", cpus: fleet.NewCPUSet(n), mebibytes: int64(n)}.translate(m, nil)
		if err != nil {
			t.Fatal(err)
		}
		assignments = append(assignments, p)
	}
	workload, protos := observedWorkload(nil, assignments)
	w, err := convert.Workload("default", workload)
	if err == nil {
		_, err = convert.Assignments(w, protos)
	}
	if err != nil {
		t.Errorf("more sizes than a workload has groups: %v", err)
	}
	p, err := allocation{node: "n", cpus: fleet.NewCPUSet(99, 100)}.translate(m, nil)
	if err == nil || p.GetCpus() != "" || p.amounts["cpu"] != 2*fleet.Whole {
		t.Errorf("a CPU that the node lacks gave %v, %v, want an error and two unnamed CPUs", p, err)
	}
}

func TestALostGPUMovesNoOther(t *testing.T) {
	n := testNode("n1", "cpu=1 gpu=4", "")
	for i, d := range n.Machine.Devices {
		d.PciAddress = "0000:0" + strconv.Itoa(i) + ":00.0"
		d.Attributes = map[string]string{"minor": []string{"10", "1", "2", "3"}[i], "index": []string{"0", "", "1", "2"}[i]}
	}
	n.Machine.Devices[1].Unhealthy = true
	n.Machine.Devices = n.Machine.Devices[:3] // The last has left the bus.
	config, err := NewConfig([]*pb.Node{n}, ConfigOptions{})
	if err != nil || len(config.Warnings) != 1 {
		t.Fatalf("got %v and the warnings %q, want one warning", err, config.Warnings)
	}
	for text, want := range map[string]string{
		config.Files[1].Text: "gpu2 gpu0",
		"NodeName=n[1-2] Name=gpu File=/dev/nvidia[1-3,10]\nNodeName=n3 Name=gpu File=/dev/nvidia0":                                    "gpu1 gpu2  gpu0",
		"\uFEFFname = gpu \\\r\n file=\"/dev/nvidia10\" # Name=gpu File=/dev/nvidia1\r\nName=mps File=/dev/nvidia1\ninclude more.conf": "gpu2 gpu0",
		"AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,10]":                                                                             "gpu0 gpu1",
		"AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu File=/dev/nvidia[1,10]":                                                  "gpu1 gpu0",
		"AutoDetect=nvml":            "gpu0 gpu1 gpu2",
		"Name=gpu File=/dev/nvidia[": "error: not a range",
		"Include gres.conf":          "error: includes itself",
		"Include absent.conf":        "error: absent.conf",
	} {
		dir := t.TempDir()
		if err := os.CopyFS(dir, fstest.MapFS{"gres.conf": {Data: []byte(text)}, "more.conf": {Data: []byte("Name=gpu File=/dev/nvidia2")}}); err != nil {
			t.Fatal(err)
		}
		conf, err := readGresConf(dir)
		check(t, text, strings.Join(convert.Map(conf.byIndex("n1", n.Machine), (*pb.Device).GetId), " "), err, want)
	}
}
