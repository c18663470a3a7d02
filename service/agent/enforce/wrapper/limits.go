package wrapper

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// limits returns the command's place, and the node's plan that it is from.
func (c *Command) limits(ctx context.Context, r *pb.Reservation) (pin.Limits, *enforce.Plan, error) {
	var plan *enforce.Plan
	err := client.Await(ctx, c.WaitTimeout, c.announceWait, func() (again bool, err error) {
		plan, err = enforce.CurrentPlan(ctx, c.Client, c.Node)
		return c.Wait && client.Unanswered(err), err
	})
	if err != nil {
		return pin.Limits{}, nil, err
	}
	member := plan.Command(c.mark)
	if member == nil || member.Name != r.GetName() {
		return pin.Limits{}, nil, fmt.Errorf("the reservation %s was ended before the command could start", r.GetName())
	}
	limits := plan.Limits(member, member.Containers[0].Name)
	if limits.CPUs.IsEmpty() {
		return limits, nil, fmt.Errorf("every CPU of %s is held by others; ask for some with --cpu, so that it is kept", c.Node)
	}
	if !c.NoCgroup {
		limits.Cgroup = c.mark.Cgroup()
	}
	return limits, plan, nil
}

// reconcile keeps a command without CPUs of its own off those that others are granted later, and squeezes a reclaimable one.
func (c *Command) reconcile(ctx context.Context, plan *enforce.Plan, limits pin.Limits) {
	last := ""
	r := &enforce.Reconciler{
		Client: c.Client, Node: c.Node, Interval: time.Second, Commands: enforce.Commands{Own: c.mark},
		Watched: func(error) {}, // While the server is away nothing is granted.
		Applied: func(err error) {
			if err != nil && err.Error() != last && ctx.Err() == nil {
				last = err.Error()
				c.Warn(last)
			}
		},
	}
	if limits.Reclaimable {
		r.Meter = &enforce.Meter{Root: cmp.Or(c.root, "/")}
	}
	r.Run(ctx, plan)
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
	if process.Cgroup.Has("cpuset.cpus") {
		means = "cgroup cpuset"
	}
	add("CPUs", "%s, %s, enforced by %s", limits.CPUs, use, means)
	if limits.Shared {
		add("CPU time", "%s", describeCPUTime(limits, process))
	}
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

func describeAmount(value int64, size string, limited bool) string {
	switch {
	case value == 0:
		return "none reserved, not limited"
	case limited:
		return size + ", limited by cgroup"
	}
	return size + ", not limited"
}

func describeCPUTime(limits pin.Limits, process *pin.Process) string {
	amount := describeAmount(limits.MilliCPU, fleet.FormatQuantity(fleet.ResourceCPU, limits.MilliCPU), process.Cgroup.Has("cpu.max"))
	if limits.Reclaimable {
		return amount + "; reclaimable, so only what others leave idle"
	}
	return amount
}

func describeMemory(limits pin.Limits, process *pin.Process) string {
	amount := describeAmount(limits.MemoryBytes, fleet.RoundQuantity(fleet.ResourceMemory, limits.MemoryBytes), process.Cgroup.Has("memory.max"))
	switch nodes := limits.MemoryNodes; {
	case nodes.IsEmpty():
		return amount + "; any NUMA node"
	case process.Cgroup.Has("cpuset.cpus"):
		return fmt.Sprintf("%s; NUMA %s, enforced by cgroup cpuset", amount, nodes)
	case process.NoMemoryPolicy == nil:
		return fmt.Sprintf("%s; NUMA %s, enforced by memory policy", amount, nodes)
	default:
		return fmt.Sprintf("%s; NUMA %s, not enforced (%v)", amount, nodes, process.NoMemoryPolicy)
	}
}
