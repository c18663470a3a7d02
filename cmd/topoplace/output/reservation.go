package output

import (
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// PrintReservation shows a reservation in full, with those of the events that are its own.
func (p *Printer) PrintReservation(r *pb.Reservation, events []*pb.Event) error {
	p.PrintField("Name", r.GetName())
	p.PrintField("Namespace", r.GetNamespace())
	p.PrintField("UID", r.GetUid())
	p.PrintField("State", reservationCondition(r))
	if left := holdLeft(r); left != "" {
		p.PrintField("Expires", "in "+left+" (ttl "+r.GetTtl().AsDuration().String()+")")
	}
	p.PrintField("Waiting", client.StandingText(r.GetWaiting()))
	p.PrintField("Earmark", firstFew(r.GetWaiting().GetEarmarkedNodes()))
	p.PrintField("Eviction", evictionText(r.GetEviction()))
	p.PrintField("Must move", membersToMove(r)...)
	p.PrintField("Time limit", durationWord(r.GetTimeLimit()))
	if r.GetStartTime().GetSeconds() != r.GetCreateTime().GetSeconds() {
		p.PrintField("Started", LocalTime(r.GetStartTime()))
	}
	p.PrintField("Created", LocalTime(r.GetCreateTime()))
	p.PrintField("Creator", r.GetCreator())
	p.PrintField("Ended", LocalTime(r.GetEndTime()))
	p.PrintField("Source", r.GetSource())
	p.PrintField("Revision", Decimal(r.GetRevision()))
	p.PrintField("Labels", pairWords(r.GetLabels())...)
	p.PrintField("Annotations", pairWords(r.GetAnnotations())...)
	if err := p.printWorkload(r.GetWorkload()); err != nil {
		return err
	}
	if len(r.GetMembers()) > 0 {
		p.Printf("\n")
		p.printMembers(slices.Concat(r.GetMembers(), r.GetSpares()), MemberView{})
	}
	// The name's earlier owners have events too.
	p.printSection("Events", EventTable(slices.DeleteFunc(events, func(e *pb.Event) bool {
		return e.GetReservation().GetUid() != r.GetUid()
	})))
	return nil
}

// printWorkload shows a workload as indented YAML, which -f reads.
func (p *Printer) printWorkload(workload *pb.Workload) error {
	var text strings.Builder
	if err := writeMessage(&text, FormatYAML, workload); err != nil {
		return err
	}
	p.Printf("\nWorkload:\n")
	for line := range strings.Lines(text.String()) {
		p.Printf("  %s", line)
	}
	return nil
}

// EventTable lists a reservation's events.
func EventTable(events []*pb.Event) *Table {
	t := NewTable("REVISION", "TIME", "EVENT", "BY", "NODES")
	for _, e := range events {
		t.Row(Decimal(e.GetRevision()), LocalTime(e.GetTime()), e.GetCause(), e.GetActor(), nodeList(e.GetReservation().GetMembers()))
	}
	return t.DropEmpty("BY")
}

// PrintGrant prints a reservation that has just been made.
// earlier are warnings that have been printed, but that the server did not see.
func (p *Printer) PrintGrant(format Format, r *pb.Reservation, earlier []string, view MemberView) error {
	p.Warn(r.GetWarnings()...)
	r.Warnings = slices.Concat(earlier, r.GetWarnings())
	return p.Print(format, r, func() {
		p.PrintState(r)
		if len(r.GetMembers()) > 0 {
			p.Printf("\n")
			p.printMembers(r.GetMembers(), view)
			p.printSpares(r.GetSpares())
		}
	})
}

// PrintState says in one line where a reservation stands.
func (p *Printer) PrintState(r *pb.Reservation) {
	state := reservationCondition(r)
	if r.GetState() == "held" {
		state += " for " + timeLeft(r.GetExpireTime())
	}
	if w := r.GetWaiting(); w != nil {
		state += ", " + client.StandingText(w)
	}
	p.Printf("%s\n", Printable("reservation "+r.GetNamespace()+"/"+r.GetName()+" "+state))
}

func holdLeft(r *pb.Reservation) string {
	if r.GetEndTime() != nil {
		return ""
	}
	return timeLeft(r.GetExpireTime())
}
