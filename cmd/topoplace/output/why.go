package output

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/why"
	"github.com/topoplace/topoplace/service/place"
)

var causeTitles = map[fleet.Cause]string{
	why.TooLarge:            "Needs more RESOURCE than its nodes could ever give",
	why.Fragmented:          "Enough RESOURCE is free, but scattered",
	why.Quota:               "A ResourceQuota on RESOURCE keeps pods from being created",
	why.Suspended:           "Suspended",
	why.Incomplete:          "The gang lacks some of its pods",
	why.Gated:               "Held by a scheduling gate",
	why.Nominated:           "Waits for preempted pods to leave",
	why.Starting:            "Scheduled, but not started",
	why.Behind:              "The free room goes to pods ahead",
	why.Fits:                "There is room, so the cause lies elsewhere",
	why.Invalid:             "Cannot be judged",
	fleet.CauseInsufficient: "Waits for RESOURCE",
	fleet.CauseTaint:        "Does not tolerate its nodes' taints",
	fleet.CauseCordoned:     "Its nodes are cordoned",
	fleet.CauseNodeAffinity: "No node matches its selector or affinity",
	fleet.CauseDomain:       "No single domain has room for the gang",
	fleet.CauseAlignment:    "The kubelet could not align RESOURCE on NUMA nodes",
	fleet.CauseNoTopology:   "Asks for an alignment, and the dump does not show the nodes' topology",
	fleet.CauseSearchLimit:  "The search gave up",
}

func causeTitle(f why.Finding) string {
	title := cmp.Or(causeTitles[f.Cause], "The nodes are "+place.CauseCount{Cause: f.Cause, Resource: f.Resource}.Phrase())
	return strings.Replace(title, "RESOURCE", cmp.Or(f.Resource, "resources"), 1)
}

// PrintWhy prints a count for each cause, most pods first, and then the findings. Those that say the same are printed once.
func (p *Printer) PrintWhy(format Format, r *why.Report) error {
	if !format.ForPeople() {
		text, err := json.Marshal(r)
		return cmp.Or(err, writeStructured(p.Stdout, format, text))
	}
	p.Printf("Pending: %d of %s, on %s.", r.Pending, Counted(r.Pods, "pod"), Counted(r.Nodes, "node"))
	if r.Uncreated > 0 {
		p.Printf(" Not created: %d more.", r.Uncreated)
	}
	p.Printf("\n")
	if len(r.Findings) == 0 {
		return nil
	}
	causes, t := groupFindings(r.Findings, causeTitle), NewTable("PODS", "CAUSE")
	for _, findings := range causes {
		t.Row(Decimal(podsIn(findings)), causeTitle(findings[0]))
	}
	p.Printf("\n")
	t.Write(p.Stdout)
	for _, findings := range causes {
		p.printCause(findings, format == FormatWide)
	}
	return nil
}

func (p *Printer) printCause(findings []why.Finding, all bool) {
	const mostShown = 10
	p.Printf("\n%s:\n", Printable(causeTitle(findings[0])))
	alike := groupFindings(findings, func(f why.Finding) string { return strings.Join(findingLines(f), "\n") })
	for i, same := range alike {
		if i == mostShown && !all {
			p.Printf("  … and %s, which -o wide lists\n", Counted(podsIn(slices.Concat(alike[i:]...)), "more pod"))
			return
		}
		names, nodes := convert.Map(same, findingName), []string(nil)
		if !all && len(names) > 3 {
			names = append(names[:3], "and "+Decimal(len(names)-3)+" more")
		}
		p.Printf("  %s\n", Printable(strings.Join(names, ", ")))
		for _, line := range findingLines(same[0]) {
			p.Printf("    %s\n", Printable(line))
		}
		for _, f := range same {
			nodes = append(nodes, f.Nodes...)
		}
		if len(nodes) > 0 {
			p.Printf("    nodes: %s\n", Printable(firstFew(nodes)))
		}
	}
}

func findingLines(f why.Finding) []string {
	lines := slices.Concat(strings.SplitN(strings.Replace(f.Message, "; nearest is ", "\nthe nearest is ", 1), "\n", 2), f.Notes)
	if f.Lasting {
		lines = append(lines, "waiting for other work to end will not help")
	}
	return lines
}

func findingName(f why.Finding) string {
	if f.Kind == "Pod" {
		return f.Namespace + "/" + f.Name
	}
	return f.Kind + " " + f.Namespace + "/" + f.Name + " (" + Counted(len(f.Pods)+f.Uncreated, "pod") + ")"
}

func podsIn(findings []why.Finding) (pods int) {
	for _, f := range findings {
		pods += len(f.Pods) + f.Uncreated
	}
	return pods
}

// groupFindings puts together those of one key, and sorts the groups by their pods.
func groupFindings(findings []why.Finding, keyOf func(why.Finding) string) (groups [][]why.Finding) {
	positions := map[string]int{}
	for _, f := range findings {
		at, seen := positions[keyOf(f)]
		if !seen {
			at, groups = len(groups), append(groups, nil)
			positions[keyOf(f)] = at
		}
		groups[at] = append(groups[at], f)
	}
	slices.SortStableFunc(groups, func(a, b []why.Finding) int { return podsIn(b) - podsIn(a) })
	return groups
}
