package fleet

import "time"

// Layers is everything recorded about a node. Each writer replaces only its
// own layer, and later layers win.
type Layers struct {
	Name string
	// Report and Cluster are nil until an agent, or an import, supplies them.
	Report  *Report
	Cluster *ClusterNode
	// DRA is nil unless ResourceSlices publish devices on the node.
	DRA      *DRA
	Operator Overrides
	Status   Status
}

// KubeletVersion returns the cluster's word on it, or else the agent's. It may be empty.
func (l Layers) KubeletVersion() string {
	switch {
	case l.Cluster != nil && l.Cluster.KubeletVersion != "":
		return l.Cluster.KubeletVersion
	case l.Report != nil && l.Report.Kubelet != nil:
		return l.Report.Kubelet.Version
	}
	return ""
}

// Report is the agent's layer.
type Report struct {
	Labels map[string]string
	Taints []Taint
	// Machine is never nil.
	Machine *Machine
	// Kubelet is nil on a direct node.
	Kubelet *KubeletConfig
	System  SystemReserve
	// MaxPods limits a direct node. Zero is no limit.
	MaxPods int
	// Interval is how often heartbeats come. With zero the node never goes stale.
	Interval time.Duration
	BootID   string
	// Observes is set where the agent also reports the kubelet's allocations.
	Observes bool
	// NRI is set on a direct node whose agent places the containers of a kubelet.
	NRI bool
	// Warnings describe faulty data that discovery repaired.
	Warnings []string
}

// SystemReserve is what a direct node keeps from workloads.
type SystemReserve struct {
	CPUs CPUSet
	// Memory is taken from the NUMA nodes in proportion to their size.
	Memory int64
	// GrantIsolated hands out isolated CPUs too. The kernel does not balance
	// load across them, so by default they are kept back.
	GrantIsolated bool
}

// ClusterNode is the layer that Import and cluster sync write.
type ClusterNode struct {
	Manager       string
	Labels        map[string]string
	Taints        []Taint
	Unschedulable bool
	Allocatable   Resources
	MaxPods       int
	BootID        string
	// KubeletVersion wins over the one in the report.
	KubeletVersion string
	// DeviceCapacity counts the unhealthy devices too, which Allocatable leaves out.
	DeviceCapacity Resources
	// Zones is nil without a NodeResourceTopology object.
	Zones *Zones
}

// Zones are per-NUMA totals from a NodeResourceTopology object.
type Zones struct {
	// Policy and Scope are the Topology Manager's.
	Policy, Scope string
	// List is sorted by NUMA id.
	List []Zone
}

// Zone is one NUMA node's totals. Available already reflects running pods.
type Zone struct {
	NUMA                             int
	Capacity, Allocatable, Available Resources
}

// Overrides is the operator's layer.
type Overrides struct {
	Labels map[string]string
	// HiddenLabels and HiddenTaints remove what earlier layers say. A hidden
	// taint is matched by key, and by effect where it has one.
	HiddenLabels []string
	Taints       []Taint
	HiddenTaints []Taint
	// Cordoned is nil where the operator leaves it to the cluster.
	Cordoned     *bool
	CordonReason string
	// Drain is nil unless the node is drained, or is to be.
	Drain     *Drain
	Unhealthy []DeviceRef
}

// Status is what the server has concluded about a node.
type Status struct {
	Stale bool
	// ObservedBootID is the boot during which allocations were last reported.
	ObservedBootID string
	// Foreign lists devices that are in use outside any reservation.
	Foreign []ForeignUse
}

// ForeignUse is a process on a device that no reservation gave it.
type ForeignUse struct {
	DeviceRef
	User, Command string
	PID           int
}
