package dra_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
)

// workloadProto reads one group in YAML, where GPUS, NICS and PARTS stand for the drivers.
func workloadProto(group string) *pb.Workload {
	group = strings.NewReplacer("GPUS", dratest.GPUs, "NICS", dratest.NICs, "PARTS", dratest.Partitions).Replace(group)
	w := &pb.Workload{}
	must(w, protojson.Unmarshal(must(yaml.YAMLToJSON([]byte("groups: [{"+group+"}]"))), w))
	return w
}

func workload(group string) *fleet.Workload { return must(convert.Workload("", workloadProto(group))) }

// claiming returns a group of two CPUs with one claim. A request is "CLASS" or "CLASS, count: 2".
func claiming(requests ...string) string {
	for i, r := range requests {
		requests[i] = fmt.Sprintf("{name: r%d, exactly: {deviceClassName: %s}}", i, r)
	}
	return "resources: {cpu: '2', memory: 1Gi}, claims: [{name: c, requests: [" + strings.Join(requests, ", ") + "]}]"
}

// linkedHardware has two NUMA nodes with four GPUs and two NICs each. Pairs of GPUs are linked, and share a switch with a NIC.
func linkedHardware() (fleet.Hardware, []*resourceapi.ResourceSlice) {
	hardware := fleettest.Hardware("2x cpu=8 memory=16Gi gpu=4 nic=2 switches=2 nvlink=2")
	bySlice := map[string]*resourceapi.ResourceSlice{fleettest.GPU: dratest.Slice("n", dratest.GPUs), fleettest.NIC: dratest.Slice("n", dratest.NICs)}
	for i := range hardware.Devices {
		d := &hardware.Devices[i]
		d.PCIAddress = fmt.Sprintf("0000:%02x:00.0", 0xa0+i)
		published := resourceapi.Device{Name: d.ID, Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"resource.kubernetes.io/pciBusID": {StringValue: new(strings.ToUpper(d.PCIAddress))}, "name": {StringValue: new(d.ID)},
		}}
		bySlice[d.Resource].Spec.Devices = append(bySlice[d.Resource].Spec.Devices, published)
	}
	return hardware, []*resourceapi.ResourceSlice{bySlice[fleettest.GPU], bySlice[fleettest.NIC]}
}

func linkedNode(kubelet *fleet.KubeletConfig) *fleet.NodeState {
	hardware, all := linkedHardware()
	return withSlices(fleettest.State(fleet.Layers{Name: "n", Report: &fleet.Report{Machine: must(fleet.NewMachine(hardware)), Kubelet: kubelet}}), all...)
}

func named(gpus ...string) string {
	return fmt.Sprintf(`GPUS, count: %d, selectors: [{cel: {expression: 'device.attributes["GPUS"].name in ["%s"]'}}]`, len(gpus), strings.Join(gpus, `", "`))
}

func TestTheBestPermittedDevicesAreChosen(t *testing.T) {
	static := &fleet.KubeletConfig{CPUManagerPolicy: "static", TopologyManagerPolicy: fleet.TopologySingleNUMANode, ReservedSystemCPUs: fleet.NewCPUSet(0, 1, 2, 3, 4, 5, 6)}
	partitioned := withSlices(fleettest.TotalsNode("n", "cpu=64 memory=64Gi", ""), dratest.Generator{Rand: fleettest.Rand(1)}.Slices("n")...)
	const half = `PARTS, selectors: [{cel: {expression: 'device.capacity["PARTS"].memory == quantity("40Gi")'}}]`
	for _, tc := range []struct {
		name   string
		node   *fleet.NodeState
		before []string
		group  string
		want   string
	}{
		{"linked GPUs", linkedNode(nil), []string{claiming(named("gpu0"))}, claiming("GPUS, count: 2"), "gpu2 gpu3 on [0]"},
		{"a lone GPU breaks no pair", linkedNode(nil), []string{claiming(named("gpu6"))}, claiming("GPUS"), "gpu7 on [1]"},
		{"the NIC is beside the GPU", linkedNode(nil), nil, claiming("NICS", named("gpu6")), "nic3 gpu6 on [1]"},
		{"each pair has its own NIC", linkedNode(nil), nil, claiming(named("gpu0", "gpu1", "gpu6", "gpu7"), "NICS, count: 2"), "gpu0 gpu1 gpu6 gpu7 nic0 nic3 on [0 1]"},
		{"devices follow the kubelet's CPUs", linkedNode(static), nil, claiming("GPUS, count: 2"), "gpu4 gpu5 on [1]"},
		{"one NUMA node has too few", linkedNode(nil), nil, "alignment: single-numa-node, " + claiming("GPUS, count: 5"), "ALIGNMENT"},
		{"restricted is as wide as the devices need", linkedNode(nil), nil, "alignment: restricted, " + claiming("GPUS, count: 8"), "gpu0 gpu1 gpu2 gpu3 gpu4 gpu5 gpu6 gpu7 on [0 1]"},
		{"the kubelet's CPUs are elsewhere", linkedNode(static), nil, "alignment: single-numa-node, " + claiming(named("gpu0")), "ALIGNMENT"},
		{"a partition goes on the card in use", partitioned, []string{claiming(half)}, claiming(half), "card0-2 on []"},
		{"a driver is a resource too", linkedNode(nil), []string{claiming(named("gpu0"))}, "resources: {GPUS: '2'}", "gpu2 gpu3 on [0]"},
		{"admin access ignores owners", linkedNode(nil), []string{claiming("GPUS, count: 8")}, claiming(named("gpu1") + ", adminAccess: true"), "gpu1 on [0]"},
		{"an unknown class", linkedNode(nil), nil, claiming("tpu.example.com"), "CLAIM"},
		{"a selector that fails", linkedNode(nil), nil, claiming(`GPUS, selectors: [{cel: {expression: 'device.attributes["GPUS"].missing'}}]`), "CLAIM"},

		{"a granted device is not claimed", linkedNode(nil), []string{"resources: {nvidia.com/gpu: '8'}"}, claiming("GPUS"), "CLAIM"},
		{"a claimed device is not granted", linkedNode(nil), []string{claiming("GPUS")}, "resources: {nvidia.com/gpu: '8'}", "INSUFFICIENT"},
		{"one member cannot have both", linkedNode(nil), nil, strings.Replace(claiming("GPUS, count: 5"), "1Gi", "1Gi, nvidia.com/gpu: '4'", 1), "CLAIM"},
		{"a plugin may pick a claimed device", linkedNode(static), []string{claiming("GPUS")}, "resources: {nvidia.com/gpu: '1'}", "TAKEN"},
		{"a plugin may have picked any device", linkedNode(static), []string{"resources: {nvidia.com/gpu: '1'}"}, claiming("GPUS"), "CLAIM"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := tc.node
			for _, group := range tc.before {
				m, refusal := fleettest.Member(n, "before", workload(group))
				if refusal != nil {
					t.Fatal(refusal.Message)
				}
				n = fit.Add(n, m)
			}
			m, refusal := fleettest.Member(n, "m", workload(tc.group))
			switch {
			case refusal != nil && string(refusal.Cause) != tc.want:
				t.Errorf("got %s: %s; want %s", refusal.Cause, refusal.Message, tc.want)
			case refusal == nil && fmt.Sprint(deviceNames(m), " on ", m.NUMA) != tc.want:
				t.Errorf("got %s on %v, want %s", deviceNames(m), m.NUMA, tc.want)
			}
		})
	}
}

// The index counts on an estimate without solving the node, so it must never rule out what the solver finds.
func TestEstimatesAgreeWithTheSolver(t *testing.T) {
	sure := 0
	for taken := range 1 << 8 {
		n := linkedNode(nil)
		for gpu := range 8 {
			if taken>>gpu&1 == 1 {
				m, _ := fleettest.Member(n, "before", workload(strings.Replace(claiming(named(fmt.Sprint("gpu", gpu))), "cpu: '2', ", "", 1)))
				n = fit.Add(n, m)
			}
		}
		for _, group := range []string{claiming("GPUS"), claiming("GPUS, count: 2"), claiming("NICS, count: 2"), claiming("GPUS, count: 2", named("gpu0"))} {
			w := workload(group)
			m, refusal := fleettest.Member(n, "m", w)
			if refusal != nil {
				continue
			}
			estimate, mayFit := claims.EstimateOf(n, w.Groups[0].Shape)
			if !mayFit || !estimate.MayLieIn(n.Machine.CellsOf(m.NUMA)) {
				t.Fatalf("with the GPUs %08b taken, the estimate rules out what %s gets: %s", taken, group, deviceNames(m))
			}
			if group == claiming("GPUS") && estimate.MayLieIn(fleet.OneCell(0)) != (taken&0xF != 0xF) {
				t.Errorf("with the GPUs %08b taken, the estimate is wrong about the first NUMA node", taken)
			}
			if !estimate.SurelyUnlinked() {
				continue
			}
			sure++
			if pairs, linked := claims.LinkedPairs(n.Node, &m.Allocation); pairs == 0 || linked > 0 {
				t.Errorf("with the GPUs %08b taken, %s gets %s", taken, group, deviceNames(m))
			}
		}
	}
	if sure == 0 {
		t.Error("it was never sure")
	}
}

func TestAnExhaustiveSearchGivesUp(t *testing.T) {
	slice := dratest.Slice("n", dratest.GPUs)
	for i := range 64 {
		slice.Spec.Devices = append(slice.Spec.Devices, dratest.Device(fmt.Sprint("g", i), fmt.Sprint("pci0000:", i%16), 1))
	}
	group := strings.TrimSuffix(claiming("GPUS, count: 17"), "}]") + ", constraints: [{distinctAttribute: " + dratest.PCIeRoot + "}]}]"
	_, refusal := fleettest.Member(withSlices(fleettest.TotalsNode("n", "cpu=8 memory=8Gi", ""), slice), "m", workload(group))
	if refusal == nil || refusal.Cause != fleet.CauseSearchLimit {
		t.Errorf("got %+v, want the search to give up", refusal)
	}
}

func TestBadClaimsNameTheirFault(t *testing.T) {
	for group, want := range map[string]string{
		claiming("GPUS, count: 33"):                                      "claims[0].requests[*].count: 33 is over the limit of 32",
		claiming("GPUS, allocationMode: Some"):                           `exactly.allocationMode: "Some" is not ExactCount or All`,
		claiming("GPUS, selectors: [{cel: {expression: device.drivr}}]"): "selectors[0].cel.expression: compilation failed",
		claiming("GPUS, capacity: {requests: {memory: '1e999999999'}}"):  "capacity.requests: each must be a quantity",
		claiming(): "claims[0].requests: needs at least one request",
		strings.Replace(claiming("GPUS"), "name: c,", "name: c, usedBy: [other],", 1):                       `the member has no container "other"`,
		strings.Replace(claiming("GPUS"), "name: c,", "name: c, constraints: [{matchAttribute: numa}],", 1): "needs its domain",
	} {
		if _, err := convert.Workload("", workloadProto(group)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", group, err, want)
		}
	}
}
