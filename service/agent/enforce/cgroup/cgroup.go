// Package cgroup reads and writes the control files of cgroup v2.
package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Dir is a cgroup's folder.
type Dir string

// Mount is where Linux systems mount the hierarchy.
const Mount Dir = "/sys/fs/cgroup"

// Unlimited stands for no limit, where an amount is expected.
const Unlimited = -1

// Join returns a descendant. The path cannot lead out of d.
func (d Dir) Join(path string) Dir { return Dir(filepath.Join(string(d), filepath.Join("/", path))) }

// Parent returns the cgroup that d lies in.
func (d Dir) Parent() Dir { return Dir(filepath.Dir(string(d))) }

// Has reports whether a control file is there, which it is only while its controller is enabled.
func (d Dir) Has(file string) bool {
	_, err := os.Stat(string(d.Join(file)))
	return d != "" && err == nil
}

// Writable reports whether this process may write the cgroup's control files.
func (d Dir) Writable() bool {
	f, err := os.OpenFile(string(d.Join("cgroup.subtree_control")), os.O_WRONLY, 0)
	return err == nil && f.Close() == nil
}

// Read returns nothing for a file that is not there.
func (d Dir) Read(file string) string {
	raw, _ := os.ReadFile(string(d.Join(file)))
	return strings.TrimSpace(string(raw))
}

// List reads a list of CPUs or NUMA nodes.
func (d Dir) List(file string) fleet.CPUSet {
	list, _ := fleet.ParseCPUSet(d.Read(file)) // The kernel writes only valid lists.
	return list
}

// Count returns a key's number in a file such as cpu.stat, or zero.
func (d Dir) Count(file, key string) int64 {
	for line := range strings.Lines(d.Read(file)) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+" "); ok {
			count, _ := strconv.ParseInt(value, 10, 64)
			return count
		}
	}
	return 0
}

// Write writes a control file.
func (d Dir) Write(file, value string) error {
	f, err := os.OpenFile(string(d.Join(file)), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value + "\n")
	return errors.Join(err, f.Close())
}

// Set writes a control file unless it has the value. It does nothing where the
// file is not there: the cgroup has gone, or lacks that controller.
func (d Dir) Set(file, value string) error {
	if d.Read(file) == value {
		return nil
	}
	if err := d.Write(file, value); err != nil && d.Has(file) {
		return err
	}
	return nil
}

// SetBytes sets a memory limit or protection. The kernel keeps whole pages.
func (d Dir) SetBytes(file string, bytes int64) error {
	if bytes == Unlimited {
		return d.Set(file, "max")
	}
	page := int64(os.Getpagesize())
	return d.Set(file, strconv.FormatInt(bytes/page*page, 10))
}

// SetQuota limits CPU time to so many thousandths of a CPU, or to the kernel's least of a hundredth.
func (d Dir) SetQuota(milliCPU int64) error {
	const period = " 100000"
	if milliCPU == Unlimited {
		return d.Set("cpu.max", "max"+period)
	}
	return d.Set("cpu.max", strconv.FormatInt(max(10, milliCPU)*100, 10)+period)
}

// SetWeight gives a whole CPU the kernel's default weight, so that it counts as much as one unmanaged service.
func (d Dir) SetWeight(milliCPU int64) error {
	return d.Set("cpu.weight", strconv.FormatInt(min(max(1, milliCPU/10), 10000), 10))
}

// SetIdle lets the cgroup run only when its siblings do not. Before Linux 5.15 the lowest weight has to do.
func (d Dir) SetIdle() error {
	if !d.Has("cpu.idle") {
		return d.SetWeight(0)
	}
	return d.Set("cpu.idle", "1")
}

// WorkingSet returns, by NUMA id, the cgroup's memory that the kernel cannot simply drop.
func (d Dir) WorkingSet() map[int]int64 {
	bytes := map[int]int64{}
	for line := range strings.Lines(d.Read("memory.numa_stat")) {
		key, nodes, _ := strings.Cut(line, " ")
		if key != "active_anon" && key != "inactive_anon" && key != "active_file" && key != "unevictable" {
			continue
		}
		for field := range strings.FieldsSeq(nodes) {
			node, value, _ := strings.Cut(strings.TrimPrefix(field, "N"), "=")
			id, _ := strconv.Atoi(node)
			amount, _ := strconv.ParseInt(value, 10, 64)
			bytes[id] += amount
		}
	}
	return bytes
}

// Threads lists the threads in the cgroup and its descendants, but for those that the reader's PID namespace hides.
func (d Dir) Threads() (threads []int) {
	// A cgroup that goes during the walk has no threads left.
	_ = filepath.WalkDir(string(d), func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.IsDir() {
			return nil
		}
		for field := range strings.FieldsSeq(Dir(path).Read("cgroup.threads")) {
			if id, _ := strconv.Atoi(field); id > 0 {
				threads = append(threads, id)
			}
		}
		return nil
	})
	return threads
}
