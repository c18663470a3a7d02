package capacity

import "github.com/topoplace/topoplace/service/fleet"

// Lending is the CPU and memory that are reserved, used and lent on a node or on one socket.
type Lending struct {
	// Socket is the socket's id.
	Socket int
	// Reserved and Used are ordinary work's. Used is empty without a fresh measurement.
	Reserved, Used fleet.Resources
	// Lendable is what reclaimable work may hold in all, and Lent what it holds.
	Lendable, Lent fleet.Resources
}

// NodeLending is a node's Lending. It has sockets where the hardware is known.
type NodeLending struct {
	Lending
	Sockets  []Lending
	Measured bool
}

// LendingOf returns what a node reserves, uses and lends. What is tied to no NUMA node is shared out among them in proportion.
func LendingOf(n *fleet.NodeState) NodeLending { return NodeUseOf(n, nil).Lending() }

// Lending is LendingOf, for a node whose use is known already.
func (u *NodeUse) Lending() NodeLending {
	n := u.Node
	l := NodeLending{Sockets: make([]Lending, len(u.Sockets)), Measured: n.Measured != nil}
	for _, resource := range fleet.LentResources {
		l.Reserved = l.Reserved.With(resource, u.Total.Get(resource).Allocated)
		l.Lendable, l.Lent = l.Lendable.With(resource, n.Lendable(resource)), l.Lent.With(resource, n.Lent(resource))
		if l.Measured {
			l.Used = l.Used.With(resource, n.Measured.Total.InAll(resource))
		}
		if n.Machine == nil {
			continue
		}
		used, lendable, lent := lendingByCell(n, resource)
		for i, socket := range n.Machine.Sockets {
			s := &l.Sockets[i]
			s.Socket, s.Reserved = socket.ID, s.Reserved.With(resource, u.Sockets[i].Uses.Get(resource).Allocated)
			s.Used = s.Used.With(resource, onSocket(n.Machine, socket, used))
			s.Lendable = s.Lendable.With(resource, onSocket(n.Machine, socket, lendable))
			s.Lent = s.Lent.With(resource, onSocket(n.Machine, socket, lent))
		}
	}
	return l
}

// lendingByCell returns three amounts for each cell, each of which adds up to the node's.
func lendingByCell(n *fleet.NodeState, resource string) (used, lendable, lent []int64) {
	cells := len(n.Machine.Cells)
	used, lendable, lent = make([]int64, cells), make([]int64, cells), make([]int64, cells)
	open, sizes := make([]int64, cells), make([]int64, cells)
	untied := n.Lent(resource)
	for cell := range cells {
		if n.Measured != nil {
			used[cell] = n.Measured.Cells[cell].InAll(resource)
		}
		lent[cell], sizes[cell] = n.LentIn(cell, resource), n.CellSpace(cell, resource).Supply
		open[cell] = max(0, n.LendableIn(cell, resource)-lent[cell])
		untied -= lent[cell]
	}
	// What a cell has lent to the members that are tied to it comes first.
	unclaimed := n.Lendable(resource)
	for cell := range cells {
		lendable[cell] = min(lent[cell], n.LendableIn(cell, resource), unclaimed)
		unclaimed -= lendable[cell]
	}
	shareOut(unclaimed, lendable, open, sizes)
	shareOut(untied, lent, open, sizes)
	return used, lendable, lent
}

// shareOut adds an amount to some parts, in proportion to the first list of weights that is not all zero.
func shareOut(amount int64, parts []int64, weights ...[]int64) {
	for _, list := range weights {
		var sum int64
		for _, weight := range list {
			sum += weight
		}
		for i := 0; sum > 0; i++ {
			part := amount
			if list[i] < sum {
				part = scale(amount, float64(list[i]), float64(sum))
			}
			parts[i] += part
			amount, sum = amount-part, sum-list[i]
		}
	}
}

// onSocket sums a socket's cells. A cell that spans sockets is shared out by its CPUs.
func onSocket(m *fleet.Machine, socket fleet.CPUGroup, byCell []int64) (sum int64) {
	for cell := range socket.Cells.All() {
		amount, cpus := byCell[cell], m.Cells[cell].CPUs
		if own := cpus.Overlap(socket.CPUs); own < cpus.Len() {
			amount = scale(amount, float64(own), float64(cpus.Len()))
		}
		sum += amount
	}
	return sum
}
