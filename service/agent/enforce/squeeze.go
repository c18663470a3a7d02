package enforce

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/fleet"
)

// The margins that reclaimable work leaves to ordinary work, as divisors.
const (
	// cpuMargin is a quarter of what ordinary work uses. cpu.idle counts only among sibling cgroups, so
	// elsewhere ordinary work may be held back, and the margin lets its use grow from round to round.
	cpuMargin = 4
	// Reclaimable work is slowed down and loses its page cache once less than a twentieth of
	// the memory is available, and is killed at a fortieth.
	throttleMargin = 20
	killMargin     = 40
)

// demand is what one reclaimable task wants of a resource.
type demand struct {
	// nodes are positions among the NUMA nodes.
	nodes     []int
	has, want int64
}

// squeeze limits each reclaimable task to its part of what ordinary work leaves, and lifts the limits as that grows.
func squeeze(plan *Plan, r reading) (err error) {
	if len(r.borrowers) == 0 {
		return nil
	}
	slices.SortStableFunc(r.borrowers, func(a, b borrower) int {
		return slices.Index(plan.Members, a.Member) - slices.Index(plan.Members, b.Member)
	})
	var cpuRoom, throttleRoom, killRoom []int64
	for i, node := range plan.NUMA {
		used := r.loads[i]
		cpuRoom = append(cpuRoom, int64(node.CPUs.Overlap(plan.lentCPUs()))*fleet.Whole-used.sharedMilliCPU-used.sharedMilliCPU/cpuMargin)
		throttleRoom = append(throttleRoom, node.MemoryBytes-used.memoryBytes-node.MemoryBytes/throttleMargin)
		killRoom = append(killRoom, node.MemoryBytes-used.memoryBytes-node.MemoryBytes/killMargin)
	}
	var cpu, memory []demand
	for _, b := range r.borrowers {
		cpu = append(cpu, demand{nodes: plan.cpuNodes(b.Member), want: cmp.Or(b.MilliCPU, math.MaxInt64)})
		memory = append(memory, demand{nodes: plan.memoryNodes(b.Member), has: b.memoryBytes, want: cmp.Or(b.MemoryBytes, math.MaxInt64)})
	}
	quotas, throttleAt, killAt := divide(cpuRoom, cpu), divide(throttleRoom, memory), divide(killRoom, memory)
	for i, b := range r.borrowers {
		if b.elsewhere {
			continue
		}
		if failure := b.limit(quotas[i], throttleAt[i], killAt[i]); failure != nil {
			err = errors.Join(err, fmt.Errorf("reclaimable %s: %w", b.Key, failure))
		}
	}
	return err
}

func (b borrower) limit(milliCPU, throttleAt, killAt int64) error {
	if !b.Cgroup.Has("memory.max") && b.Mark != 0 && killAt < min(b.memoryBytes, cmp.Or(b.MemoryBytes, math.MaxInt64)) {
		return cmp.Or(job.Processes().Signal(b.Mark, syscall.SIGKILL), errors.New("it is killed, since ordinary work needs its memory"))
	}
	if b.Cgroup == "" {
		return nil
	}
	if b.MemoryBytes > 0 && throttleAt == b.MemoryBytes {
		throttleAt = cgroup.Unlimited // Work that outgrows its own request is killed, and does not hang just below it.
	}
	return errors.Join(b.Cgroup.SetIdle(), b.Cgroup.SetQuota(milliCPU), b.Cgroup.SetBytes("memory.max", killAt), b.Cgroup.SetBytes("memory.high", throttleAt))
}

// divide shares out the room on each NUMA node. The demands, oldest first, keep what they have for as long
// as there is room, so that a shortage costs the newest all before it costs another any. What is left is split evenly.
func divide(room []int64, demands []demand) []int64 {
	given := make([]int64, len(demands))
	available := func(d demand) (sum int64) {
		for _, node := range d.nodes {
			sum += max(0, room[node])
		}
		return sum
	}
	take := func(i int, amount int64) {
		// Taking from the emptiest nodes first leaves room for demands that are tied to the others.
		for _, node := range slices.SortedFunc(slices.Values(demands[i].nodes), func(a, b int) int { return cmp.Compare(room[b], room[a]) }) {
			part := min(amount, max(0, room[node]))
			room[node], amount, given[i] = room[node]-part, amount-part, given[i]+part
		}
	}
	var order []int
	for i, d := range demands {
		take(i, min(d.has, d.want))
		order = append(order, i)
	}
	// The modest demands go first, so that the others share what those leave.
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(demands[a].want-given[a], demands[b].want-given[b]) })
	for at, i := range order {
		rivals := int64(1)
		for _, other := range order[at+1:] {
			if slices.ContainsFunc(demands[other].nodes, func(node int) bool { return slices.Contains(demands[i].nodes, node) }) {
				rivals++
			}
		}
		take(i, min(demands[i].want-given[i], available(demands[i])/rivals))
	}
	return given
}
