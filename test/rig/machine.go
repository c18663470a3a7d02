//go:build e2e

package rig

import (
	"fmt"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

const sockets = 2

// emulatedPaths are what the kubelet and the agent learn a machine from.
var emulatedPaths = []string{
	"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/hugepages",
	"/proc/cpuinfo", "/proc/meminfo", bootIDPath,
}

const bootIDPath = "/proc/sys/kernel/random/boot_id"

// Machine has two sockets, each one NUMA node with one L3 cache, and two
// threads to a core. Second threads are numbered after all first ones.
type Machine struct {
	CoresPerSocket int
	GiBPerSocket   int64
	// DevicesPerSocket is keyed by resource name.
	DevicesPerSocket map[string]int
}

func (m Machine) cores() int { return sockets * m.CoresPerSocket }

// threads returns the CPUs of a run of cores.
func (m Machine) threads(firstCore, count int) fleet.CPUSet {
	var ids []int
	for core := firstCore; core < firstCore+count; core++ {
		ids = append(ids, core, core+m.cores())
	}
	return fleet.NewCPUSet(ids...)
}

// mask renders CPUs as the kernel's hexadecimal words.
func (m Machine) mask(cpus fleet.CPUSet) string {
	words := make([]uint32, (2*m.cores()+31)/32)
	for id := range cpus.All() {
		words[len(words)-1-id/32] |= 1 << (id % 32)
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprintf("%08x", words), "[]"), " ", ",")
}

// files returns the machine's part of sysfs and procfs, by path.
func (m Machine) files() map[string]string {
	totalKiB := sockets * m.GiBPerSocket << 20
	files := map[string]string{
		"/sys/devices/system/node/online":                        "0-1",
		"/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "0",
		"/proc/meminfo": fmt.Sprintf("MemTotal: %[1]d kB\nMemFree: %[1]d kB\nMemAvailable: %[1]d kB\nSwapTotal: 0 kB\nSwapFree: 0 kB", totalKiB),
	}
	all := m.threads(0, m.cores())
	for _, list := range []string{"online", "present", "possible"} {
		files["/sys/devices/system/cpu/"+list] = all.String()
	}
	for id := range all.All() {
		m.addCPU(files, id)
	}
	for socket, distances := range [sockets]string{"10 21", "21 10"} {
		dir := fmt.Sprintf("/sys/devices/system/node/node%d", socket)
		files[dir+"/cpulist"] = m.threads(socket*m.CoresPerSocket, m.CoresPerSocket).String()
		files[dir+"/distance"] = distances
		files[dir+"/meminfo"] = fmt.Sprintf("Node %d MemTotal: %d kB", socket, m.GiBPerSocket<<20)
		files[dir+"/hugepages/hugepages-2048kB/nr_hugepages"] = "0"
	}
	for path := range files {
		files[path] += "\n"
	}
	return files
}

func (m Machine) addCPU(files map[string]string, id int) {
	core := id % m.cores()
	socket, coreInSocket := core/m.CoresPerSocket, core%m.CoresPerSocket
	neighbours := m.threads(socket*m.CoresPerSocket, m.CoresPerSocket)
	for name, value := range map[string]string{
		"topology/core_id":              fmt.Sprint(coreInSocket),
		"topology/physical_package_id":  fmt.Sprint(socket),
		"topology/thread_siblings_list": m.threads(core, 1).String(),
		"topology/core_siblings_list":   neighbours.String(),
		"cache/index3/id":               fmt.Sprint(socket),
		"cache/index3/level":            "3",
		"cache/index3/type":             "Unified",
		"cache/index3/size":             "32768K",
		"cache/index3/shared_cpu_list":  neighbours.String(),
		"cache/index3/shared_cpu_map":   m.mask(neighbours),
	} {
		// The kernel makes the second a link to the first.
		files[fmt.Sprintf("/sys/devices/system/cpu/cpu%d/%s", id, name)] = value
		files[fmt.Sprintf("/sys/devices/system/node/node%d/cpu%d/%s", socket, id, name)] = value
	}
	files["/proc/cpuinfo"] += fmt.Sprintf(
		"processor\t: %d\nvendor_id\t: Emulated\nmodel name\t: Emulated\ncpu MHz\t\t: 2400.000\nphysical id\t: %d\ncore id\t\t: %d\n\n",
		id, socket, coreInSocket)
}
