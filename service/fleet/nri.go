package fleet

// An NRI node is a direct node under a kubelet that pins nothing. Its agent starts each container where the ledger says.

// NRI reports whether the node's agent places its containers.
func (n *Node) NRI() bool { return n.Report != nil && n.Report.NRI }

// PluginPicks reports whether a device plugin has the last word on which devices of a
// resource a member gets. An NRI node's agent reports the plugins' devices and no others.
func (n *Node) PluginPicks(resource string) bool {
	return n.NRI() && n.Report.Machine.Pool(resource) != nil
}

// SharedCPUs returns where a steerable node runs the work that has no CPUs of its own. On an NRI
// node that includes the system's CPUs, which are never granted, so that the pool is never empty.
func (s *NodeState) SharedCPUs() CPUSet {
	if !s.NRI() {
		return s.FreeCPUs()
	}
	return s.FreeCPUs().Difference(s.Machine.Isolated).Union(s.Report.System.CPUs.Intersection(s.Machine.Online))
}
