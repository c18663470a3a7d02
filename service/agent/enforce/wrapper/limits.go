package wrapper

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

func (c *Command) limits(ctx context.Context, member *pb.Member) (pin.Limits, error) {
	var limits pin.Limits
	if !c.NoCgroup {
		limits.Cgroup = c.mark.Cgroup()
	}
	container := member.GetContainers()[0]
	for _, id := range container.GetMemoryNuma() {
		limits.MemoryNodes = append(limits.MemoryNodes, int(id))
	}
	var errCPUs, errMemory error
	limits.MemoryBytes, errMemory = convert.Quantity(fleet.ResourceMemory, cmp.Or(c.Workload.GetGroups()[0].GetResources()[fleet.ResourceMemory], "0"))
	limits.Shared = container.GetCpus() == ""
	if limits.Shared {
		limits.CPUs, errCPUs = c.pool(ctx, member)
	} else {
		limits.CPUs, errCPUs = fleet.ParseCPUSet(container.GetCpus())
	}
	return limits, cmp.Or(errCPUs, errMemory)
}

// pool returns the CPUs that nobody holds, on the member's NUMA nodes if there are any.
func (c *Command) pool(ctx context.Context, member *pb.Member) (fleet.CPUSet, error) {
	var all, near fleet.CPUSet
	node, err := c.Client.GetNode(ctx, &pb.GetNodeRequest{Name: c.Node})
	if err != nil {
		return all, err
	}
	for _, numa := range node.GetNuma() {
		free, err := fleet.ParseCPUSet(numa.GetFreeCpus())
		if err != nil {
			return all, err
		}
		all = all.Union(free)
		if slices.Contains(member.GetNuma(), numa.GetId()) {
			near = near.Union(free)
		}
	}
	switch {
	case !near.IsEmpty():
		return near, nil
	case !all.IsEmpty():
		return all, nil
	default:
		return all, fmt.Errorf("every CPU of %s is held by others; ask for some with --cpu, so that it is kept", c.Node)
	}
}

// followPool keeps a command without CPUs of its own off those that others are granted later.
func (c *Command) followPool(ctx context.Context, process *pin.Process, member *pb.Member, current fleet.CPUSet) {
	for sleep(ctx, time.Second) {
		pool, err := c.pool(ctx, member)
		if err != nil || pool.Equal(current) {
			continue // While the server is away nothing is granted.
		}
		var threads []int
		pids, _ := c.processes.Marked(c.mark) // The table was readable when the job was reserved.
		for _, pid := range pids {
			threads = append(threads, c.processes.Threads(pid)...)
		}
		current = pool
		if ctx.Err() == nil {
			if err := process.Move(threads, pool); err != nil {
				c.Warn(fmt.Sprintf("cannot move the command to the shared CPUs %s: %v", pool, err))
			}
		}
	}
}

// describe says what the command was given, and what holds it to that.
func describe(r *pb.Reservation, limits pin.Limits, process *pin.Process, gpuEnvironment []string) string {
	lines := []string{fmt.Sprintf("Reserved %s on %s", r.GetName(), r.GetMembers()[0].GetNode())}
	add := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("  %-8s ", label)+fmt.Sprintf(format, args...))
	}
	use, means := "exclusive", "affinity"
	if limits.Shared {
		use = "shared"
	}
	if process.Cpuset {
		means = "cgroup cpuset"
	}
	add("CPUs", "%s, %s, enforced by %s", limits.CPUs, use, means)
	add("Memory", "%s", describeMemory(limits, process))
	var devices, visible []string
	for _, grant := range r.GetMembers()[0].GetContainers()[0].GetDevices() {
		devices = append(devices, strings.TrimSpace(grant.GetResource()+" "+grant.GetId()+" "+grant.GetShare()))
	}
	for _, entry := range gpuEnvironment {
		if _, list, ok := strings.Cut(entry, "_VISIBLE_DEVICES="); ok && list != "" {
			visible = append(visible, entry)
		}
	}
	if len(devices) > 0 {
		add("Devices", "%s", strings.Join(devices, ", "))
	}
	add("GPUs", "%s; set in the environment, not enforced", cmp.Or(strings.Join(visible, " "), "none"))
	if process.Cgroup != "" {
		add("Cgroup", "%s", process.Cgroup)
	} else {
		add("Cgroup", "none: %v", process.NoCgroup)
	}
	return strings.Join(lines, "\n")
}

func describeMemory(limits pin.Limits, process *pin.Process) string {
	amount := "none reserved, not limited"
	if size := fleet.RoundQuantity(fleet.ResourceMemory, limits.MemoryBytes); limits.MemoryBytes > 0 && process.Cgroup != "" {
		amount = size + ", limited by cgroup"
	} else if limits.MemoryBytes > 0 {
		amount = size + ", not limited"
	}
	switch nodes := fleet.NewCPUSet(limits.MemoryNodes...); {
	case nodes.IsEmpty():
		return amount + "; any NUMA node"
	case process.Cpuset:
		return fmt.Sprintf("%s; NUMA %s, enforced by cgroup cpuset", amount, nodes)
	case process.NoMemoryPolicy == nil:
		return fmt.Sprintf("%s; NUMA %s, enforced by memory policy", amount, nodes)
	default:
		return fmt.Sprintf("%s; NUMA %s, not enforced (%v)", amount, nodes, process.NoMemoryPolicy)
	}
}
