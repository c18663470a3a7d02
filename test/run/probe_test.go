//go:build e2e && linux

package run_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// sight is what a command sees of its own confinement.
type sight struct {
	PID, UID int
	// CPUs is Cpus_allowed_list at the start, and Widened after asking for every CPU.
	CPUs, Widened string
	// Pages is the numa_maps line of memory that it touched.
	Pages  string
	Cgroup string
}

const probePages = 2048

// probe touches memory, prints its sight and then waits for its input to end.
// In the mode "greedy" it takes more than any limit here.
func probe(mode string) {
	runtime.LockOSThread()
	s := sight{PID: os.Getpid(), UID: os.Getuid(), CPUs: allowedCPUs("thread-self"), Cgroup: lineWith("/proc/self/cgroup", "0::")}
	var others, all unix.CPUSet
	_ = unix.SchedGetaffinity(0, &others)
	// Touching the pages from the other socket shows that policy places them, and not nearness.
	own := others
	for cpu := range 4 {
		if all.Set(cpu); own.IsSet(cpu) {
			others.Clear(cpu)
		} else {
			others.Set(cpu)
		}
	}
	_ = unix.SchedSetaffinity(0, &others)
	size := probePages * os.Getpagesize()
	if mode == "greedy" {
		size *= 32
	}
	// A shared mapping never merges with its neighbours, so it has a line of its own.
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		log.Fatal(err)
	}
	s.Pages = lineWith("/proc/thread-self/numa_maps", fmt.Sprintf("%x ", &memory[0]))
	_ = unix.SchedSetaffinity(0, &all)
	s.Widened = allowedCPUs("thread-self")
	_ = unix.SchedSetaffinity(0, &own)
	if err := json.NewEncoder(os.Stdout).Encode(s); err != nil {
		log.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func allowedCPUs(process string) string {
	return lineWith("/proc/"+process+"/status", "Cpus_allowed_list:")
}

// lineWith returns the rest of the first line that starts with a prefix.
func lineWith(path, prefix string) string {
	raw, _ := os.ReadFile(path)
	for line := range strings.Lines(string(raw)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
