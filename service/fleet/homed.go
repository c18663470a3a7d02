package fleet

// HomedCells returns the NUMA nodes that belong to exactly one socket.
func (m *Machine) HomedCells() CellMask {
	var once, again CellMask
	for _, socket := range m.Sockets {
		again |= once & socket.Cells
		once |= socket.Cells
	}
	return once &^ again
}
