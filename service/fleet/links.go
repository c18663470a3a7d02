package fleet

import "slices"

func (m *Machine) indexPeers() {
	m.Peers = make([][]int, len(m.Devices))
	for pair, links := range m.links {
		a, b := pair[0], pair[1]
		if m.Devices[a].Resource == m.Devices[b].Resource && slices.ContainsFunc(links, func(l Link) bool { return l.Kind.IsFabric() }) {
			m.Peers[a], m.Peers[b] = append(m.Peers[a], b), append(m.Peers[b], a)
		}
	}
	for _, peers := range m.Peers {
		slices.Sort(peers)
	}
	for i := range m.Pools {
		pool := &m.Pools[i]
		fewest := len(pool.Devices)
		for _, device := range pool.Devices {
			fewest, pool.MostPeers = min(fewest, len(m.Peers[device])), max(pool.MostPeers, len(m.Peers[device]))
		}
		pool.PartlyLinked = pool.MostPeers > 0 && fewest < len(pool.Devices)-1
	}
}

// Linked reports whether NVLink or XGMI joins two devices, given by index.
func (m *Machine) Linked(a, b int) bool {
	_, found := slices.BinarySearch(m.Peers[a], b)
	return found
}

// Joined reports whether each of some distinct devices can reach every other
// over NVLink or XGMI, without passing through a device that is not among them.
func (m *Machine) Joined(devices []int) bool {
	// The devices before position reached are those that the first can reach.
	devices, reached := slices.Clone(devices), 1
	for from := 0; from < reached && reached < len(devices); from++ {
		for i := reached; i < len(devices); i++ {
			if m.Linked(devices[from], devices[i]) {
				devices[i], devices[reached] = devices[reached], devices[i]
				reached++
			}
		}
	}
	return reached >= len(devices)
}

// Granted returns the indexes of the devices of one resource among some grants, less any that the machine lacks.
func (m *Machine) Granted(grants []DeviceGrant, resource string) (devices []int) {
	for _, grant := range grants {
		if device, ok := m.DeviceIndex(grant.DeviceRef); ok && grant.Resource == resource {
			devices = append(devices, device)
		}
	}
	return devices
}

// Closeness returns the smallest part of the machine that is known to contain
// two devices, given by index.
func (m *Machine) Closeness(a, b int) Closeness {
	pathA, pathB := m.Devices[a].PCIPath, m.Devices[b].PCIPath
	closeness := SameMachine
	if len(pathA) > 0 && len(pathB) > 0 && pathA[0] == pathB[0] {
		// Below one root port, traffic between them never reaches the processor.
		if len(pathA) > 1 && len(pathB) > 1 && pathA[1] == pathB[1] {
			return SamePCIeSwitch
		}
		closeness = SameRootComplex
	}
	for _, link := range m.LinksBetween(a, b) {
		switch link.Kind {
		case LinkPCIeSwitch:
			return SamePCIeSwitch
		case LinkRootComplex:
			closeness = SameRootComplex
		}
	}
	cellsA, cellsB := m.DeviceCells[a], m.DeviceCells[b]
	if cellsA&cellsB != 0 {
		return min(closeness, SameNUMANode)
	}
	for i := range m.Sockets {
		if cells := m.Sockets[i].Cells; cells&cellsA != 0 && cells&cellsB != 0 {
			return min(closeness, SameSocket)
		}
	}
	return closeness
}
