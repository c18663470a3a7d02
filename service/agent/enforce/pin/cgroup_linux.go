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

	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/fleet"
)

const cgroupMount = "/sys/fs/cgroup"

// makeCgroup makes the cgroup as close to the caller's own as it may. A cgroup
// with processes cannot hand controllers down, so the new one is usually its sibling.
func (p *Process) makeCgroup(limits Limits) error {
	own, err := ownCgroup()
	if err != nil {
		return err
	}
	// systemd delegates memory to users, but cpuset only when told to.
	choices := [][]string{{"cpuset", "memory"}, {"memory"}}
	if limits.MemoryBytes == 0 {
		choices = [][]string{{"cpuset"}}
	}
	refusal := errors.New("this user may not create one with the cpuset or memory controller")
	for _, controllers := range choices {
		for parent := own; strings.HasPrefix(parent, cgroupMount); parent = filepath.Dir(parent) {
			if enableControllers(parent, controllers) {
				removeAbandoned(parent)
				return p.createCgroup(filepath.Join(parent, limits.Cgroup), slices.Contains(controllers, "cpuset"), limits)
			}
			if hasLimits(parent) {
				refusal = errors.New("a new one would escape the limits of " + parent)
				break
			}
		}
	}
	return refusal
}

// hasLimits reports whether a cgroup limits CPUs or memory, as a service's or a batch job's may.
// Those of another wrapped command do not count, since this one has a reservation of its own.
func hasLimits(dir string) bool {
	return !strings.HasPrefix(filepath.Base(dir), job.CgroupPrefix) &&
		slices.ContainsFunc([]string{"cpuset.cpus", "cpu.max", "memory.max", "memory.high"}, func(file string) bool {
			limit := readControl(dir, file)
			return limit != "" && !strings.HasPrefix(limit, "max")
		})
}

func ownCgroup() (string, error) {
	if _, err := os.Stat(filepath.Join(cgroupMount, "cgroup.controllers")); err != nil {
		return "", errors.New("cgroup v2 is not mounted at " + cgroupMount)
	}
	for line := range strings.Lines(readControl("/proc/self", "cgroup")) {
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "0::"); ok {
			return filepath.Join(cgroupMount, path), nil
		}
	}
	return "", errors.New("this process is in no cgroup v2")
}

// enableControllers enables controllers for dir's children, and reports whether the caller can start a process in a new one.
func enableControllers(dir string, controllers []string) bool {
	if unix.Access(dir, unix.W_OK) != nil || unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) != nil {
		return false
	}
	// The kernel lets a cgroup with processes enable cpuset alone, and then refuses processes in its children.
	if isTop := readControl(dir, "cgroup.type") == ""; !isTop && readControl(dir, "cgroup.procs") != "" {
		return false
	}
	enabled := strings.Fields(readControl(dir, "cgroup.subtree_control"))
	missing := slices.DeleteFunc(slices.Clone(controllers), func(c string) bool { return slices.Contains(enabled, c) })
	return len(missing) == 0 || writeControl(dir, "cgroup.subtree_control", "+"+strings.Join(missing, " +")) == nil
}

func (p *Process) createCgroup(dir string, cpuset bool, limits Limits) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	var errs []error
	if cpuset {
		errs = append(errs, writeControl(dir, "cpuset.cpus", limits.CPUs.String()),
			writeControl(dir, "cpuset.mems", fleet.NewCPUSet(limits.MemoryNodes...).String()))
	}
	if limits.MemoryBytes > 0 {
		errs = append(errs, writeControl(dir, "memory.max", strconv.FormatInt(limits.MemoryBytes, 10)))
	}
	if err := errors.Join(errs...); err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	p.Cgroup, p.Cpuset = dir, cpuset
	return nil
}

// removeAbandoned removes the cgroups that killed wrappers left behind. The kernel refuses
// for one that has processes, and a young one may be about to get its first.
func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), job.CgroupPrefix)
		if _, err := strconv.ParseUint(number, 10, 64); !ok || err != nil {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = unix.Rmdir(filepath.Join(parent, entry.Name()))
		}
	}
}

// OutOfMemory reports whether the kernel has killed a process of the command for want of memory.
func (p *Process) OutOfMemory() bool {
	if p.Cgroup == "" {
		return false
	}
	for line := range strings.Lines(readControl(p.Cgroup, "memory.events")) {
		if count, ok := strings.CutPrefix(strings.TrimSpace(line), "oom_kill "); ok {
			return count != "0"
		}
	}
	return false
}

// Close removes the cgroup, unless processes are left in it.
func (p *Process) Close() {
	if p.Cgroup != "" {
		_ = unix.Rmdir(p.Cgroup) // If it is still in use, a later command removes it.
	}
}

// readControl returns nothing for a file that is not there.
func readControl(dir, file string) string {
	raw, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(raw))
}

func writeControl(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value+"\n"), 0)
}
