package pin

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
)

// makeCgroup makes the cgroup as high above the caller's own as it may. Weights count only among
// siblings, and memory is protected only as far as every ancestor's is, so that is where both work best.
func (p *Process) makeCgroup(limits Limits) error {
	own, err := ownCgroup()
	if err != nil {
		return err
	}
	refusal := errors.New("this user may not create one with the cpuset, cpu or memory controller")
	var parents []cgroup.Dir
	for parent := own; strings.HasPrefix(string(parent), string(cgroup.Mount)); parent = parent.Parent() {
		parents = append(parents, parent)
		if hasLimits(parent) {
			refusal = errors.New("a new one would escape the limits of " + string(parent))
			break
		}
	}
	for _, parent := range slices.Backward(parents) {
		if enableControllers(parent) {
			removeAbandoned(parent)
			return p.createCgroup(parent.Join(limits.Cgroup), limits)
		}
	}
	return refusal
}

// hasLimits reports whether a cgroup limits CPUs or memory, as a service's or a batch job's may.
// Those of another wrapped command do not count, since this one has a reservation of its own.
func hasLimits(dir cgroup.Dir) bool {
	return !strings.HasPrefix(filepath.Base(string(dir)), job.CgroupPrefix) &&
		slices.ContainsFunc([]string{"cpuset.cpus", "cpu.max", "memory.max", "memory.high"}, func(file string) bool {
			limit := dir.Read(file)
			return limit != "" && !strings.HasPrefix(limit, "max")
		})
}

func ownCgroup() (cgroup.Dir, error) {
	if !cgroup.Mount.Has("cgroup.controllers") {
		return "", errors.New("cgroup v2 is not mounted at " + string(cgroup.Mount))
	}
	path := job.Processes().CgroupOf(os.Getpid())
	if path == "" {
		return "", errors.New("this process is in no cgroup v2")
	}
	return cgroup.Mount.Join(path), nil
}

// enableControllers enables what it can for dir's children, and reports whether the caller can start
// a process in a new one that has a controller. systemd delegates cpuset to users only when told to.
func enableControllers(dir cgroup.Dir) (enabled bool) {
	if unix.Access(string(dir), unix.W_OK) != nil || unix.Access(string(dir.Join("cgroup.procs")), unix.W_OK) != nil {
		return false
	}
	// The kernel lets a cgroup with processes enable cpuset alone, and then refuses processes in its children.
	if isTop := !dir.Has("cgroup.type"); !isTop && dir.Read("cgroup.procs") != "" {
		return false
	}
	for _, controller := range []string{"cpuset", "cpu", "memory"} {
		if dir.Write("cgroup.subtree_control", "+"+controller) == nil {
			enabled = true
		}
	}
	return enabled
}

func (p *Process) createCgroup(dir cgroup.Dir, limits Limits) error {
	if err := os.Mkdir(string(dir), 0o755); err != nil {
		return err
	}
	if err := errors.Join(dir.Set("cpuset.cpus", limits.CPUs.String()), dir.Set("cpuset.mems", limits.MemoryNodes.String()), limits.SetAmounts(dir)); err != nil {
		return errors.Join(err, os.Remove(string(dir)))
	}
	p.Cgroup = dir
	return nil
}

// removeAbandoned removes the cgroups that killed wrappers left behind. The kernel refuses
// for one that has processes, and a young one may be about to get its first.
func removeAbandoned(parent cgroup.Dir) {
	entries, _ := os.ReadDir(string(parent))
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), job.CgroupPrefix)
		if _, err := strconv.ParseUint(number, 10, 64); !ok || err != nil {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = unix.Rmdir(string(parent.Join(entry.Name())))
		}
	}
}

// Close removes the cgroup, unless processes are left in it.
func (p *Process) Close() {
	if p.Cgroup != "" {
		_ = unix.Rmdir(string(p.Cgroup)) // If it is still in use, a later command removes it.
	}
}
