package output

import (
	"fmt"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// WhatIfRequest is any request that can be asked of an imagined fleet.
type WhatIfRequest interface {
	GetWhatIf() *pb.WhatIf
	GetWhatIfKubelet() *pb.KubeletSettings
}

// PrintWhatIf prints an answer between a line that says which fleet it is for, and the work that would be displaced.
// For the real fleet it prints the answer alone.
func (p *Printer) PrintWhatIf(request WhatIfRequest, outcome *pb.WhatIfOutcome, format Format, printAnswer func()) {
	var changes []string
	for _, a := range request.GetWhatIf().GetAdd() {
		text := fmt.Sprintf("with %s like %s", Counted(a.GetCount(), "more node"), a.GetLike())
		if len(a.GetLabels()) > 0 {
			text += " (" + strings.Join(pairWords(a.GetLabels()), ",") + ")"
		}
		changes = append(changes, text)
	}
	if without := request.GetWhatIf().GetWithout(); without != "" {
		changes = append(changes, fmt.Sprintf("without %s (%s)", without, Counted(outcome.GetRemovedNodes(), "node")))
	}
	if request.GetWhatIfKubelet() != nil {
		changes = append(changes, "with every machine empty, under the given kubelet")
	}
	if len(changes) > 0 {
		p.Printf("The fleet %s:\n\n", Printable(strings.Join(changes, ", ")))
	}
	printAnswer()
	if outcome.GetRemovedNodes() > 0 && request.GetWhatIfKubelet() == nil {
		p.Printf("\n")
		p.PrintRelocations(outcome.GetDisplaced(), format == FormatWide)
	}
}

// PrintSlotChange compares an imagined fleet's slots with the real one's.
func (p *Printer) PrintSlotChange(reply *pb.GetCapacityResponse) {
	if reply.SlotsUnchanged == nil {
		return
	}
	p.Printf("\nSlots: %d now, %d then (%+d)", reply.GetSlotsUnchanged(), reply.GetSlots(), reply.GetSlots()-reply.GetSlotsUnchanged())
	if reply.SlotsAfterRelocation != nil {
		p.Printf(", and %d once the displaced work has moved", reply.GetSlotsAfterRelocation())
	}
	p.Printf(".\n")
}

// PrintRelocations lists the work that would find no other place, and where the rest could go.
// Unless all is set, a long list of the first is cut short, and one of the second only counted.
func (p *Printer) PrintRelocations(relocations []*pb.Relocation, all bool) {
	const mostListed, mostStuck = 20, 50
	stuck, moving := NewTable("RESERVATION", "MEMBERS", "ON", "WHY"), NewTable("RESERVATION", "MEMBERS", "FROM", "TO", "NOTE")
	var pinned int
	for _, r := range relocations {
		name, count, from := r.GetReservation().GetNamespace()+"/"+r.GetReservation().GetName(), Decimal(len(r.GetFromNodes())), firstFew(r.GetFromNodes())
		switch {
		case r.GetPinned():
			pinned++
		case r.GetNoFit() != nil:
			stuck.Row(name, count, from, r.GetNoFit().GetMessage())
		case r.GetWhole():
			moving.Row(name, count, from, firstFew(r.GetToNodes()), fmt.Sprintf("only if all %d members move", len(r.GetToNodes())))
		default:
			moving.Row(name, count, from, firstFew(r.GetToNodes()), "")
		}
	}
	canMove := len(moving.rows) - 1
	p.Printf("Displaced: %s, of which %d would find another place and %d would not.\n",
		Counted(len(relocations)-pinned, "reservation"), canMove, len(stuck.rows)-1)
	if pinned > 0 {
		p.Printf("Not counted: %d that belong to their nodes, as a DaemonSet's pods do.\n", pinned)
	}
	unlisted := len(stuck.rows) - 1 - mostStuck
	if unlisted > 0 && !all {
		stuck.rows = stuck.rows[:1+mostStuck]
	}
	p.printSection("No other place", stuck)
	if unlisted > 0 && !all {
		p.Printf("  … and %d more, which -o wide lists\n", unlisted)
	}
	if all || canMove <= mostListed {
		p.printSection("Could go", moving.DropEmpty("NOTE"))
	} else {
		p.Printf("\n-o wide lists where the %d could go.\n", canMove)
	}
}
