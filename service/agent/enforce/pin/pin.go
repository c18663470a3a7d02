// Package pin starts a command confined to CPUs and memory nodes, in its class of service.
//
// Affinity, memory policy and the idle scheduling class need no privilege, and hold
// for everything that the command starts unless it changes them itself. A cgroup,
// where one may be made, also holds against that and limits CPU time and memory. All are in
// force before the command's first instruction, and none depends on the caller staying alive.
package pin

import (
	"cmp"
	"errors"
	"os/exec"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/fleet"
)

// Limits say where a command or a container may run, and how much it gets there.
type Limits struct {
	CPUs fleet.CPUSet
	// Shared says that CPUs is a pool, of which any part will do.
	Shared bool
	// MemoryNodes is empty where memory is not pinned.
	MemoryNodes fleet.CPUSet
	// MilliCPU and MemoryBytes are the whole member's. Each is zero where it reserves none.
	MilliCPU, MemoryBytes int64
	// Reclaimable says that those amounts are only borrowed.
	Reclaimable bool
	// Cgroup names the cgroup to try for. Empty makes none.
	Cgroup string
}

// SetAmounts gives a member's cgroup its share of CPU time and memory.
func (l Limits) SetAmounts(dir cgroup.Dir) error {
	quota := cmp.Or(l.MilliCPU, cgroup.Unlimited)
	if !l.Shared {
		quota = cgroup.Unlimited // On CPUs of its own a quota could only cause stalls.
	}
	err := errors.Join(dir.SetQuota(quota), dir.SetBytes("memory.max", cmp.Or(l.MemoryBytes, cgroup.Unlimited)))
	if l.Reclaimable {
		return errors.Join(err, dir.SetIdle())
	}
	return errors.Join(err, dir.SetWeight(l.MilliCPU), dir.SetBytes("memory.min", l.MemoryBytes))
}

// The values of oom_score_adj, by which the kernel picks whom to kill when memory runs out. The first
// and the last are those that Kubernetes gives its BestEffort and Guaranteed pods.
const (
	OOMScoreReclaimable = 1000
	oomScoreUnreserved  = 500
	oomScoreReserved    = -997
)

// Process is a started command and what confines it.
type Process struct {
	*exec.Cmd
	// Cgroup is its cgroup. Where it is empty, NoCgroup says why.
	Cgroup   cgroup.Dir
	NoCgroup error
	// NoMemoryPolicy says why memory could not be bound to its nodes, if it could not.
	NoMemoryPolicy error
}

// OutOfMemory reports whether the kernel has killed a process of the command for want of memory.
func (p *Process) OutOfMemory() bool {
	return p.Cgroup != "" && p.Cgroup.Count("memory.events", "oom_kill") > 0
}
