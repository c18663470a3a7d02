package kubelet_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

type settings = fleet.KubeletConfig

func TestCompileRefusesWhatTheKubeletWould(t *testing.T) {
	m := must(fleet.NewMachine(layout{sockets: 2, perSocket: 5}.hardware()))
	for _, tc := range []struct {
		words string
		edit  func(*settings)
		want  string
	}{
		{"strict", nil, `topologyManagerPolicy: "strict" is not one of`},
		{"none", func(c *settings) { c.TopologyManagerScope = "node" }, "topologyManagerScope: "},
		{"none", func(c *settings) { c.CPUManagerPolicy = "Static" }, "cpuManagerPolicy: "},
		{"none", func(c *settings) { c.MemoryManagerPolicy = "static" }, "memoryManagerPolicy: "},
		{"restricted", func(c *settings) { c.TopologyManagerPolicyOptions = nil }, "topologyManagerPolicyOptions: the machine has 10 NUMA nodes"},
		{"restricted", func(c *settings) { c.TopologyManagerPolicyOptions["max-allowable-numa-nodes"] = "4" }, "topologyManagerPolicyOptions: max-allowable"},
		{"restricted", func(c *settings) { c.TopologyManagerPolicyOptions["prefer-closest-numa-nodes"] = "yes" }, "topologyManagerPolicyOptions: prefer-closest"},
		{"none whole-cores", nil, `cpuManagerPolicyOptions: kubelet 1.34 has no option "whole-cores"`},
		{"none shared full-pcpus-only", nil, "cpuManagerPolicyOptions: options need cpuManagerPolicy static"},
		{"none full-pcpus-only distribute-cpus-across-cores", nil, "cpuManagerPolicyOptions: full-pcpus-only and distribute-cpus-across-cores"},
		{"none prefer-align-cpus-by-uncorecache distribute-cpus-across-numa", nil, "cpuManagerPolicyOptions: prefer-align"},
		{"single-numa-node align-by-socket", nil, "cpuManagerPolicyOptions: align-by-socket cannot"},
		{"none", func(c *settings) { c.SystemReserved = nil }, "reservedSystemCPUs: cpuManagerPolicy static needs"},
		{"none", func(c *settings) { c.ReservedSystemCPUs = fleet.NewCPUSet(0, 160) }, "reservedSystemCPUs: 160 is not"},
		{"none", func(c *settings) { c.KubeReserved = fleettest.Resources("cpu=159") }, "systemReserved: with kubeReserved it keeps 161 CPUs"},
		{"none", func(c *settings) { c.KubeReserved = fleettest.Resources("memory=1Ti") }, "systemReserved: with kubeReserved and evictionHard"},
		{"none", func(c *settings) { c.KubeReserved = fleettest.Resources("gpu=1") }, "kubeReserved: "},
		{"none", func(c *settings) { c.EvictionHard = map[string]fleet.Threshold{"memory": {Bytes: 1}} }, "evictionHard: "},
		{"none", func(c *settings) { c.MaxPods = -1 }, "maxPods: "},
		{"none memory", func(c *settings) { c.ReservedMemory[0] = fleettest.Resources("memory=924Mi") }, "reservedMemory: it adds up to 924Mi"},
		{"none memory", func(c *settings) { c.ReservedMemory[10] = fleettest.Resources("memory=1") }, "reservedMemory: the machine has no NUMA node 10"},
		{"none memory", func(c *settings) { c.ReservedMemory[1] = fleettest.Resources("hugepages-1Gi=1Gi") }, "reservedMemory: kubelet 1.34 cannot reserve"},
	} {
		c := config(tc.words)
		if tc.edit != nil {
			tc.edit(c)
		}
		_, _, err := kubelet.Compile(m, c)
		if _, named := errors.AsType[*fleet.FieldError](err); !named || !strings.HasPrefix(err.Error(), tc.want) {
			t.Errorf("got %v, want %s", err, tc.want)
		}
	}
}

func TestCompileFillsInDefaults(t *testing.T) {
	m := must(fleet.NewMachine(twoNodes.hardware()))
	threshold := func(t fleet.Threshold) map[string]fleet.Threshold {
		return map[string]fleet.Threshold{"memory.available": t}
	}
	for _, tc := range []struct {
		name   string
		config settings
		want   string
	}{
		{"nothing given", settings{}, "cpu=32 memory=57244Mi pods=110 reserved="},
		{"other thresholds drop the default", settings{EvictionHard: map[string]fleet.Threshold{"nodefs.available": {Percent: 5}}}, "cpu=32 memory=56Gi pods=110 reserved="},
		{"a percentage includes huge pages", settings{EvictionHard: threshold(fleet.Threshold{Percent: 25})}, "cpu=32 memory=40Gi pods=110 reserved="},
		{"100% is no threshold", settings{EvictionHard: threshold(fleet.Threshold{Percent: 100})}, "cpu=32 memory=56Gi pods=110 reserved="},
		{"pods for each thread", settings{PodsPerCore: 2}, "cpu=32 memory=57244Mi pods=64 reserved="},
		{"a quantity rounds up", settings{CPUManagerPolicy: "static", KubeReserved: fleettest.Resources("cpu=2100m")}, "cpu=29900m memory=57244Mi pods=110 reserved=0-2"},
		{"a list beats a quantity", settings{ReservedSystemCPUs: fleet.NewCPUSet(5), KubeReserved: fleettest.Resources("cpu=4")}, "cpu=31 memory=57244Mi pods=110 reserved=5"},
		{"none reads no options", settings{TopologyManagerPolicyOptions: map[string]string{"x": "y"}}, "cpu=32 memory=57244Mi pods=110 reserved="},
	} {
		p, supply, err := kubelet.Compile(m, &tc.config)
		if err != nil {
			t.Fatalf("%s: %v", tc.name, err)
		}
		got := fmt.Sprintf("cpu=%s memory=%s pods=%d reserved=%s", fleet.FormatQuantity("cpu", supply.Totals.Get("cpu")),
			fleet.FormatBytes(supply.Totals.Get("memory")), supply.MaxPods, p.Reserved)
		if got != tc.want || p.Topology != fleet.TopologyNone || p.Scope != fleet.ScopeContainer {
			t.Errorf("%s: got %s under %s/%s, want %s", tc.name, got, p.Topology, p.Scope, tc.want)
		}
	}
}

func TestUnmodelledMachinesAreNamed(t *testing.T) {
	farID, gpuMemory := twoNodes.hardware(), twoNodes.hardware()
	farID.NUMANodes = append(farID.NUMANodes, fleet.NUMANode{ID: 255})
	gpuMemory.NUMANodes = append(gpuMemory.NUMANodes, fleet.NUMANode{ID: 8, Kind: fleet.MemoryGPU, MemoryBytes: gib})
	gated := config("none")
	gated.Unmodelled = []string{"featureGates.AllAlpha=true"}
	check(t, []row{
		{"a high NUMA id", nodeOf(farID, "restricted"), "cpu=1",
			"unmodelled: the kubelet's hints cannot name NUMA node 255, and what it does instead is not modelled"},
		{"which none never names", nodeOf(farID, "none"), "cpu=1", "exact"},
		{"GPU memory", nodeOf(gpuMemory, "restricted memory"), "cpu=1",
			"unmodelled: the kubelet may pin memory to a GPU's NUMA node, which is not modelled"},
		{"distances with gaps", nodeOf(gpuMemory, "restricted closest"), "cpu=1",
			"unmodelled: the kubelet misreads distances where NUMA ids have gaps, which is not modelled"},
		{"a setting", emptyNode(&fleet.Report{Machine: must(fleet.NewMachine(farID)), Kubelet: gated}), "cpu=1",
			"unmodelled: the kubelet setting featureGates.AllAlpha=true is not modelled"},
	})
}
