package kubelet_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// scenario is one recording of a real kubelet; testdata/README.md has the format.
type scenario struct {
	Name    string
	Machine struct {
		CPUs []fleet.CPU
		NUMA []struct {
			ID          int
			MemoryBytes int64 `json:"memory_bytes"`
			Hugepages   map[string]int64
			Distances   []int
		}
		Devices []fleet.Device
	}
	Kubelet struct {
		TopologyPolicy      string            `json:"topology_policy"`
		TopologyScope       string            `json:"topology_scope"`
		TopologyOptions     map[string]string `json:"topology_options"`
		CPUPolicy           string            `json:"cpu_policy"`
		CPUOptions          map[string]string `json:"cpu_options"`
		ReservedCPUs        string            `json:"reserved_cpus"`
		ReservedCPUQuantity string            `json:"reserved_cpu_quantity"`
		MemoryPolicy        string            `json:"memory_policy"`
		ReservedMemory      map[int]int64     `json:"reserved_memory"`
		DevicePreference    string            `json:"device_preference"`
	}
	Pods string
	Node struct {
		KubeletVersion  string `json:"kubelet_version"`
		Allocatable     map[string]string
		AllocatableCPUs string `json:"allocatable_cpus"`
	}
	Steps []struct {
		Add    *pod
		Delete string
		Expect outcome
	}
}

type pod struct {
	Name           string
	InitContainers []container `json:"init_containers"`
	Containers     []container
}

type container struct {
	Name             string
	Sidecar          bool
	Requests, Limits map[string]string
}

type outcome struct {
	Admitted   bool
	Reason     string
	Containers map[string]placement
	FreeMemory map[string][]int64 `json:"free_memory"`
}

type placement struct {
	CPUs       string
	MemoryNUMA []int `json:"memory_numa"`
	Devices    map[string][]string
	Arbitrary  []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func recordings(t *testing.T, names ...string) []*scenario {
	t.Helper()
	var all []*scenario
	for _, name := range names {
		file := must(os.Open("testdata/" + name + ".jsonl.gz"))
		t.Cleanup(func() { file.Close() })
		for input := json.NewDecoder(must(gzip.NewReader(file))); input.More(); {
			s := new(scenario)
			if err := input.Decode(s); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			all = append(all, s)
		}
	}
	return all
}

func (s *scenario) report() *fleet.Report {
	h := fleet.Hardware{Devices: s.Machine.Devices}
	for _, cpu := range s.Machine.CPUs {
		// These ids run against the order of the threads, which is what the kubelet goes by.
		cpu.Core = 1000*(cpu.Socket+1) - cpu.Core
		h.CPUs = append(h.CPUs, cpu)
	}
	for _, n := range s.Machine.NUMA {
		node := fleet.NUMANode{ID: n.ID, MemoryBytes: n.MemoryBytes, Hugepages: map[int64]int64{}, Distances: maps.Collect(slices.All(n.Distances))}
		for size, pages := range n.Hugepages {
			node.Hugepages[must(convert.Quantity(fleet.ResourceMemory, size))] = pages
		}
		h.NUMANodes = append(h.NUMANodes, node)
	}
	k := s.Kubelet
	c := &fleet.KubeletConfig{
		TopologyManagerPolicy: k.TopologyPolicy, TopologyManagerScope: k.TopologyScope, TopologyManagerPolicyOptions: k.TopologyOptions,
		CPUManagerPolicy: k.CPUPolicy, CPUManagerPolicyOptions: k.CPUOptions, ReservedSystemCPUs: must(fleet.ParseCPUSet(k.ReservedCPUs)),
		MemoryManagerPolicy: k.MemoryPolicy, ReservedMemory: map[int]fleet.Resources{}, Version: s.Node.KubeletVersion,
	}
	system := map[string]int64{fleet.ResourceMemory: -100 << 20}
	for id, bytes := range k.ReservedMemory {
		c.ReservedMemory[id] = fleet.Resources{{Resource: fleet.ResourceMemory, Value: bytes}}
		system[fleet.ResourceMemory] += bytes
	}
	if k.ReservedCPUQuantity != "" {
		system[fleet.ResourceCPU] = must(convert.Quantity(fleet.ResourceCPU, k.ReservedCPUQuantity))
	}
	c.SystemReserved = fleet.NewResources(system)
	return &fleet.Report{Machine: must(fleet.NewMachine(h)), Kubelet: c}
}

func (p *pod) shape() *fleet.Shape { return p.workload().Groups[0].Shape }

func (p *pod) workload() *fleet.Workload {
	group := new(pb.Group)
	for i, c := range slices.Concat(p.InitContainers, p.Containers) {
		next := &pb.Container{Name: c.Name, Resources: &pb.ResourceRequirements{Requests: c.Requests, Limits: c.Limits}}
		if c.Sidecar {
			next.RestartPolicy = "Always"
		}
		if i < len(p.InitContainers) {
			group.InitContainers = append(group.InitContainers, next)
		} else {
			group.Containers = append(group.Containers, next)
		}
	}
	return must(convert.Workload("", &pb.Workload{Groups: []*pb.Group{group}}))
}

// verdictError compares verdicts. Of several exhausted resources the kubelet names any one.
func (want *outcome) verdictError(refusal *fleet.Refusal) error {
	switch {
	case refusal == nil && want.Admitted:
		return nil
	case refusal == nil:
		return fmt.Errorf("admitted, want %s", want.Reason)
	case want.Admitted:
		return fmt.Errorf("refused (%s), want admitted", refusal.Message)
	case refusal.KubeletReason == want.Reason, strings.HasPrefix(refusal.KubeletReason, "OutOf") && strings.HasPrefix(want.Reason, "OutOf"):
		return nil
	}
	return fmt.Errorf("refused with %q (%s), want %s", refusal.KubeletReason, refusal.Message, want.Reason)
}

// placeError compares containers. Devices that were chosen arbitrarily are only counted.
func (want *outcome) placeError(containers []fleet.ContainerAllocation) error {
	for _, c := range containers {
		recorded := want.Containers[c.Name]
		predicted := placement{CPUs: c.CPUs.String(), MemoryNUMA: c.MemoryNUMA, Devices: map[string][]string{}}
		for _, grant := range c.Devices {
			predicted.Devices[grant.Resource] = append(predicted.Devices[grant.Resource], grant.ID)
		}
		predicted.Arbitrary = recorded.Arbitrary
		if predicted.String() != recorded.String() {
			return fmt.Errorf("container %s: got %s, want %s", c.Name, predicted, recorded)
		}
	}
	return nil
}

func (p placement) String() string {
	devices := map[string]string{}
	for resource, ids := range p.Devices {
		devices[resource] = strings.Join(slices.Sorted(slices.Values(ids)), ",")
		if slices.Contains(p.Arbitrary, resource) {
			devices[resource] = strconv.Itoa(len(ids))
		}
	}
	return fmt.Sprintf("cpus=%s memory=%v devices=%v", must(fleet.ParseCPUSet(p.CPUs)), p.MemoryNUMA, devices)
}

// devices lists all that the pod holds, in the order of Allocation.Devices.
func (want *outcome) devices() []fleet.DeviceGrant {
	var grants []fleet.DeviceGrant
	for _, p := range want.Containers {
		for resource, ids := range p.Devices {
			for _, id := range ids {
				grants = append(grants, fleet.DeviceGrant{DeviceRef: fleet.DeviceRef{Resource: resource, ID: id}, Milli: fleet.Whole})
			}
		}
	}
	slices.SortFunc(grants, func(a, b fleet.DeviceGrant) int { return a.Compare(b.DeviceRef) })
	return slices.Compact(grants)
}
