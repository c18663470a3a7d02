package kubelet_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func inCluster(h fleet.Hardware, c *fleet.KubeletConfig, cluster fleet.ClusterNode) *fleet.NodeState {
	cluster.MaxPods, cluster.Allocatable = 110, fleettest.Resources("cpu=30 memory=50Gi gpu=8")
	layers := fleet.Layers{Name: "node", Report: &fleet.Report{Machine: must(fleet.NewMachine(h)), Kubelet: c}, Cluster: &cluster}
	return fleet.NewNodeState(must(fit.NewNode(layers)), nil, nil)
}

func TestVersions(t *testing.T) {
	on := func(reported, ofNode string) *fleet.NodeState {
		c := config("restricted")
		c.Version = reported
		return inCluster(twoNodes.hardware(), c, fleet.ClusterNode{KubeletVersion: ofNode})
	}
	const notCompared = "unmodelled: predictions were not compared with kubelet "
	check(t, []row{
		{"none means 1.34", on("", ""), "cpu=2", "exact"},
		{"a vendor's", on("", "v1.31.4+k3s1"), "cpu=2", "exact"},
		{"too old", on("1.29", ""), "cpu=2", notCompared + "1.29, only with 1.30 to 1.34"},
		{"the Node's wins", on("1.34", "v1.35.0-eks-1"), "cpu=2", notCompared + "v1.35.0-eks-1, only with 1.30 to 1.34"},
		{"a simulator's", on("", "fake"), "cpu=2", notCompared + "fake, only with 1.30 to 1.34"},
	})
}

func TestOlderRecordingsNeedTheirVersion(t *testing.T) {
	for _, name := range []string{"1.30", "1.31"} {
		differing := 0
		for _, s := range recordings(t, name) {
			s.Node.KubeletVersion = ""
			if _, err := replay(s); err != nil {
				differing++
			}
		}
		if differing == 0 {
			t.Errorf("no recording of %s shows how it differs from 1.34", name)
		}
	}
}

func TestNothingIsExactUnderContradictedSettings(t *testing.T) {
	c := config("none")
	c.Contradictions = []string{"it differs"}
	check(t, []row{{"a pod with nothing pinned", inCluster(twoNodes.hardware(), c, fleet.ClusterNode{}), "cpu=500m",
		"unmodelled: the kubelet does not run with the reported settings: it differs"}})
}

func TestUnhealthyDevicesCountTowardTheWidth(t *testing.T) {
	marked, missing := twoNodes.hardware(), twoNodes.hardware()
	marked.Devices[0].Unhealthy, marked.Devices[3].Unhealthy = true, true
	missing.Devices = []fleet.Device{missing.Devices[1], missing.Devices[4]}
	on := func(h fleet.Hardware, capacity string) *fleet.NodeState {
		return inCluster(h, config("restricted"), fleet.ClusterNode{DeviceCapacity: fleettest.Resources(capacity)})
	}
	check(t, []row{
		{"they are unhealthy", on(marked, "gpu=4"), "gpu=2",
			"ALIGNMENT/TopologyAffinityError: restricted: 2 nvidia.com/gpu must fit on 1 NUMA node, and the best has 1 free"},
		{"they were removed", on(marked, "gpu=2"), "gpu=2", "exact"},
		{"the agent never saw them", on(missing, "gpu=4"), "gpu=2",
			"unmodelled: the kubelet counts unhealthy nvidia.com/gpu devices toward the preferred width, and their NUMA nodes are not known"},
		{"they cannot make one narrower", on(missing, "gpu=4"), "cpu=16 gpu=1", "exact"},
	})
}
