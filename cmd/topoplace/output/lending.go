package output

import (
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// lendsAny reports whether reclaimable work holds anything.
func lendsAny(l *pb.Lending) bool {
	return slices.ContainsFunc(fleet.LentResources[:], func(resource string) bool {
		lent := l.GetLent()[resource]
		return lent != "" && lent != "0"
	})
}

// lentSummary spells what a node has lent of a resource, out of what it can. It is empty where it has lent nothing.
func lentSummary(n *pb.Node, resource string) string {
	if !lendsAny(n.GetLending()) {
		return ""
	}
	return outOf(resource, n.GetLending().GetLent(), n.GetLending().GetLendable())
}

// lendingTable has no rows for a node that neither measures nor lends.
func lendingTable(n *pb.Node) *Table {
	t, whole := NewTable("SOCKET", "RESOURCE", "RESERVED", "USED", "LENT", "LENDABLE"), n.GetLending()
	if len(whole.GetUsed()) == 0 && !lendsAny(whole) {
		return t
	}
	for _, resource := range fleet.LentResources {
		row := func(name string, l *pb.Lending) {
			used := "unknown"
			if quantity, measured := l.GetUsed()[resource]; measured {
				used = roundedQuantity(resource, quantity)
			}
			t.Row(name, resource, roundedQuantity(resource, l.GetReserved()[resource]), used,
				roundedQuantity(resource, l.GetLent()[resource]), roundedQuantity(resource, l.GetLendable()[resource]))
		}
		for _, socket := range whole.GetSockets() {
			row(Decimal(socket.GetSocket()), socket)
		}
		if len(whole.GetSockets()) != 1 {
			row("all", whole)
		}
	}
	return t
}

func cacheTable(n *pb.Node) *Table {
	t := NewTable("L3", "HELD", "FREE", "SHARED", "RECLAIMABLE")
	for _, c := range n.GetCaches() {
		t.Row(Decimal(c.GetL3()), wayList(c.GetHeldWays()), wayList(c.GetFreeWays()), wayList(c.GetSharedWays()), wayList(c.GetReclaimableWays()))
	}
	return t
}

// wayList spells a mask as a list of ways, such as "7-8".
func wayList(mask string) string {
	ways, _ := fleet.ParseWayMask(mask) // The server wrote it.
	var ids []int
	for way := range fleet.MaxCacheWays {
		if ways&(1<<way) != 0 {
			ids = append(ids, way)
		}
	}
	return fleet.NewCPUSet(ids...).String()
}

// memberWays spells a member's cache ways, such as "7-8 of L3 0".
func memberWays(m *pb.Member) string {
	return JoinEach(m.GetCacheWays(), ", ", func(g *pb.CacheGrant) string { return wayList(g.GetWays()) + " of L3 " + Decimal(g.GetL3()) })
}
