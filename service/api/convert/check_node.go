package convert

import (
	"cmp"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// checkReport checks all but the machine and the node's name.
func checkReport(r *pb.ReportNodeRequest) error {
	return cmp.Or(
		Labels("labels", r.GetLabels()),
		fleet.Under("taints", checkTaints(r.GetTaints())),
		fleet.Under("kubelet", checkKubelet(r.GetKubelet())),
		errorOf(CPUSet("systemReserve.cpus", r.GetSystemReserve().GetCpus())),
		fleet.Under("systemReserve.memory", errorOf(Quantity(fleet.ResourceMemory, cmp.Or(r.GetSystemReserve().GetMemory(), "0")))),
		errorOf(Duration("reportInterval", r.GetReportInterval())),
		NotNegative("maxPods", r.GetMaxPods()),
		Text("bootId", r.GetBootId()),
		checkNotes("warnings", r.GetWarnings()),
	)
}

func checkTaints(taints []*pb.Taint) error {
	seen := set[fleet.Taint]{}
	return checkEach("", taints, fleet.MaxTaints, func(t *pb.Taint) error {
		slot := fleet.Taint{Key: t.GetKey(), Effect: fleet.TaintEffect(t.GetEffect())}
		err := cmp.Or(checkTaintPattern(t), checkEffect(slot.Effect))
		if err == nil && !seen.add(slot) {
			return fleet.Invalid("", "%s is listed twice", slot)
		}
		return err
	})
}

// checkTaintPattern allows the effect to be left out.
func checkTaintPattern(t *pb.Taint) error {
	return cmp.Or(LabelKey("key", t.GetKey()), checkLabelValue("value", t.GetValue()), checkEffect(cmp.Or(fleet.TaintEffect(t.GetEffect()), fleet.NoSchedule)))
}

func checkEffect(e fleet.TaintEffect) error {
	return OneOf("effect", e, fleet.NoSchedule, fleet.PreferNoSchedule, fleet.NoExecute)
}

// checkMachine checks each part by itself. fleet.NewMachine checks how they fit together.
func checkMachine(m *pb.Machine) error {
	if m == nil {
		return fleet.Invalid("", "is required")
	}
	return cmp.Or(
		checkEach("cpus", m.GetCpus(), fleet.MaxCPUID+1, func(c *pb.CPU) error {
			if c.GetL3() < 0 {
				return fleet.Invalid("l3", "must not be negative; leave it out where there is none")
			}
			return nil
		}),
		checkEach("numaNodes", m.GetNumaNodes(), fleet.MaxNUMANodes, checkNUMANode),
		checkEach("devices", m.GetDevices(), fleet.MaxDevices, checkDevice),
		checkEach("cacheControl.caches", m.GetCacheControl().GetCaches(), fleet.MaxCPUID+1, checkL3Cache),
		errorOf(CPUSet("offlineCpus", m.GetOfflineCpus())),
		errorOf(CPUSet("isolatedCpus", m.GetIsolatedCpus())),
		Text("cpuModel", m.GetCpuModel()),
	)
}

func checkNUMANode(n *pb.NUMANode) error {
	err := cmp.Or(fleet.CheckLimit("hugepages", len(n.GetHugepages()), MaxResources), fleet.CheckLimit("distances", len(n.GetDistances()), fleet.MaxNUMAID+1))
	if err != nil {
		return err
	}
	sizes := set[int64]{}
	for _, size := range sortedKeys(n.GetHugepages()) {
		bytes, err := pageSize(size)
		if err != nil {
			return fleet.Under("hugepages", err)
		}
		if !sizes.add(bytes) {
			return fleet.Invalid("hugepages", "%s is given twice", fleet.FormatBytes(bytes))
		}
	}
	return nil
}

func checkDevice(d *pb.Device) error {
	const deepestPCIPath = 64
	return cmp.Or(
		checkDeviceRef(fleet.DeviceRef{Resource: d.GetResource(), ID: d.GetId()}),
		checkEach("pciPath", d.GetPciPath(), deepestPCIPath, func(hop string) error { return Text("", hop) }),
		OneOf("kind", cmp.Or(fleet.DeviceKind(d.GetKind()), fleet.DeviceGPU), fleet.DeviceGPU, fleet.DeviceNIC, fleet.DeviceAccelerator),
		Text("pciAddress", d.GetPciAddress()),
		Text("physicalFunction", d.GetPhysicalFunction()),
		checkAttributes("attributes", d.GetAttributes()),
	)
}

func checkDeviceRef(r fleet.DeviceRef) error {
	if r.ID == "" {
		return fleet.Invalid("id", "is required")
	}
	// A published device has its DRA driver as its resource, and POOL/DEVICE as its id.
	if strings.Contains(r.ID, "/") && isDriver(r.Resource) {
		return Text("id", r.ID)
	}
	return cmp.Or(checkDeviceResource("resource", r.Resource), Text("id", r.ID))
}

// checkKubelet leaves it to package fit whether a kubelet would start with the settings, since that depends on the machine.
func checkKubelet(k *pb.KubeletSettings) error {
	return cmp.Or(
		errorOf(CPUSet("reservedSystemCPUs", k.GetReservedSystemCpus())),
		fleet.Under("systemReserved", errorOf(Resources(k.GetSystemReserved()))),
		fleet.Under("kubeReserved", errorOf(Resources(k.GetKubeReserved()))),
		fleet.Under("evictionHard", checkThresholds(k.GetEvictionHard())),
		checkReservedMemory(k.GetReservedMemory()),
		checkAttributes("topologyManagerPolicyOptions", k.GetTopologyManagerPolicyOptions()),
		checkAttributes("cpuManagerPolicyOptions", k.GetCpuManagerPolicyOptions()),
		NotNegative("maxPods", k.GetMaxPods()),
		NotNegative("podsPerCore", k.GetPodsPerCore()),
		checkNotes("unmodelled", k.GetUnmodelled()),
		checkNotes("contradictions", k.GetContradictions()),
		Text("version", k.GetVersion()),
		kubelet.CheckVersion("version", k.GetVersion()),
	)
}

func checkThresholds(bySignal map[string]string) error {
	err := checkAttributes("", bySignal)
	for _, signal := range sortedKeys(bySignal) {
		err = cmp.Or(err, fleet.Under(signal, errorOf(threshold(bySignal[signal]))))
	}
	return err
}

// checkReservedMemory lets one NUMA node appear in several entries, as the kubelet does, but not one resource of it.
func checkReservedMemory(list []*pb.MemoryReservation) error {
	type slot struct {
		numa     int32
		resource string
	}
	seen := set[slot]{}
	return checkEach("reservedMemory", list, MaxTerms, func(m *pb.MemoryReservation) error {
		amounts, err := Amounts(m.GetLimits())
		for _, name := range sortedKeys(amounts) {
			switch {
			case !fleet.IsMemory(name):
				err = fleet.Invalid(name, "is not memory or huge pages")
			case amounts[name] == 0:
				err = fleet.Invalid(name, "must not be zero")
			case !seen.add(slot{m.GetNumaNode(), name}):
				err = fleet.Invalid(name, "is given twice for NUMA node %d", m.GetNumaNode())
			}
		}
		return cmp.Or(NotNegative("numaNode", m.GetNumaNode()), fleet.Under("limits", err))
	})
}
