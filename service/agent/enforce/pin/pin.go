// Package pin starts a command confined to CPUs and memory nodes.
//
// Affinity and memory policy need no privilege, and hold for everything that
// the command starts unless it changes them itself. A cgroup, where one may be
// made, also holds against that and limits the memory. All are in force before
// the command's first instruction, and none depends on the caller staying alive.
package pin

import (
	"os/exec"

	"github.com/topoplace/topoplace/service/fleet"
)

// Limits say where a command may run.
type Limits struct {
	CPUs fleet.CPUSet
	// Shared says that CPUs is a pool, of which any part will do.
	Shared bool
	// MemoryNodes is empty where memory is not pinned.
	MemoryNodes []int
	// MemoryBytes is zero where memory is not limited.
	MemoryBytes int64
	// Cgroup names the cgroup to try for. Empty makes none.
	Cgroup string
}

// Process is a started command and what confines it.
type Process struct {
	*exec.Cmd
	// Cgroup is its cgroup's folder. Where it is empty, NoCgroup says why.
	Cgroup   string
	NoCgroup error
	// Cpuset is set where the cgroup confines CPUs and memory nodes as well as the amount of memory.
	Cpuset bool
	// NoMemoryPolicy says why memory could not be bound to its nodes, if it could not.
	NoMemoryPolicy error
}
