package slurm

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// sizeOptions returns the options with which sbatch asks for what a workload of one group reserves.
func sizeOptions(w *pb.Workload, tasksPerNode int) ([]string, error) {
	group := w.GetGroups()[0]
	amounts, err := convert.Amounts(group.GetResources())
	if err != nil {
		return nil, err
	}
	cpus, memory, tasks := amounts[fleet.ResourceCPU], amounts[fleet.ResourceMemory], int64(tasksPerNode)
	gpus := amounts[discover.ResourceNVIDIA] + amounts[discover.ResourceAMD]
	for _, known := range []string{fleet.ResourceCPU, fleet.ResourceMemory, discover.ResourceNVIDIA, discover.ResourceAMD} {
		delete(amounts, known)
	}
	switch {
	case len(amounts) > 0:
		return nil, fleet.Invalid("--gpu-resource", "must be %s or %s", discover.ResourceNVIDIA, discover.ResourceAMD)
	case cpus == 0 || cpus%fleet.Whole != 0:
		return nil, fleet.Invalid("--cpu", "Slurm needs a whole number of CPUs for each node")
	case memory == 0:
		return nil, fleet.Invalid("--memory", "is required, since Slurm may otherwise give the job all of a node's")
	case gpus%fleet.Whole != 0:
		return nil, fleet.Invalid("--gpu", "Slurm needs a whole number of GPUs for each node")
	case tasks < 1 || cpus/fleet.Whole%tasks != 0:
		return nil, fleet.Invalid("--tasks-per-node", "must divide the %d CPUs", cpus/fleet.Whole)
	}
	nodes := int64(max(group.GetCount(), 1))
	options := []string{
		fmt.Sprint("--nodes=", nodes), fmt.Sprint("--ntasks=", nodes*tasks), fmt.Sprint("--ntasks-per-node=", tasks),
		fmt.Sprint("--cpus-per-task=", cpus/fleet.Whole/tasks), fmt.Sprintf("--mem=%dM", (memory+mebibyte-1)/mebibyte),
	}
	if gpus == 0 {
		return options, nil
	}
	options = append(options, fmt.Sprint("--gres=gpu:", gpus/fleet.Whole))
	if alignment := group.GetAlignment(); alignment == "single-socket" || alignment == "single-numa-node" {
		options = append(options, "--gres-flags=enforce-binding")
	}
	return options, nil
}

// withSlurmRules adds Slurm's own rules to a workload: a job has whole cores, and
// each of its members is a node.
func withSlurmRules(w *pb.Workload, name string) *pb.Workload {
	w = proto.CloneOf(w)
	group := w.GetGroups()[0]
	group.WholeCores = true
	if group.GetCount() > 1 {
		// Anti-affinity would need a label that differs on every node. A port at an
		// address that only this gang claims keeps its members apart on any fleet.
		setSize(group, group.GetResources(), []*pb.ContainerPort{{HostIp: name, HostPort: 1}})
	}
	return w
}

func setSize(group *pb.Group, quantities map[string]string, ports []*pb.ContainerPort) {
	group.Resources, group.Containers = quantities, nil
	if len(ports) > 0 {
		group.Resources, group.Containers = nil, []*pb.Container{{Name: "main", Resources: &pb.ResourceRequirements{Limits: quantities}, Ports: ports}}
	}
}
