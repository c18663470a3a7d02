package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// PrintNode shows a node in full.
func (p *Printer) PrintNode(n *pb.Node) {
	p.PrintField("Name", n.GetName())
	p.PrintField("Status", nodeCondition(n))
	p.PrintField("Cordon reason", n.GetCordonReason())
	if d := n.GetDrain(); d != nil {
		p.PrintField("Drain", "from "+LocalTime(d.GetStartTime()), d.GetReason())
	}
	p.PrintField("Kind", n.GetKind())
	p.PrintField("Revision", Decimal(n.GetRevision()))
	p.PrintField("Source", n.GetSource())
	p.PrintField("Labels", pairWords(n.GetLabels())...)
	p.PrintField("Taints", convert.Map(n.GetTaints(), taintWord)...)
	if machine := n.GetMachine(); machine != nil {
		p.PrintField("Processors", processorSummary(machine), machine.GetCpuModel())
		p.PrintField("Offline CPUs", machine.GetOfflineCpus())
		p.PrintField("Isolated CPUs", machine.GetIsolatedCpus())
	}
	p.PrintField("System CPUs", n.GetSystemReserve().GetCpus(), n.GetKubelet().GetReservedSystemCpus())
	p.PrintField("System memory", n.GetSystemReserve().GetMemory())
	if kubelet := n.GetKubelet(); kubelet != nil {
		p.PrintField("Kubelet", kubeletPolicies(kubelet)...)
	}
	if n.GetNri() {
		p.PrintField("Containers", "pinned by the agent, through NRI")
	}
	if n.GetMaxPods() > 0 {
		p.PrintField("Member limit", Decimal(n.GetMaxPods()))
	}
	if interval := n.GetReportInterval(); interval != nil {
		p.PrintField("Heartbeat", "every "+interval.AsDuration().String())
	}
	if percent := n.GetReclaimableBandwidthPercent(); percent > 0 {
		p.PrintField("Bandwidth", Decimal(percent)+"% for reclaimable work")
	}
	p.PrintField("Warnings", n.GetWarnings()...)

	resources := NewTable("RESOURCE", "FREE", "ALLOCATABLE")
	for _, name := range resourceOrder(n.GetAllocatable()) {
		resources.Row(name, roundedQuantity(name, n.GetFree()[name]), roundedQuantity(name, n.GetAllocatable()[name]))
	}
	p.printSection("Resources", resources)
	p.printSection("NUMA nodes", numaTable(n))
	p.printSection("Lending", lendingTable(n))
	p.printSection("Cache ways", cacheTable(n))
	p.printSection("Devices", nodeDeviceTable(n))
	p.printSection("DRA devices", publishedDeviceTable(n))
	p.printSection("Members", nodeMemberTable(n))
}

func processorSummary(machine *pb.Machine) string {
	sockets, cores := map[int32]bool{}, map[int32]bool{}
	for _, cpu := range machine.GetCpus() {
		sockets[cpu.GetSocket()], cores[cpu.GetCore()] = true, true
	}
	return Counted(len(sockets), "socket") + ", " + Counted(len(cores), "core") + ", " + Counted(len(machine.GetCpus()), "CPU")
}

func kubeletPolicies(k *pb.KubeletSettings) []string {
	withOptions := func(policy string, options map[string]string) string {
		return strings.Join(append([]string{policy}, pairWords(options)...), ", ")
	}
	topology := cmp.Or(k.GetTopologyManagerPolicy(), fleet.TopologyNone) + ", " + cmp.Or(k.GetTopologyManagerScope(), fleet.ScopeContainer) + " scope"
	return []string{
		withOptions("Topology Manager "+topology, k.GetTopologyManagerPolicyOptions()),
		withOptions("CPU Manager "+cmp.Or(k.GetCpuManagerPolicy(), "none"), k.GetCpuManagerPolicyOptions()),
		"Memory Manager " + cmp.Or(k.GetMemoryManagerPolicy(), "None"),
	}
}

func numaTable(n *pb.Node) *Table {
	t := NewTable("NUMA", "SOCKET", "CPU-FREE", "MEMORY-FREE", "DEVICES-FREE", "FREE-CPUS")
	for _, numa := range n.GetNuma() {
		free, all := numa.GetFree(), numa.GetAllocatable()
		t.Row(Decimal(numa.GetId()), idList(numa.GetSockets()), outOf(fleet.ResourceCPU, free, all), outOf(fleet.ResourceMemory, free, all),
			extendedOutOf(free, all), numa.GetFreeCpus())
	}
	return t.DropEmpty("SOCKET", "DEVICES-FREE", "FREE-CPUS")
}

// deviceKey identifies a device on its node.
type deviceKey struct{ resource, id string }

func nodeDeviceTable(n *pb.Node) *Table {
	users := deviceUsers(n)
	marked := map[deviceKey]bool{}
	for _, ref := range n.GetUnhealthyDevices() {
		marked[deviceKey{ref.GetResource(), ref.GetId()}] = true
	}
	t := NewTable("RESOURCE", "ID", "NUMA", "PCI", "MODEL", "HEALTH", "USED BY")
	for _, d := range n.GetMachine().GetDevices() {
		key, health := deviceKey{d.GetResource(), d.GetId()}, "healthy"
		if marked[key] {
			health = "marked-unhealthy"
		} else if d.GetUnhealthy() {
			health = "unhealthy"
		}
		t.Row(d.GetResource(), d.GetId(), cmp.Or(idList(d.GetNuma()), "unknown"), d.GetPciAddress(), d.GetAttributes()["model"], health, strings.Join(users[key], ", "))
	}
	return t.DropEmpty("PCI", "MODEL")
}

func publishedDeviceTable(n *pb.Node) *Table {
	users := deviceUsers(n)
	t := NewTable("DRIVER", "ID", "NUMA", "MODEL", "SAME AS", "FREE", "USED BY")
	for _, d := range n.GetPublishedDevices() {
		t.Row(d.GetResource(), d.GetId(), idList(d.GetNuma()), d.GetModel(), d.GetSameAs(), d.GetFree(), strings.Join(users[deviceKey{d.GetResource(), d.GetId()}], ", "))
	}
	return t.DropEmpty("NUMA", "MODEL", "SAME AS")
}

func deviceUsers(n *pb.Node) map[deviceKey][]string {
	users := map[deviceKey][]string{}
	add := func(key deviceKey, user string) {
		if !slices.Contains(users[key], user) {
			users[key] = append(users[key], user)
		}
	}
	for _, m := range n.GetMembers() {
		for _, c := range m.GetMember().GetContainers() {
			for _, d := range c.GetDevices() {
				add(deviceKey{d.GetResource(), d.GetId()}, m.GetNamespace()+"/"+m.GetName()+strings.TrimPrefix(deviceWord(d), d.GetId()))
			}
		}
	}
	for _, use := range n.GetForeignUses() {
		add(deviceKey{use.GetDevice().GetResource(), use.GetDevice().GetId()},
			fmt.Sprintf("%s of %s (pid %d, no reservation)", use.GetCommand(), use.GetUser(), use.GetPid()))
	}
	return users
}

func nodeMemberTable(n *pb.Node) *Table {
	t := NewTable("RESERVATION", "MEMBER", "STATE", "NUMA", "CPUS", "MEMORY", "WAYS", "DEVICES", "DEGRADED")
	for _, owner := range n.GetMembers() {
		m, state := owner.GetMember(), "active"
		if owner.GetHeld() {
			state = "held"
		}
		if owner.GetReclaimable() {
			state += ",reclaimable"
		}
		t.Row(owner.GetNamespace()+"/"+owner.GetName(), memberName(m), state, idList(m.GetNuma()), memberCPUs(m), memberMemory(m),
			memberWays(m), memberDevices(m), strings.Join(m.GetDegraded(), "; "))
	}
	return t.DropEmpty("NUMA", "MEMORY", "WAYS", "DEVICES", "DEGRADED")
}
