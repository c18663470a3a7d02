package agentcmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestNRINodes(t *testing.T) {
	type config = fleet.KubeletConfig
	reserving := func(milliCPU, bytes int64) fleet.Resources {
		return fleet.NewResources(map[string]int64{fleet.ResourceCPU: milliCPU, fleet.ResourceMemory: bytes})
	}
	for _, tc := range []struct {
		name       string
		config     config
		flag       fleet.CPUSet
		checkpoint string
		want       string
	}{
		{name: "one CPU is always kept", want: "CPUs 0, 100Mi, 110 pods"},
		{name: "amounts are rounded up", config: config{KubeReserved: reserving(2100, 924<<20), MaxPods: 30}, want: "CPUs 0-2, 1Gi, 30 pods"},
		{name: "a list is kept", config: config{ReservedSystemCPUs: fleet.NewCPUSet(3, 8)}, want: "CPUs 3,8,"},
		{name: "the flag wins", config: config{ReservedSystemCPUs: fleet.NewCPUSet(3)}, flag: fleet.NewCPUSet(15), want: "CPUs 15,"},
		{name: "best-effort rejects nothing", config: config{TopologyManagerPolicy: "best-effort"}, checkpoint: "none", want: "CPUs 0,"},
		{name: "static CPUs", config: config{CPUManagerPolicy: "static"}, want: "unfit: --nri: the kubelet pins too, with cpuManagerPolicy static"},
		{name: "static memory", config: config{MemoryManagerPolicy: "Static"}, want: "unfit: --nri: the kubelet pins too, with memoryManagerPolicy Static"},
		{name: "a flag that is not seen", checkpoint: "static", want: "unfit: --nri: the kubelet pins too, with cpuManagerPolicy static"},
		{name: "a policy that rejects", config: config{TopologyManagerPolicy: "restricted"}, want: "unfit: --nri: with topologyManagerPolicy restricted"},
	} {
		root := t.TempDir()
		if err := os.WriteFile(filepath.Join(root, "cpu_manager_state"), fmt.Appendf(nil, `{"policyName":%q}`, tc.checkpoint), 0o600); err != nil {
			t.Fatal(err)
		}
		r := &fleet.Report{Machine: fleettest.Machine("2x cpu=8 threads=2 memory=8Gi"), Kubelet: &tc.config, System: fleet.SystemReserve{CPUs: tc.flag}}
		err := asNRINode(r, root)
		got := fmt.Sprintf("CPUs %s, %s, %d pods", r.System.CPUs, fleet.FormatBytes(r.System.Memory), r.MaxPods)
		if _, unfit := errors.AsType[*agent.UnfitError](err); unfit {
			got = "unfit: " + err.Error()
		} else if err != nil || !r.NRI || r.Kubelet != nil {
			t.Errorf("%s: %v, or the node is no direct one", tc.name, err)
		}
		if !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}
