package output

import (
	"maps"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
)

// MemberView says how members are shown. Its zero value gives each a row.
type MemberView struct {
	// Labels has each node's, by name. Where it is set, the members that share the values of Keys share a row.
	Labels map[string]map[string]string
	Keys   []string
	// from has the earlier node of each member that has moved, by name.
	from map[string]string
}

// LabelAdded learns the labels of the nodes that a what-if added.
func (v MemberView) LabelAdded(asked *pb.WhatIf, outcome *pb.WhatIfOutcome) {
	if v.Labels == nil {
		return
	}
	names := outcome.GetAddedNodes()
	for _, a := range asked.GetAdd() {
		labels := map[string]string{}
		maps.Copy(labels, v.Labels[a.GetLike()])
		maps.Copy(labels, a.GetLabels())
		count := min(int(a.GetCount()), len(names))
		for _, name := range names[:count] {
			v.Labels[name] = labels
		}
		names = names[count:]
	}
}

func (v MemberView) movedFrom(m *pb.Member) string { return v.from[memberName(m)] }

func (v MemberView) memberTable(members []*pb.Member) *Table {
	t := NewTable("MEMBER", "NODE", "FROM", "NUMA", "CPUS", "MEMORY", "WAYS", "DEVICES", "ALIGNMENT", "CERTAINTY")
	for _, m := range members {
		t.Row(memberName(m), m.GetNode(), v.movedFrom(m), idList(m.GetNuma()), memberCPUs(m), memberMemory(m), memberWays(m), memberDevices(m),
			m.GetAlignment(), m.GetCertainty())
	}
	return t.DropEmpty("FROM", "NUMA", "MEMORY", "WAYS", "DEVICES")
}

// domainTable has a row for each narrowest domain, in the order of the ranks.
func (v MemberView) domainTable(members []*pb.Member) *Table {
	keys := slices.DeleteFunc(slices.Clone(v.Keys), func(key string) bool {
		return !slices.ContainsFunc(members, func(m *pb.Member) bool { return v.Labels[m.GetNode()][key] != "" })
	})
	values := func(m *pb.Member) []string {
		return convert.Map(keys, func(key string) string { return v.Labels[m.GetNode()][key] })
	}
	domainOf := func(m *pb.Member) string { return strings.Join(values(m), "/") }
	inside := map[string][]*pb.Member{}
	for _, m := range members {
		inside[domainOf(m)] = append(inside[domainOf(m)], m)
	}
	t := NewTable(append(convert.Map(keys, labelHeading), "MEMBERS", "RANKS", "NODES", "FROM", "ALIGNMENT", "CERTAINTY")...)
	for _, domain := range distinct(members, domainOf) {
		own := inside[domain]
		t.Row(append(values(own[0]), Decimal(len(own)), rankRanges(own), nodeList(own), firstFew(distinct(own, v.movedFrom)),
			firstFew(distinct(own, (*pb.Member).GetAlignment)), firstFew(distinct(own, (*pb.Member).GetCertainty)))...)
	}
	return t.DropEmpty("FROM")
}

// distinct lists the different words that some members have, in order.
func distinct(members []*pb.Member, wordOf func(*pb.Member) string) (words []string) {
	seen := map[string]bool{}
	for _, m := range members {
		if word := wordOf(m); !seen[word] {
			seen[word], words = true, append(words, word)
		}
	}
	return words
}

// rankRanges names members that are in order, as "0-3,6" or "worker/0-7".
func rankRanges(members []*pb.Member) string {
	var ranges []string
	for len(members) > 0 {
		first, run := members[0], 1
		for run < len(members) && members[run].GetGroup() == first.GetGroup() && int(members[run].GetIndex()-first.GetIndex()) == run {
			run++
		}
		text := memberName(first)
		if run > 1 {
			text += "-" + Decimal(members[run-1].GetIndex())
		}
		ranges, members = append(ranges, text), members[run:]
	}
	return strings.Join(ranges, ",")
}

// MemberChange is what a resize did.
type MemberChange struct {
	// Placed are new, or have a new place.
	Placed, Dropped []*pb.Member
	from            map[string]string
}

// CompareMembers finds what differs between two versions of a gang.
func CompareMembers(before, after []*pb.Member) MemberChange {
	change, old := MemberChange{from: map[string]string{}}, map[string]*pb.Member{}
	for _, m := range before {
		old[memberName(m)] = m
	}
	for _, m := range after {
		was := old[memberName(m)]
		delete(old, memberName(m))
		if was == nil || movePlace(was) != movePlace(m) || was.GetCpus() != m.GetCpus() {
			change.Placed, change.from[memberName(m)] = append(change.Placed, m), was.GetNode()
		}
	}
	change.Dropped = slices.DeleteFunc(slices.Clone(before), func(m *pb.Member) bool { return old[memberName(m)] == nil })
	return change
}

// PrintResize shows the members that a resize placed or dropped, and counts the rest.
func (p *Printer) PrintResize(r *pb.Reservation, change MemberChange, view MemberView) {
	p.Warn(r.GetWarnings()...)
	p.PrintState(r)
	if len(change.Placed) > 0 {
		p.Printf("\n")
		view.from = change.from
		p.printMembers(change.Placed, view)
	}
	p.printSpares(r.GetSpares())
	p.Printf("\n")
	if len(change.Dropped) > 0 {
		p.Printf("Dropped: %s\n", Printable(rankRanges(change.Dropped)+", from "+nodeList(change.Dropped)))
	}
	p.Printf("Unchanged: %d of %s\n", len(r.GetMembers())-len(change.Placed), Counted(len(r.GetMembers()), "member"))
}
