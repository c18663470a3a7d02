package main

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// This file prints the solver's answers: where members go, or why they do not.

// printMembers lists members, and below them whatever does not fit on one line.
func (a *app) printMembers(members []*pb.Member) {
	if len(members) == 0 {
		return
	}
	t := newTable("MEMBER", "NODE", "NUMA", "CPUS", "MEMORY", "DEVICES", "ALIGNMENT", "CERTAINTY")
	for _, m := range members {
		t.row(memberName(m), m.GetNode(), idList(m.GetNuma()), memberCPUs(m), memberMemory(m), memberDevices(m), m.GetAlignment(), m.GetCertainty())
	}
	t.dropEmpty("NUMA", "MEMORY", "DEVICES").write(a.stdout)
	a.printSection("Containers", containerTable(members))
	a.printSection("Device pairs", pairTable(members))
	a.printRemarks("Caveats", members, (*pb.Member).GetCaveats)
	a.printRemarks("Degraded", members, (*pb.Member).GetDegraded)
}

// printSection prints a table under a title, unless it has no rows.
func (a *app) printSection(title string, t *table) {
	if len(t.rows) > 1 {
		a.printf("\n%s:\n", title)
		t.indent = "  "
		t.write(a.stdout)
	}
}

func memberCPUs(m *pb.Member) string { return cmp.Or(m.GetCpus(), "shared") }

// memberMemory gives the pinned memory as NUMA:QUANTITY.
func memberMemory(m *pb.Member) string {
	var words []string
	for _, use := range m.GetBooked() {
		for _, resource := range resourceOrder(use.GetResources()) {
			word := decimal(use.GetNuma()) + ":" + roundedQuantity(resource, use.GetResources()[resource])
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
	return joinEach(devices, ",", deviceWord)
}

func containerTable(members []*pb.Member) *table {
	t := newTable("MEMBER", "CONTAINER", "CPUS", "MEMORY NUMA", "DEVICES")
	for _, m := range members {
		if len(m.GetContainers()) < 2 || m.GetCpus() == "" && memberDevices(m) == "" {
			continue
		}
		for _, c := range m.GetContainers() {
			t.row(memberName(m), c.GetName(), cmp.Or(c.GetCpus(), "shared"), idList(c.GetMemoryNuma()), joinEach(c.GetDevices(), ",", deviceWord))
		}
	}
	return t.dropEmpty("DEVICES")
}

func pairTable(members []*pb.Member) *table {
	t := newTable("MEMBER", "DEVICE", "PARTNER", "CLOSENESS")
	for _, m := range members {
		for _, pair := range m.GetPairs() {
			t.row(memberName(m), deviceWord(pair.GetDevice()), deviceWord(pair.GetWith()), pair.GetCloseness())
		}
	}
	return t
}

// printRemarks gives each distinct remark once, with the members that it is about.
func (a *app) printRemarks(title string, members []*pb.Member, remarksOf func(*pb.Member) []string) {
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
		a.printf("\n%s:\n", title)
	}
	for _, remark := range order {
		who := "member " + joinEach(about[remark], ", ", memberName) + ": "
		if len(about[remark]) == len(members) {
			who = ""
		}
		a.printf("  %s\n", printable(who+remark))
	}
}

// noFitSentence gives a refusal, with the nearest miss on a line of its own.
func noFitSentence(noFit *pb.NoFit) string {
	verdict := "does not fit: "
	if noFit.GetGaveUp() {
		verdict = "may or may not fit: "
	}
	return verdict + strings.Replace(printable(noFit.GetMessage()), "; nearest is ", "\nThe nearest is ", 1)
}

func noFitExit(noFit *pb.NoFit) error {
	if noFit.GetGaveUp() {
		return &exitError{status: exitGaveUp}
	}
	return &exitError{status: exitNoFit}
}

func verdictTable(verdicts []*pb.NodeVerdict) *table {
	t := newTable("NODE", "FITS", "CAUSE", "KUBELET", "MESSAGE")
	for _, v := range verdicts {
		fits := "no"
		if v.GetFits() {
			fits = "yes"
		}
		t.row(v.GetName(), fits, v.GetReason(), v.GetKubeletReason(), v.GetMessage())
	}
	return t.dropEmpty("CAUSE", "KUBELET", "MESSAGE")
}

// candidateTable has a column for each score. Lower is better.
func candidateTable(candidates []*pb.Candidate) *table {
	var scores []string
	for _, c := range candidates {
		for _, score := range c.GetScores() {
			if heading := scoreHeading(score); !slices.Contains(scores, heading) {
				scores = append(scores, heading)
			}
		}
	}
	t := newTable(append([]string{"NODE", "NUMA", "CPUS", "PENALTY"}, scores...)...)
	for _, c := range candidates {
		penalties := make([]string, len(scores))
		for _, score := range c.GetScores() {
			penalties[slices.Index(scores, scoreHeading(score))] = decimal(score.GetPenalty())
		}
		m := c.GetMember()
		t.row(append([]string{m.GetNode(), idList(m.GetNuma()), memberCPUs(m), decimal(c.GetPenalty())}, penalties...)...)
	}
	return t.dropEmpty("NUMA")
}

func scoreHeading(score *pb.Score) string {
	heading := printable(strings.ToUpper(score.GetName()))
	if score.GetWeight() > 1 {
		heading += "*" + decimal(score.GetWeight())
	}
	return heading
}
