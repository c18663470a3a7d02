package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/simulate"
)

// PrintSimulation compares the results of policies.
func (p *Printer) PrintSimulation(s *simulate.Scenario, results []simulate.Result, seeds int) {
	when := fmt.Sprintf("with %.0f%% asked for", 100*s.Arrived)
	if s.Departures {
		when = "on average over time"
	}
	p.Printf("%d nodes, %.0f pods, seeds 1 to %d. GPUs allocated %s:\n\n", results[0].Nodes, results[0].Offered, seeds, when)
	sizes := slices.Sorted(maps.Keys(results[0].OfferedByGPUs))
	headings := []string{"POLICY", "ALLOCATED", "RANGE", "STARTED", "REFUSED", "REJECTED"}
	for _, gpus := range sizes {
		headings = append(headings, fmt.Sprintf("%d-GPU", gpus))
	}
	t := NewTable(append(headings, "LOST-EARLY")...)
	for _, r := range results {
		row := []string{string(r.Policy), fmt.Sprintf("%.2f%%", 100*r.Allocated), "",
			fmt.Sprintf("%.0f", r.Started), fmt.Sprintf("%.0f", r.Refused), fmt.Sprintf("%.0f", r.Rejected)}
		if seeds > 1 {
			row[2] = fmt.Sprintf("%.2f-%.2f", 100*r.Lowest, 100*r.Highest)
		}
		for _, gpus := range sizes {
			row = append(row, fmt.Sprintf("%.0f/%.0f", r.StartedByGPUs[gpus], r.OfferedByGPUs[gpus]))
		}
		if r.EarlyLarge == 0 {
			t.Row(append(row, "")...)
		} else {
			t.Row(append(row, fmt.Sprintf("%.2f%%", 100*r.EarlyLargeLost/r.EarlyLarge))...)
		}
	}
	t.DropEmpty("RANGE", "LOST-EARLY").Write(p.Stdout)
	p.Printf("\nREFUSED found no node. REJECTED was sent to a node that would not admit it.\n")
	if len(sizes) > 0 {
		p.Printf("N-GPU is started of offered. LOST-EARLY is multi-GPU pods that did not start before %.0f%% was asked for.\n", 100*simulate.EarlyShare)
	}
}

// PrintWaits compares the waits under several policies with those under the first.
func (p *Printer) PrintWaits(s *simulate.WaitingScenario, results []simulate.WaitingResult) {
	first := results[0]
	unit, spell := waitUnit(results)
	p.Printf("%d nodes, %d jobs, of which %d have %d GPUs or more. Waits in %s:\n\n", first.Nodes, first.All.Jobs, first.Large.Jobs, simulate.LargeGPUs, unit)
	ratio := func(own, base simulate.Waits) string {
		if base.Hours == 0 {
			return ""
		}
		return fmt.Sprintf("%.2fx", own.Mean()/base.Mean())
	}
	t := NewTable("POLICY", "MEAN", "OF-RETRY", "MEAN-LARGE", "OF-RETRY", "LONGEST")
	for _, r := range results {
		t.Row(r.Policy.String(), spell(r.All.Mean()), ratio(r.All, first.All), spell(r.Large.Mean()), ratio(r.Large, first.Large), spell(r.All.Longest))
	}
	t.Write(p.Stdout)
	if s.Teams {
		p.printWaitsByTeam(results, spell)
	}
	if first.TooLarge > 0 {
		p.Printf("\nLeft out: %s that would not fit the empty fleet or their quota.\n", Counted(first.TooLarge, "job"))
	}
	if last := results[len(results)-1]; last.Policy.WhatIf {
		p.Printf("\nThe changed fleet has %s, and leaves out %s.\n", Counted(last.Nodes, "node"), Counted(last.TooLarge, "job"))
	}
}

// waitUnit chooses a unit in which the longest wait is at least 1.
func waitUnit(results []simulate.WaitingResult) (name string, spell func(hours float64) string) {
	longest := 0.0
	for _, r := range results {
		longest = max(longest, r.All.Longest)
	}
	name, perHour := "hours", 1.0
	for _, smaller := range []string{"minutes", "seconds"} {
		if longest*perHour < 1 {
			name, perHour = smaller, perHour*60
		}
	}
	return name, func(hours float64) string { return fmt.Sprintf("%.2f", hours*perHour) }
}

func (p *Printer) printWaitsByTeam(results []simulate.WaitingResult, spell func(hours float64) string) {
	headings := []string{"TEAM", "JOBS"}
	for _, r := range results {
		headings = append(headings, strings.ToUpper(r.Policy.String()))
	}
	t := NewTable(headings...)
	for _, team := range slices.Sorted(maps.Keys(results[0].ByTeam)) {
		row := []string{team, Decimal(results[0].ByTeam[team].Jobs)}
		for _, r := range results {
			row = append(row, spell(r.ByTeam[team].Mean()))
		}
		t.Row(row...)
	}
	p.Printf("\n")
	t.Write(p.Stdout)
}
