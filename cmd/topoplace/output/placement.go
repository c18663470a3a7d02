package output

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// This file prints the solver's answers: where members go, or why they do not.

// printMembers lists members, and below them whatever does not fit on one line.
func (p *Printer) printMembers(members []*pb.Member, view MemberView) {
	switch {
	case len(members) == 0:
		return
	case view.Labels != nil:
		view.domainTable(members).Write(p.Stdout)
		nodes := distinct(members, (*pb.Member).GetNode)
		p.Printf("\n%s on %s. -o wide lists each with its CPUs and devices.\n", Counted(len(members), "member"), Counted(len(nodes), "node"))
	default:
		view.memberTable(members).Write(p.Stdout)
		p.printSection("Containers", containerTable(members))
		p.printSection("Device pairs", pairTable(members))
	}
	p.printRemarks("Caveats", members, (*pb.Member).GetCaveats)
	p.printRemarks("Degraded", members, (*pb.Member).GetDegraded)
}

func memberCPUs(m *pb.Member) string { return cmp.Or(m.GetCpus(), "shared") }

// memberMemory gives the pinned memory as NUMA:QUANTITY.
func memberMemory(m *pb.Member) string {
	var words []string
	for _, use := range m.GetBooked() {
		for _, resource := range resourceOrder(use.GetResources()) {
			word := Decimal(use.GetNuma()) + ":" + roundedQuantity(resource, use.GetResources()[resource])
			if fleet.IsHugepages(resource) {
				word += "(" + resource + ")"
			}
			if fleet.IsMemory(resource) {
				words = append(words, word)
			}
		}
	}
	return strings.Join(words, ",")
}

// memberDevices names each device once, though an init container may share it.
func memberDevices(m *pb.Member) string {
	var devices []*pb.DeviceGrant
	for _, c := range m.GetContainers() {
		for _, d := range c.GetDevices() {
			if !slices.ContainsFunc(devices, func(seen *pb.DeviceGrant) bool {
				return seen.GetResource() == d.GetResource() && deviceWord(seen) == deviceWord(d)
			}) {
				devices = append(devices, d)
			}
		}
	}
	return JoinEach(devices, ",", deviceWord)
}

func containerTable(members []*pb.Member) *Table {
	t := NewTable("MEMBER", "CONTAINER", "CPUS", "MEMORY NUMA", "DEVICES")
	for _, m := range members {
		if len(m.GetContainers()) < 2 || m.GetCpus() == "" && memberDevices(m) == "" {
			continue
		}
		for _, c := range m.GetContainers() {
			t.Row(memberName(m), c.GetName(), cmp.Or(c.GetCpus(), "shared"), idList(c.GetMemoryNuma()), JoinEach(c.GetDevices(), ",", deviceWord))
		}
	}
	return t.DropEmpty("DEVICES")
}

func pairTable(members []*pb.Member) *Table {
	t := NewTable("MEMBER", "DEVICE", "PARTNER", "CLOSENESS")
	for _, m := range members {
		for _, pair := range m.GetPairs() {
			t.Row(memberName(m), deviceWord(pair.GetDevice()), deviceWord(pair.GetWith()), pair.GetCloseness())
		}
	}
	return t
}

// printRemarks gives each distinct remark once, with the members that it is about.
func (p *Printer) printRemarks(title string, members []*pb.Member, remarksOf func(*pb.Member) []string) {
	var order []string
	about := map[string][]*pb.Member{}
	for _, m := range members {
		for _, remark := range remarksOf(m) {
			if about[remark] == nil {
				order = append(order, remark)
			}
			about[remark] = append(about[remark], m)
		}
	}
	if len(order) > 0 {
		p.Printf("\n%s:\n", title)
	}
	for _, remark := range order {
		who := "member " + rankRanges(about[remark]) + ": "
		if len(about[remark]) == len(members) {
			who = ""
		}
		p.Printf("  %s\n", Printable(who+remark))
	}
}

// NoFitSentence gives a refusal, with the nearest miss on a line of its own.
func NoFitSentence(noFit *pb.NoFit) string {
	verdict := "does not fit: "
	if noFit.GetGaveUp() {
		verdict = "may or may not fit: "
	}
	return verdict + strings.Replace(Printable(noFit.GetMessage()), "; nearest is ", "\nThe nearest is ", 1)
}

func verdictTable(verdicts []*pb.NodeVerdict) *Table {
	t := NewTable("NODE", "FITS", "CAUSE", "KUBELET", "MESSAGE")
	for _, v := range verdicts {
		fits := "no"
		if v.GetFits() {
			fits = "yes"
		}
		t.Row(v.GetName(), fits, v.GetReason(), v.GetKubeletReason(), v.GetMessage())
	}
	return t.DropEmpty("CAUSE", "KUBELET", "MESSAGE")
}

// candidateTable has a column for each score. Lower is better.
func candidateTable(candidates []*pb.Candidate) *Table {
	var scores []string
	for _, c := range candidates {
		for _, score := range c.GetScores() {
			if heading := scoreHeading(score); !slices.Contains(scores, heading) {
				scores = append(scores, heading)
			}
		}
	}
	t := NewTable(append([]string{"NODE", "NUMA", "CPUS", "PENALTY"}, scores...)...)
	for _, c := range candidates {
		penalties := make([]string, len(scores))
		for _, score := range c.GetScores() {
			penalties[slices.Index(scores, scoreHeading(score))] = Decimal(score.GetPenalty())
		}
		m := c.GetMember()
		t.Row(append([]string{m.GetNode(), idList(m.GetNuma()), memberCPUs(m), Decimal(c.GetPenalty())}, penalties...)...)
	}
	return t.DropEmpty("NUMA")
}

func scoreHeading(score *pb.Score) string {
	heading := Printable(strings.ToUpper(score.GetName()))
	if score.GetWeight() > 1 {
		heading += "*" + Decimal(score.GetWeight())
	}
	return heading
}

// PrintPlacement says where a workload would go, or why it would not.
func (p *Printer) PrintPlacement(answer *pb.PlaceResponse, preempt bool, view MemberView) {
	switch {
	case answer.GetFits() && len(answer.GetMembers()) == 0:
		p.Printf("The workload has no members, so it needs no room.\n")
	case answer.GetFits():
		p.printMembers(answer.GetMembers(), view)
		p.printSpares(answer.GetSpares())
	default:
		p.Printf("The workload %s\n", NoFitSentence(answer.GetNoFit()))
	}
	victims := NewTable("NAMESPACE", "NAME", "UID")
	for _, victim := range answer.GetVictims() {
		victims.Row(victim.GetNamespace(), victim.GetName(), victim.GetUid())
	}
	p.printSection("It would fit in place of (see 'topoplace reserve --replace')", victims)
	if preempt && !answer.GetFits() && len(answer.GetVictims()) == 0 {
		p.Printf("\nNo reservations of lower priority were found whose release makes room.\n")
	}
	p.printSection("Best nodes (lower is better)", candidateTable(answer.GetCandidates()))
	p.printSection("Nodes", verdictTable(answer.GetNodes()))
}
