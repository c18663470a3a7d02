package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	cpuFile    = "cpu_manager_state"
	memoryFile = "memory_manager_state"
	deviceFile = "device-plugins/kubelet_internal_checkpoint"
)

var checkpointFiles = [...]string{cpuFile, memoryFile, deviceFile}

// checkpoints is the three managers' saved state.
type checkpoints struct {
	// pods is keyed by UID.
	pods   map[string]holdings
	memory memoryCheckpoint
	// registered has a key for each resource that a plugin serves, even if none of its devices is healthy.
	registered map[string][]string
	evidence   evidence
}

type cpuCheckpoint struct {
	PolicyName, DefaultCPUSet string
	// Entries has a CPU list by pod UID and container name.
	Entries map[string]map[string]string
}

type memoryCheckpoint struct {
	PolicyName   string
	MachineState map[int]*memoryNode
	Entries      map[string]map[string][]memoryBlock
}

type memoryNode struct {
	NumberOfAssignments int
	MemoryMap           map[string]struct{ Reserved, SystemReserved int64 }
	Cells               []int
}

type memoryBlock struct {
	NUMAAffinity []int
	Type         string
	Size         int64
}

type deviceCheckpoint struct {
	Data struct {
		PodDeviceEntries []struct {
			PodUID, ContainerName, ResourceName string
			// DeviceIDs is keyed by NUMA id.
			DeviceIDs map[string][]string
		}
		RegisteredDevices map[string][]string
	}
}

// Policies returns those that the CPU and Memory Managers of the kubelet in dir last ran with. Either is empty where no checkpoint says.
func Policies(dir string) (cpu, memory string) {
	var saved [2]struct{ PolicyName string }
	// A kubelet that has never run has none, and Read reports any other fault.
	_, _ = readJSON(dir, cpuFile, &saved[0]), readJSON(dir, memoryFile, &saved[1])
	return saved[0].PolicyName, saved[1].PolicyName
}

func readCheckpoints(dir string) (*checkpoints, error) {
	var cpu cpuCheckpoint
	var devices deviceCheckpoint
	c := &checkpoints{pods: map[string]holdings{}}
	if err := errors.Join(readJSON(dir, cpuFile, &cpu), readJSON(dir, memoryFile, &c.memory)); err != nil {
		return nil, err
	}
	// This one appears with the first device plugin.
	if err := readJSON(dir, deviceFile, &devices); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for uid, containers := range cpu.Entries {
		for name, list := range containers {
			cpus, err := fleet.ParseCPUSet(list)
			if err != nil {
				return nil, fmt.Errorf("%s: pod %s: %w", filepath.Join(dir, cpuFile), uid, err)
			}
			c.of(uid, name).cpus = cpus
		}
	}
	for uid, containers := range c.memory.Entries {
		for name, blocks := range containers {
			c.of(uid, name).addMemory(blocks...)
		}
	}
	for _, entry := range devices.Data.PodDeviceEntries {
		for _, ids := range entry.DeviceIDs {
			c.of(entry.PodUID, entry.ContainerName).addDevices(entry.ResourceName, ids)
		}
	}
	shared, err := fleet.ParseCPUSet(cpu.DefaultCPUSet)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, cpuFile), err)
	}
	c.registered = devices.Data.RegisteredDevices
	c.evidence = evidence{cpuPolicy: cpu.PolicyName, sharedCPUs: shared, memoryPolicy: c.memory.PolicyName, reservedMemory: c.memory.systemReserved()}
	return c, nil
}

func (m *memoryCheckpoint) systemReserved() map[int]fleet.Resources {
	reserved := map[int]fleet.Resources{}
	for id, node := range m.MachineState {
		if node == nil {
			continue
		}
		amounts := map[string]int64{}
		for resource, table := range node.MemoryMap {
			amounts[resource] = table.SystemReserved
		}
		reserved[id] = fleet.NewResources(amounts)
	}
	return reserved
}

func (c *checkpoints) of(uid, container string) *holding {
	if c.pods[uid] == nil {
		c.pods[uid] = holdings{}
	}
	if c.pods[uid][container] == nil {
		c.pods[uid][container] = &holding{}
	}
	return c.pods[uid][container]
}

func readJSON[T any](dir, name string, into *T) error {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("reading the kubelet's checkpoint: %w", err)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is not a kubelet checkpoint: %w", path, err)
	}
	return nil
}

// groupsWithout returns the Memory Manager's state once it has cleared away
// these pods, as it does before each admission.
func (m *memoryCheckpoint) groupsWithout(gone []string) []*pb.MemoryGroup {
	for _, uid := range gone {
		for _, name := range slices.Sorted(maps.Keys(m.Entries[uid])) {
			for _, block := range m.Entries[uid][name] {
				m.release(block)
			}
		}
	}
	var groups []*pb.MemoryGroup
	for _, id := range slices.Sorted(maps.Keys(m.MachineState)) {
		node := m.MachineState[id]
		if node == nil {
			continue
		}
		group := &pb.MemoryGroup{
			Numa: new(int32(id)), Group: int32s(node.Cells), Assignments: int32(node.NumberOfAssignments), Used: map[string]string{},
		}
		for resource, table := range node.MemoryMap {
			if table.Reserved > 0 {
				group.Used[resource] = fleet.FormatQuantity(resource, table.Reserved)
			}
		}
		groups = append(groups, group)
	}
	return groups
}

// release gives a block back to its NUMA nodes in order, each as far as it has
// anything pinned. The kubelet does not remember how the block was split.
func (m *memoryCheckpoint) release(block memoryBlock) {
	left := block.Size
	for _, id := range block.NUMAAffinity {
		node := m.MachineState[id]
		if node == nil {
			continue
		}
		node.NumberOfAssignments--
		if node.NumberOfAssignments == 0 {
			node.Cells = []int{id}
		}
		if table, ok := node.MemoryMap[block.Type]; ok {
			freed := min(left, table.Reserved)
			table.Reserved -= freed
			left -= freed
			node.MemoryMap[block.Type] = table
		}
	}
}

func int32s(ids []int) []int32 {
	var out []int32
	for _, id := range ids {
		out = append(out, int32(id))
	}
	return out
}
