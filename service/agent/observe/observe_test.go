package observe_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// recording replays the replies and checkpoints that a kubelet 1.34.3 left in testdata.
type recording struct {
	podresources.UnimplementedPodResourcesListerServer
	*observe.Kubelet

	dir         string
	allocatable podresources.AllocatableResourcesResponse
	mu          sync.Mutex
	pods        podresources.ListPodResourcesResponse
	// early is given once, in place of pods.
	early *podresources.ListPodResourcesResponse
}

func (r *recording) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if early := r.early; early != nil {
		r.early = nil
		return early, nil
	}
	return proto.CloneOf(&r.pods), nil
}

func (r *recording) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	return &r.allocatable, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replay(t *testing.T, name string) *recording {
	t.Helper()
	// The path of t.TempDir can be too long for a socket.
	dir, err := os.MkdirTemp("", "kubelet")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	r := &recording{dir: dir}
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	for file, message := range map[string]proto.Message{"list.json": &r.pods, "allocatable.json": &r.allocatable} {
		data, err := os.ReadFile(filepath.Join(dir, file))
		must(t, err)
		must(t, protojson.Unmarshal(data, message))
	}
	must(t, os.Mkdir(filepath.Join(dir, "pod-resources"), 0o755))
	listener, err := net.Listen("unix", filepath.Join(dir, "pod-resources/kubelet.sock"))
	must(t, err)
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r.Kubelet, err = observe.New(dir)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *recording) end(names ...string) {
	r.pods.PodResources = slices.DeleteFunc(r.pods.PodResources, func(p *podresources.PodResources) bool { return slices.Contains(names, p.Name) })
}

func (r *recording) write(t *testing.T, file, text string) {
	must(t, os.WriteFile(filepath.Join(r.dir, file), []byte(text), 0o600))
}

// describe gives a line to each container, and to each NUMA node with pinned memory or a group.
func (r *recording) describe(t *testing.T) (lines []string) {
	t.Helper()
	state, err := r.Read(t.Context())
	must(t, err)
	for _, pod := range state.Pods {
		for _, c := range pod.Containers {
			var devices []string
			for _, device := range c.Devices {
				devices = append(devices, device.Id)
			}
			lines = append(lines, fmt.Sprintf("%s(%.4s)/%s cpus=%s memory=%v devices=%v", pod.Name, pod.Uid, c.Name, c.Cpus, c.MemoryNuma, devices))
		}
	}
	for _, g := range state.MemoryGroups {
		if g.Assignments > 0 || len(g.Group) > 1 || len(g.Used) > 0 {
			lines = append(lines, fmt.Sprintf("numa%d group=%v assignments=%d %v", g.GetNuma(), g.Group, g.Assignments, g.Used))
		}
	}
	return lines
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

var initCPUs = []string{
	"big-init(3e1c)/c0 cpus=1,17 memory=[] devices=[]",
	"big-init(3e1c)/i0 cpus=1-6,17-22 memory=[] devices=[]",
	"fill-numa1(08db)/c0 cpus=8-15,24-31 memory=[] devices=[]",
}

func TestInitContainersKeepTheirCPUs(t *testing.T) {
	expect(t, replay(t, "init-cpus").describe(t), initCPUs...)
}

func TestPodAdmittedDuringAReadIsNotTakenForGone(t *testing.T) {
	r := replay(t, "init-cpus")
	r.early = &podresources.ListPodResourcesResponse{}
	expect(t, r.describe(t), initCPUs...)
}

func TestPodThatEndedLeavesNoMemoryPinned(t *testing.T) {
	r := replay(t, "sidecars")
	p3 := []string{
		"p3(de8a)/c0 cpus=2-3,34-35 memory=[0] devices=[gpu0 nic1 nic2]",
		"p3(de8a)/i0 cpus=1-4,33-36 memory=[] devices=[gpu0]",
		"p3(de8a)/i1 cpus=1 memory=[0] devices=[nic0]",
	}
	expect(t, r.describe(t), append(p3,
		"p5(859b)/c0 cpus=5 memory=[0] devices=[]", "p5(859b)/i0 cpus= memory=[0] devices=[]",
		"numa0 group=[0] assignments=4 map[memory:3869Mi]")...)
	r.end("p5")
	expect(t, r.describe(t), append(p3, "numa0 group=[0] assignments=2 map[memory:1411Mi]")...)
}

func TestGroupDissolvesWithItsLastPod(t *testing.T) {
	r := replay(t, "memory-groups")
	if got := r.describe(t); !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, "numa1 group=[0 1]") }) {
		t.Fatalf("the recording has no group of two: %q", got)
	}
	r.pods.PodResources = nil
	expect(t, r.describe(t))
}

func TestEntryThatNoListedContainerIdentifiesIsReportedByUID(t *testing.T) {
	r := replay(t, "init-cpus")
	r.end("fill-numa1")
	r.pods.PodResources[0].Containers[0].CpuIds = nil
	r.write(t, "cpu_manager_state", `{"entries":{"3e1c":{"i0":"1-6"}}}`)
	expect(t, r.describe(t), "big-init()/c0 cpus= memory=[] devices=[]", "(3e1c)/i0 cpus=1-6 memory=[] devices=[]")
}

func TestPodsWithEqualMemoryGoWithoutUIDAndCountOnce(t *testing.T) {
	r := replay(t, "init-cpus")
	must(t, protojson.Unmarshal([]byte(`{"podResources":[{"name":"twin","containers":[
		{"name":"c","memory":[{"memoryType":"memory","size":"1024","topology":{"nodes":[{}]}}]}]}]}`), &r.pods))
	r.write(t, "cpu_manager_state", `{}`)
	block := `{"c":[{"numaAffinity":[0],"type":"memory","size":1024}]}`
	r.write(t, "memory_manager_state", `{"machineState":{"0":{"numberOfAssignments":2,"memoryMap":{"memory":{"reserved":2048}},"cells":[0]}},
		"entries":{"live":`+block+`,"gone":`+block+`}}`)
	expect(t, r.describe(t), "twin()/c cpus= memory=[0] devices=[]", "numa0 group=[0] assignments=1 map[memory:1Ki]")
}

func TestDeviceOnTwoNUMANodesIsOneDevice(t *testing.T) {
	r := replay(t, "multi-numa-device")
	state, err := r.Read(t.Context())
	must(t, err)
	var got []string
	for _, device := range state.Devices {
		if strings.HasSuffix(device.Resource, "fpga") {
			got = append(got, fmt.Sprint(device.ID, device.NUMA))
		}
	}
	expect(t, got, "fpga0[0 1]", "fpga1[2 3]")
	if held := state.Pods[0].Containers[0].Devices; len(held) != 1 {
		t.Errorf("the first pod holds %v, want one device", held)
	}
}

func TestUnreadableStateIsAnErrorThatNamesTheFile(t *testing.T) {
	for _, tc := range []struct{ file, text string }{
		{"cpu_manager_state", `{"entries":`},
		{"cpu_manager_state", `{"entries":{"uid":{"c":"7-3"}}}`},
		{"memory_manager_state", `[]`},
		{"device-plugins/kubelet_internal_checkpoint", ""},
	} {
		r := replay(t, "init-cpus")
		r.write(t, tc.file, tc.text)
		if _, err := r.Read(t.Context()); err == nil || !strings.Contains(err.Error(), tc.file) {
			t.Errorf("%s with %q: got %v", tc.file, tc.text, err)
		}
	}
	absent, err := observe.New(t.TempDir())
	must(t, err)
	defer absent.Close()
	if _, err := absent.Read(t.Context()); err == nil || !strings.Contains(err.Error(), "kubelet.sock") {
		t.Errorf("without a kubelet: got %v", err)
	}
}

func TestChangesComeEvenWithoutAWrite(t *testing.T) {
	changes := replay(t, "init-cpus").Changes(t.Context())
	for range 2 {
		select {
		case <-changes:
		case <-time.After(time.Minute):
			t.Fatal("no signal")
		}
	}
}

func TestDeviceThatLeavesTheListIsUnhealthy(t *testing.T) {
	r := replay(t, "multi-numa-device")
	unhealthy := func() (ids []string) {
		state, err := r.Read(t.Context())
		must(t, err)
		for _, device := range state.Devices {
			if device.Unhealthy {
				ids = append(ids, fmt.Sprint(device.ID, device.NUMA))
			}
		}
		return ids
	}
	expect(t, unhealthy())
	r.allocatable.Devices = slices.DeleteFunc(r.allocatable.Devices, func(d *podresources.ContainerDevices) bool { return d.DeviceIds[0] == "fpga1" })
	expect(t, unhealthy(), "fpga1[2 3]")
	expect(t, unhealthy(), "fpga1[2 3]")
	r.allocatable.Devices = append(r.allocatable.Devices, &podresources.ContainerDevices{ResourceName: "example.com/fpga", DeviceIds: []string{"new"}})
	expect(t, unhealthy())
}

func TestCheckpointsContradictWrongSettings(t *testing.T) {
	state, err := replay(t, "memory-groups").Read(t.Context())
	must(t, err)
	machine := fleettest.Machine("2x cpu=16 threads=2 memory=32Gi")
	found := func(edit func(*fleet.KubeletConfig)) []string {
		c := &fleet.KubeletConfig{
			CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0, 16), MemoryManagerPolicy: "Static", SystemReserved: fleettest.Resources("memory=924Mi"),
			ReservedMemory: map[int]fleet.Resources{0: fleettest.Resources("memory=1Gi")},
		}
		edit(c)
		return state.Contradictions(machine, c)
	}
	expect(t, found(func(*fleet.KubeletConfig) {}))
	expect(t, found(func(c *fleet.KubeletConfig) { *c = fleet.KubeletConfig{} }),
		"cpuManagerPolicy is static in the kubelet and none in the settings", "memoryManagerPolicy is Static in the kubelet and None in the settings")
	expect(t, found(func(c *fleet.KubeletConfig) { c.ReservedSystemCPUs = fleet.NewCPUSet(0) }),
		"the set of allocatable CPUs is 1-15,17-31 in the kubelet and 1-31 in the settings")
	expect(t, found(func(c *fleet.KubeletConfig) {
		c.CPUManagerPolicyOptions = map[string]string{"strict-cpu-reservation": "true"}
	}),
		"strict-cpu-reservation is false in the kubelet and true in the settings")
	expect(t, found(func(c *fleet.KubeletConfig) {
		c.ReservedMemory = map[int]fleet.Resources{1: fleettest.Resources("memory=1Gi")}
	}),
		"reservedMemory of NUMA node 0 is memory=1Gi in the kubelet and empty in the settings",
		"reservedMemory of NUMA node 1 is empty in the kubelet and memory=1Gi in the settings")
}

func TestAdvertisedDevicesReplaceThoseOnTheBus(t *testing.T) {
	ref := func(resource, id string) fleet.DeviceRef { return fleet.DeviceRef{Resource: resource, ID: id} }
	machine := fleet.Hardware{NUMANodes: []fleet.NUMANode{{ID: 0}, {ID: 1}}}
	for i := range 4 {
		machine.Devices = append(machine.Devices, fleet.Device{
			DeviceRef: ref("nvidia.com/gpu", fmt.Sprint("gpu", i)), NUMA: []int{0}, PCIAddress: fmt.Sprintf("0000:1%d:00.0", i),
			Attributes: map[string]string{fleet.AttributeUUID: fmt.Sprint("GPU-", i)},
		})
		if i > 0 {
			machine.Links = append(machine.Links, fleet.Link{A: machine.Devices[0].DeviceRef, B: machine.Devices[i].DeviceRef, Kind: fleet.LinkNVLink})
		}
	}
	machine.Devices = append(machine.Devices, fleet.Device{DeviceRef: ref("example.com/nic", "vf"), NUMA: []int{1}, PCIAddress: "0000:20:00.1"})
	result := observe.Advertised(machine, []fleet.Device{
		{DeviceRef: ref("nvidia.com/gpu", "GPU-0"), NUMA: []int{0}},
		{DeviceRef: ref("nvidia.com/gpu", "GPU-1"), NUMA: []int{1}},
		{DeviceRef: ref("nvidia.com/gpu.shared", "GPU-2::0"), NUMA: []int{0}},
		{DeviceRef: ref("nvidia.com/gpu.shared", "GPU-2::1"), NUMA: []int{0}},
		{DeviceRef: ref("nvidia.com/mig-1g.10gb", "MIG-a"), NUMA: []int{0, 9}},
		{DeviceRef: ref("intel.com/sriov", "0000:20:00.1")},
	})
	var got []string
	for _, device := range result.Devices {
		got = append(got, fmt.Sprint(device.DeviceRef, device.NUMA, device.PCIAddress))
	}
	for _, link := range result.Links {
		got = append(got, link.A.ID+" to "+link.B.ID)
	}
	expect(t, got,
		"nvidia.com/gpu=GPU-0 [0]0000:10:00.0", "nvidia.com/gpu=GPU-1 [1]0000:11:00.0",
		"nvidia.com/gpu.shared=GPU-2::0 [0]0000:12:00.0", "nvidia.com/gpu.shared=GPU-2::1 [0]0000:12:00.0",
		"nvidia.com/mig-1g.10gb=MIG-a [0]", "intel.com/sriov=0000:20:00.1 []0000:20:00.1", "GPU-0 to GPU-1")
}
