package fleet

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
