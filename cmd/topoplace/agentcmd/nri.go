package agentcmd

import (
	"cmp"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/agent/enforce/nri"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// nriFlags make the agent a plugin of the container runtime.
type nriFlags struct {
	on               bool
	socket, stateDir string
}

func (n *nriFlags) add(f *pflag.FlagSet) {
	f.BoolVar(&n.on, "nri", false, "choose the CPUs and memory nodes of this kubelet's containers, as the runtime's NRI plugin")
	f.StringVar(&n.socket, "nri-socket", nri.DefaultSocket, "the runtime's NRI `socket`")
	f.StringVar(&n.stateDir, "state-dir", "/var/lib/topoplace-agent", "the `folder` in which --nri keeps the node's last plan")
}

// asNRINode turns the report of a kubelet node into that of a direct one, which keeps for the system what the kubelet does.
func asNRINode(report *fleet.Report, kubeletRoot string) error {
	config := report.Kubelet
	// The checkpoints also show policies that came from flags which the agent cannot see.
	cpuPolicy, memoryPolicy := observe.Policies(kubeletRoot)
	for _, setting := range []struct{ name, off, configured, saved string }{
		{"cpuManagerPolicy", "none", config.CPUManagerPolicy, cpuPolicy},
		{"memoryManagerPolicy", "None", config.MemoryManagerPolicy, memoryPolicy},
	} {
		for _, policy := range []string{setting.configured, setting.saved} {
			if cmp.Or(policy, setting.off) != setting.off {
				return &agent.UnfitError{Reason: fmt.Sprintf("--nri: the kubelet pins too, with %s %s, and each would undo the other's choices; "+
					"set it to %s and remove that manager's checkpoint from %s, or leave out --nri", setting.name, policy, setting.off, kubeletRoot)}
			}
		}
	}
	if policy := config.TopologyManagerPolicy; policy == fleet.TopologyRestricted || policy == fleet.TopologySingleNUMANode {
		return &agent.UnfitError{Reason: fmt.Sprintf("--nri: with topologyManagerPolicy %s the kubelet may reject pods that were placed on it; set it to best-effort or none", policy)}
	}
	policy, supply, err := kubelet.Compile(report.Machine, config)
	if err != nil {
		return fmt.Errorf("the kubelet's settings: %w", err)
	}
	m := report.Machine
	var memory int64
	for _, cell := range m.Cells {
		memory += cell.Memory.Get(fleet.ResourceMemory)
	}
	report.Kubelet, report.NRI, report.MaxPods = nil, true, supply.MaxPods
	report.System.Memory = memory - supply.Totals.Get(fleet.ResourceMemory)
	if !report.System.CPUs.IsEmpty() {
		return nil
	}
	// At least one CPU is kept, so that the shared pool is never empty.
	report.System.CPUs = policy.Reserved
	kept := max(1, len(m.CPUs)-int(supply.Totals.Get(fleet.ResourceCPU)/fleet.Whole))
	for _, core := range m.Cores {
		for id := range core.CPUs.Difference(m.Isolated).All() {
			if report.System.CPUs.Len() < kept {
				report.System.CPUs = report.System.CPUs.Union(fleet.NewCPUSet(id))
			}
		}
	}
	return nil
}
