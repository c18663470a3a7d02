package output

import (
	"cmp"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
)

// This file prints drains, and repacking plans that are carried out.

func refName(r *pb.ReservationRef) string { return r.GetNamespace() + "/" + r.GetName() }

// PrintDrainPlan says who is on some nodes, and where each could go. start is nil for now.
func (p *Printer) PrintDrainPlan(plan *pb.PlanDrainResponse, nodes []string, start *timestamppb.Timestamp, dryRun bool) {
	verb, when := "Draining", ""
	if dryRun {
		verb = "Would drain"
	}
	if start != nil {
		when = " from " + LocalTime(start) + ", in " + timeLeft(start)
	}
	p.Printf("%s %s (%s)%s.\n", verb, Counted(len(nodes), "node"), Printable(firstFew(nodes)), when)
	if ending := plan.GetEnding(); len(ending) > 0 {
		p.Printf("Due to end by then: %s.\n", Printable(firstFew(convert.Map(ending, refName))))
	}
	p.PrintRelocations(plan.GetRelocations(), true)
}

// Whereabouts says what has become of a reservation that has left some nodes.
func Whereabouts(r *pb.Reservation) string {
	if r.GetEndTime() != nil {
		return r.GetState()
	}
	return "is now on " + nodeList(r.GetMembers())
}

// drainCondition is what a drain adds to a node's status, if anything.
func drainCondition(n *pb.Node) string {
	switch d := n.GetDrain(); {
	case d == nil:
		return ""
	case d.GetState() != "started":
		return ",DrainIn" + timeLeft(d.GetStartTime())
	case n.GetDrain().GetEmpty():
		return ",Drained"
	}
	return ",Draining"
}

// nodeReason is the operator's word on why a node is drained or cordoned.
func nodeReason(n *pb.Node) string { return cmp.Or(n.GetDrain().GetReason(), n.GetCordonReason()) }

// RepackText says in one line where an applied plan stands.
func RepackText(plan *pb.Repack) string {
	return Printable("plan " + plan.GetName() + " " + plan.GetState() + ": " + plan.GetMessage())
}

// PrintRepack lists the moves of an applied plan, with the state of each.
func (p *Printer) PrintRepack(plan *pb.Repack) {
	p.Printf("%s\n\n", RepackText(plan))
	t := NewTable("STEP", "RESERVATION", "MEMBER", "FROM", "TO", "STATE")
	for i, step := range plan.GetSteps() {
		move := step.GetMove()
		t.Row(Decimal(i+1), refName(move.GetReservation()), memberName(move.GetFrom()), movePlace(move.GetFrom()), movePlace(move.GetTo()), step.GetState())
	}
	t.Write(p.Stdout)
}

var stepPhrases = map[string]string{
	"asked": "is asked to move", "moved": "has moved", "ended": "has ended", "dropped": "stays",
	"left": "has ended, and its destination is kept for a successor",
}

// StepText says what has happened to one move.
func StepText(step *pb.RepackStep) string {
	return refName(step.GetMove().GetReservation()) + " " + cmp.Or(stepPhrases[step.GetState()], step.GetState())
}

// RepackTable lists applied plans.
func RepackTable(plans []*pb.Repack) *Table {
	t := NewTable("NAME", "STATE", "FOR", "MOVES", "SLOTS-TAKEN", "AGE", "MESSAGE")
	for _, plan := range plans {
		t.Row(plan.GetName(), plan.GetState(), plan.GetNamespace()+"/"+cmp.Or(plan.GetBeneficiary().GetName(), "*"), Decimal(len(plan.GetSteps())),
			Decimal(plan.GetSlotsTaken())+"/"+Decimal(plan.GetSlots()), ageOf(plan.GetCreateTime()), plan.GetMessage())
	}
	return t
}

// membersToMove lists the members that a drain or a plan concerns, with any places that are held for them.
func membersToMove(r *pb.Reservation) []string {
	switch e := r.GetEviction(); e.GetReason() {
	case "moved":
		return convert.Map(e.GetDestinations(), func(m *pb.Member) string { return "member " + memberName(m) + " to " + movePlace(m) })
	case "drained":
		return []string{"member " + JoinEach(e.GetMembers(), ", ", func(m *pb.MemberRef) string { return memberName(&pb.Member{Group: m.GetGroup(), Index: m.Index}) })}
	}
	return nil
}

func (p *Printer) printSpares(spares []*pb.Member) {
	if len(spares) > 0 {
		p.Printf("\nHeld for repairs: %s, on %s.\n", Counted(len(spares), "spare"), Printable(nodeList(spares)))
	}
}
