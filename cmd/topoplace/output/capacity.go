package output

import (
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// FragmentationTable lists what is allocated, free and stranded: in all, or by node, socket or numa.
func FragmentationTable(reply *pb.GetFragmentationResponse, by string) *Table {
	t := NewTable("NODE", "SOCKET", "NUMA", "RESOURCE", "ALLOCATED", "FREE", "STRANDED", "RAN OUT FIRST")
	rows := func(node, socket, numa, limit string, uses []*pb.ResourceUse) {
		for _, u := range uses {
			stranded, cause := roughAmount(u.Resource, u.Stranded), limit
			if stranded == "0" {
				cause = ""
			}
			t.Row(node, socket, numa, u.Resource, roughAmount(u.Resource, u.Allocated), roughAmount(u.Resource, u.Free), stranded, cause)
		}
	}
	if by == "" {
		rows("", "", "", "", reply.Total)
	}
	for _, n := range reply.Nodes {
		switch {
		case by == "socket" && len(n.Sockets) > 0:
			for _, part := range n.Sockets {
				rows(n.Name, Decimal(part.GetId()), "", part.LimitedBy, part.Resources)
			}
		case by == "numa" && len(n.NumaNodes) > 0:
			for _, part := range n.NumaNodes {
				rows(n.Name, "", Decimal(part.GetId()), part.LimitedBy, part.Resources)
			}
		case by != "":
			rows(n.Name, "", "", "", n.Total)
		}
	}
	return t.DropEmpty("NODE", "SOCKET", "NUMA", "RAN OUT FIRST")
}

// DomainUseTable lists what is allocated, free and stranded for each value of a label.
func DomainUseTable(reply *pb.GetFragmentationResponse, key string) *Table {
	t := NewTable(labelHeading(key), "NODES", "RESOURCE", "ALLOCATED", "FREE", "STRANDED")
	for _, d := range reply.Domains {
		for _, u := range d.Total {
			t.Row(d.Name, Decimal(d.Nodes), u.Resource, roughAmount(u.Resource, u.Allocated), roughAmount(u.Resource, u.Free), roughAmount(u.Resource, u.Stranded))
		}
	}
	return t
}

// roughAmount keeps one decimal of a quantity: stranded amounts are estimates.
func roughAmount(resource, quantity string) string {
	value, err := convert.Quantity(resource, quantity)
	if err != nil {
		return quantity
	}
	if !fleet.InBytes(resource) {
		value -= value % 100
	}
	return fleet.RoundQuantity(resource, value)
}

// PrintRepackPlan lists the moves of a plan, and says whether they reach the slots wanted.
func (p *Printer) PrintRepackPlan(plan *pb.PlanRepackResponse, wanted int32) {
	switch {
	case len(plan.Moves) > 0:
		t := NewTable("STEP", "RESERVATION", "MEMBER", "FROM", "TO")
		for i, move := range plan.Moves {
			t.Row(strconv.Itoa(i+1), move.Reservation.GetNamespace()+"/"+move.Reservation.GetName(),
				memberName(move.From), movePlace(move.From), movePlace(move.To))
		}
		t.Write(p.Stdout)
		p.Printf("\nSlots: %d now, %d after these moves. Nothing has been changed.\n", plan.GetSlotsBefore(), plan.GetSlotsAfter())
	case plan.GetComplete():
		p.Printf("No moves are needed. Slots now: %d.\n", plan.GetSlotsBefore())
	default:
		p.Printf("Slots now: %d.\n", plan.GetSlotsBefore())
	}
	if !plan.GetComplete() {
		p.Printf("Cannot reach %d: %s.\n", wanted, Printable(plan.Message))
	}
}

// movePlace gives "gpu-7 numa 0 gpu1,gpu2".
func movePlace(m *pb.Member) string {
	place := m.GetNode()
	if len(m.GetNuma()) > 0 {
		place += " numa " + JoinEach(m.GetNuma(), ",", Decimal)
	}
	return strings.TrimSpace(place + " " + memberDevices(m))
}
