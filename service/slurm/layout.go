package slurm

import (
	"errors"
	"fmt"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// layout is a machine's CPUs as Slurm numbers them: the threads of a core are
// adjacent, and so are the cores of a socket. The kernel often interleaves both.
type layout struct {
	// cpus is indexed by Slurm's CPU id.
	cpus                             []*pb.CPU
	sockets, coresPerSocket, threads int
}

// cpuGroup is the CPUs that share a socket, NUMA node, cache or core.
type cpuGroup struct{ first, size int32 }

func cpuGroups(cpus []*pb.CPU, idOf func(*pb.CPU) int32) map[int32]cpuGroup {
	found := map[int32]cpuGroup{}
	for _, cpu := range cpus {
		t, seen := found[idOf(cpu)]
		if !seen {
			t.first = cpu.GetId()
		}
		found[idOf(cpu)] = cpuGroup{min(t.first, cpu.GetId()), t.size + 1}
	}
	return found
}

// layoutOf follows hwloc, from which slurmd takes its numbers: the machine is a
// tree whose siblings are ordered by their lowest CPU.
func layoutOf(m *pb.Machine) (layout, error) {
	cpus := m.GetCpus()
	if len(cpus) == 0 {
		return layout{}, errors.New("its CPUs are not known")
	}
	sockets, cores := cpuGroups(cpus, (*pb.CPU).GetSocket), cpuGroups(cpus, (*pb.CPU).GetCore)
	numa, caches := cpuGroups(cpus, (*pb.CPU).GetNuma), cpuGroups(cpus, (*pb.CPU).GetL3)
	path := func(cpu *pb.CPU) []int32 {
		outer, inner := numa[cpu.GetNuma()], caches[cpu.GetL3()]
		if inner.size > outer.size {
			outer, inner = inner, outer
		}
		return []int32{sockets[cpu.GetSocket()].first, outer.first, inner.first, cores[cpu.GetCore()].first, cpu.GetId()}
	}
	l := layout{
		cpus:    slices.SortedFunc(slices.Values(cpus), func(a, b *pb.CPU) int { return slices.Compare(path(a), path(b)) }),
		sockets: len(sockets), coresPerSocket: len(cores) / len(sockets), threads: len(cpus) / len(cores),
	}
	for _, cpu := range cpus {
		if int(cores[cpu.GetCore()].size) != l.threads || int(sockets[cpu.GetSocket()].size)*l.sockets != len(cpus) {
			return layout{}, errors.New("its sockets or cores differ in size, which Slurm cannot describe")
		}
	}
	return l, nil
}

// kernelCPUs translates Slurm's CPU ids.
func (l layout) kernelCPUs(slurmIDs fleet.CPUSet) (fleet.CPUSet, error) {
	var ids []int
	for id := range slurmIDs.All() {
		if id >= len(l.cpus) {
			return fleet.CPUSet{}, fmt.Errorf("there is no CPU %d among its %d", id, len(l.cpus))
		}
		ids = append(ids, int(l.cpus[id].GetId()))
	}
	return fleet.NewCPUSet(ids...), nil
}

// spans returns the ids of the runs of size CPUs, such as cores or sockets, in
// which some CPU matches. The ids count in units of unit CPUs.
func (l layout) spans(size, unit int, matches func(*pb.CPU) bool) fleet.CPUSet {
	var ids []int
	for start := 0; start < len(l.cpus); start += size {
		if slices.ContainsFunc(l.cpus[start:start+size], matches) {
			for id := start; id < start+size; id += unit {
				ids = append(ids, id/unit)
			}
		}
	}
	return fleet.NewCPUSet(ids...)
}

// coresNear returns Slurm's ids of the cores on a device's sockets. Slurm matches
// devices to cores by socket, so a finer list would only strand the other cores.
func (l layout) coresNear(d *pb.Device) fleet.CPUSet {
	return l.spans(l.coresPerSocket*l.threads, l.threads, func(cpu *pb.CPU) bool { return slices.Contains(d.GetNuma(), cpu.GetNuma()) })
}

// wholeCoresOf returns Slurm's ids of all CPUs on the cores of the kernel's CPUs.
func (l layout) wholeCoresOf(kernel fleet.CPUSet) fleet.CPUSet {
	return l.spans(l.threads, 1, func(cpu *pb.CPU) bool { return kernel.Has(int(cpu.GetId())) })
}
