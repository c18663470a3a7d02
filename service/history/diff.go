package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// NodeChange is one difference between two versions of a node. Before is empty
// for what was added, and After for what was removed.
type NodeChange struct {
	Subject, Before, After string
	// OfProcess marks a change that names a process and its user.
	OfProcess bool
}

// facts is a node in an operator's words. Each has a subject of its own, and a value that is not empty.
type facts struct {
	subjects  []string
	values    map[string]string
	processes map[string]bool
}

func (f *facts) add(subject, value string) {
	if _, twice := f.values[subject]; value != "" && !twice {
		f.subjects, f.values[subject] = append(f.subjects, subject), value
	}
}

func (f *facts) flag(subject string, set bool) {
	if set {
		f.add(subject, "yes")
	}
}

// addAll adds a fact for each entry of a map, whose values may be empty.
func (f *facts) addAll(prefix string, entries map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		f.add(prefix+key, cmp.Or(entries[key], `""`))
	}
}

func (f *facts) count(subject string, n int) {
	if n != 0 {
		f.add(subject, strconv.Itoa(n))
	}
}

// diffNodes compares two versions, of which either may be nil. For a node that
// comes or goes it gives a summary rather than every fact.
func diffNodes(before, after *journal.Node) (changes []NodeChange) {
	if before == nil || after == nil {
		return []NodeChange{{Subject: "node", Before: summary(before), After: summary(after)}}
	}
	was, is := factsOf(before.Node), factsOf(after.Node)
	for _, subject := range is.subjects {
		if was.values[subject] != is.values[subject] {
			changes = append(changes, NodeChange{subject, was.values[subject], is.values[subject], is.processes[subject]})
		}
	}
	for _, subject := range was.subjects {
		if is.values[subject] == "" {
			changes = append(changes, NodeChange{Subject: subject, Before: was.values[subject], OfProcess: was.processes[subject]})
		}
	}
	return changes
}

func summary(n *journal.Node) string {
	if n == nil {
		return ""
	}
	parts := []string{string(n.Kind)}
	for _, amount := range n.Supply.Totals {
		parts = append(parts, fleet.Describe(amount.Resource, amount.Value))
	}
	return strings.Join(parts, ", ")
}

func factsOf(n *fleet.Node) *facts {
	f := &facts{values: map[string]string{}, processes: map[string]bool{}}
	f.add("kind", string(n.Kind))
	f.flag("stale", n.Status.Stale)
	f.flag("cordoned", n.Cordoned)
	f.add("cordon reason", n.Operator.CordonReason)
	if d := n.Operator.Drain; d != nil {
		f.add("drain", string(d.Phase)+", from "+d.Start.UTC().Format(time.RFC3339))
		f.add("drain reason", d.Reason)
	}
	f.addAll("label ", n.Labels)
	for _, taint := range n.Taints {
		f.add("taint "+taint.Key+":"+string(taint.Effect), taint.String())
	}
	for _, ref := range n.Operator.Unhealthy {
		f.add("operator's mark on "+ref.String(), "unhealthy")
	}
	for _, use := range n.Status.Foreign {
		subject := fmt.Sprintf("process %d on %s", use.PID, use.DeviceRef)
		f.processes[subject] = true
		f.add(subject, fmt.Sprintf("%s, run by %s", use.Command, use.User))
	}
	if n.Report != nil {
		f.addMachine(n.Machine)
		f.addReport(n.Report)
	}
	f.add("allocations observed in boot", n.Status.ObservedBootID)
	if c := n.Cluster; c != nil {
		f.addCluster(c)
	}
	f.addAll("allocatable ", convert.ResourcesProto(n.Supply.Totals))
	if n.Supply.MaxPods != fleet.NoPodLimit {
		f.add("pod limit", strconv.Itoa(n.Supply.MaxPods))
	}
	return f
}

func (f *facts) addMachine(m *fleet.Machine) {
	f.add("CPU model", m.CPUModel)
	f.add("online CPUs", m.Online.String())
	f.add("offline CPUs", m.Offline.String())
	f.add("isolated CPUs", m.Isolated.String())
	f.count("cores", len(m.Cores))
	for _, socket := range m.Sockets {
		f.add(fmt.Sprintf("socket %d CPUs", socket.ID), socket.CPUs.String())
	}
	for _, group := range m.L3Groups {
		f.add(fmt.Sprintf("L3 group %d CPUs", group.ID), group.CPUs.String())
	}
	if c := m.CacheControl; c != nil {
		f.count("resctrl classes", c.Classes)
		f.count("least bandwidth in percent", c.MinBandwidthPercent)
		for _, cache := range c.Caches {
			f.count(fmt.Sprintf("L3 group %d ways", cache.L3), cache.Ways)
		}
	}
	for cell, numa := range m.NUMANodes {
		prefix := fmt.Sprintf("NUMA node %d ", numa.ID)
		f.add(prefix+"kind", string(cmp.Or(numa.Kind, fleet.MemoryDRAM)))
		f.add(prefix+"CPUs", m.Cells[cell].CPUs.String())
		f.add(prefix+"memory", fleet.FormatBytes(numa.MemoryBytes))
		for _, size := range slices.Sorted(maps.Keys(numa.Hugepages)) {
			f.count(prefix+fleet.FormatBytes(size)+" pages", int(numa.Hugepages[size]))
		}
		f.add(prefix+"distances", pairs(numa.Distances))
	}
	for _, d := range m.Devices {
		f.add("device "+d.String(), describeDevice(d))
	}
	for _, link := range m.Links {
		f.add(fmt.Sprintf("%s link %s to %s", link.Kind, link.A, link.B), fmt.Sprintf("%d lanes, %d MB/s", link.Lanes, link.MBPerSecond))
	}
}

func describeDevice(d fleet.Device) string {
	health, locality := "healthy", "NUMA unknown"
	if d.Unhealthy {
		health = "unhealthy"
	}
	if len(d.NUMA) > 0 {
		locality = "NUMA " + strings.Join(convert.Map(d.NUMA, strconv.Itoa), ",")
	}
	address := joinKnown("/", append(slices.Clip(d.PCIPath), d.PCIAddress)...)
	return joinKnown(", ", health, string(d.Kind), locality, address, d.PhysicalFunction, pairs(d.Attributes))
}

func joinKnown(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

// pairs spells a map as "a=1 b=2".
func pairs[K cmp.Ordered, V any](entries map[K]V) string {
	return strings.Join(convert.Map(slices.Sorted(maps.Keys(entries)), func(key K) string { return fmt.Sprintf("%v=%v", key, entries[key]) }), " ")
}

func (f *facts) addReport(r *fleet.Report) {
	f.add("boot id", r.BootID)
	if r.Interval > 0 {
		f.add("report interval", r.Interval.String())
	}
	f.flag("agent observes the kubelet", r.Observes)
	f.flag("agent places the containers", r.NRI)
	f.add("system CPUs", r.System.CPUs.String())
	if r.System.Memory > 0 {
		f.add("system memory", fleet.FormatBytes(r.System.Memory))
	}
	f.flag("grants isolated CPUs", r.System.GrantIsolated)
	f.add("warnings", strings.Join(r.Warnings, "; "))

	k := convert.KubeletProto(r.Kubelet)
	f.add("kubelet topologyManagerPolicy", k.GetTopologyManagerPolicy())
	f.add("kubelet topologyManagerScope", k.GetTopologyManagerScope())
	f.add("kubelet topologyManagerPolicyOptions", pairs(k.GetTopologyManagerPolicyOptions()))
	f.add("kubelet cpuManagerPolicy", k.GetCpuManagerPolicy())
	f.add("kubelet cpuManagerPolicyOptions", pairs(k.GetCpuManagerPolicyOptions()))
	f.add("kubelet memoryManagerPolicy", k.GetMemoryManagerPolicy())
	f.add("kubelet reservedSystemCPUs", k.GetReservedSystemCpus())
	f.add("kubelet systemReserved", pairs(k.GetSystemReserved()))
	f.add("kubelet kubeReserved", pairs(k.GetKubeReserved()))
	f.add("kubelet evictionHard", pairs(k.GetEvictionHard()))
	for _, reserved := range k.GetReservedMemory() {
		f.add(fmt.Sprintf("kubelet reservedMemory on NUMA node %d", reserved.GetNumaNode()), pairs(reserved.GetLimits()))
	}
	f.add("kubelet settings not modelled", strings.Join(k.GetUnmodelled(), ", "))
}

func (f *facts) addCluster(c *fleet.ClusterNode) {
	f.add("source", c.Manager)
	f.add("boot id in the cluster", c.BootID)
	if c.Zones == nil {
		return
	}
	f.add("topology policy", c.Zones.Policy)
	f.add("topology scope", c.Zones.Scope)
	for _, zone := range c.Zones.List {
		prefix := fmt.Sprintf("zone %d ", zone.NUMA)
		f.add(prefix+"capacity", zone.Capacity.String())
		f.add(prefix+"allocatable", zone.Allocatable.String())
		f.add(prefix+"available", zone.Available.String())
	}
}
