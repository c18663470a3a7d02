package simulate

import (
	"fmt"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

const (
	gpuResource = "nvidia.com/gpu"
	modelLabel  = "model"
	rackLabel   = "rack"
	// systemMemory is what a simulated kubelet keeps back on its first NUMA node.
	systemMemory = 1 << 30
)

// anyTaint lets a file's work, which can name no toleration, use every node of a real fleet.
var anyTaint = []fleet.Toleration{{AnyValue: true}}

// emptyFleet returns the scenario's Fleet, or else builds one of the listed machines.
func (s *Scenario) emptyFleet() (*place.Snapshot, error) {
	if s.Fleet != nil {
		return s.Fleet, nil
	}
	machines, f := map[Node]*fleet.Machine{}, place.New(nil)
	for _, n := range s.Nodes {
		size := Node{CPUs: n.CPUs, MemoryMiB: n.MemoryMiB, GPUs: n.GPUs}
		var err error
		if machines[size] == nil {
			machines[size], err = fleet.NewMachine(hardware(size, s.Sockets))
			if err != nil {
				return nil, fmt.Errorf("node %s: %w", n.Name, err)
			}
		}
		report := &fleet.Report{Machine: machines[size], Labels: map[string]string{modelLabel: n.Model}, Kubelet: s.kubelet()}
		if n.Rack != "" {
			report.Labels[rackLabel] = n.Rack
		}
		node, err := fit.NewNode(fleet.Layers{Name: n.Name, Report: report})
		if err != nil {
			return nil, fmt.Errorf("node %s: %w", n.Name, err)
		}
		f.Put(fleet.NewNodeState(node, nil, nil))
	}
	return f.Snapshot(), nil
}

// hardware divides a machine evenly over sockets of one NUMA node each.
func hardware(n Node, sockets int) fleet.Hardware {
	sockets = min(max(1, sockets), n.CPUs)
	var h fleet.Hardware
	for socket := range sockets {
		h.NUMANodes = append(h.NUMANodes, fleet.NUMANode{ID: socket, MemoryBytes: n.MemoryMiB << 20 / int64(sockets)})
	}
	for id := range n.CPUs {
		socket := id * sockets / n.CPUs
		h.CPUs = append(h.CPUs, fleet.CPU{ID: id, Core: id, Socket: socket, NUMA: socket, L3: socket})
	}
	for id := range n.GPUs {
		h.Devices = append(h.Devices, fleet.Device{
			DeviceRef: fleet.DeviceRef{Resource: gpuResource, ID: fmt.Sprint("gpu", id)},
			Kind:      fleet.DeviceGPU, NUMA: []int{id * sockets / n.GPUs},
		})
	}
	return h
}

func (s *Scenario) kubelet() *fleet.KubeletConfig {
	if s.TopologyPolicy == "" {
		return nil
	}
	reserved := fleet.Resources{{Resource: fleet.ResourceMemory, Value: systemMemory}}
	return &fleet.KubeletConfig{
		TopologyManagerPolicy: s.TopologyPolicy, CPUManagerPolicy: "static", MemoryManagerPolicy: "Static",
		ReservedSystemCPUs: fleet.NewCPUSet(0), SystemReserved: reserved,
		ReservedMemory: map[int]fleet.Resources{0: reserved}, EvictionHard: map[string]fleet.Threshold{"memory.available": {}},
	}
}

// totalsOnly returns the nodes as a scheduler sees them that knows nothing of
// their insides. Totals are whole numbers, so to count shares of a GPU it lists
// each thousandth as a unit.
func totalsOnly(empty *place.Snapshot) (*place.Fleet, error) {
	flat := place.New(empty.Levels)
	for _, n := range empty.Nodes {
		totals := n.Supply.Totals.With(gpuResource, n.Supply.Totals.Get(gpuResource)*fleet.Whole)
		cluster := &fleet.ClusterNode{Labels: n.Labels, Allocatable: totals, MaxPods: n.Supply.MaxPods}
		node, err := fit.NewNode(fleet.Layers{Name: n.Name, Cluster: cluster})
		if err != nil {
			return nil, err
		}
		flat.Put(fleet.NewNodeState(node, nil, nil))
	}
	return flat, nil
}

// workload returns a pod's request. Under a topology policy pods are
// Guaranteed with whole CPUs, as aligned pods must be; otherwise they share CPUs.
func (s *Scenario) workload(p Pod, strategy fleet.Strategy) *fleet.Workload {
	amounts := map[string]int64{fleet.ResourceCPU: p.MilliCPU, fleet.ResourceMemory: p.MemoryMiB << 20, gpuResource: p.GPUMilli}
	container := fleet.Container{Name: "main", Requests: fleet.NewResources(amounts)}
	if s.TopologyPolicy != "" {
		container.Requests = container.Requests.With(fleet.ResourceCPU, (p.MilliCPU+fleet.Whole-1)/fleet.Whole*fleet.Whole)
		container.Limits = container.Requests
	}
	group := fleet.Group{Count: 1, Shape: fleet.NewShape(fleet.ShapeSpec{Containers: []fleet.Container{container}})}
	group.NodeRules.Tolerations = anyTaint
	if p.Models != "" {
		group.NodeRules.Selector.Requirements = []fleet.Requirement{
			{Key: modelLabel, Operator: fleet.OpIn, Values: strings.Split(p.Models, "|")},
		}
	}
	return &fleet.Workload{Namespace: fleet.DefaultNamespace, Groups: []fleet.Group{group}, Strategy: strategy}
}
