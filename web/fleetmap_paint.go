package web

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// colouring is what the map's colours show.
type colouring string

const (
	byAllocated colouring = "allocated"
	byStranded  colouring = "stranded"
	bySlots     colouring = "slots"
)

var colourings = []option{{string(byAllocated), "Allocation"}, {string(byStranded), "Fragmentation"}, {string(bySlots), "Slots"}}

// shade is a cell's colour: a step of the scale from 0 to deepest, or a state.
type shade int

const (
	deepest shade = iota + 4
	shadeFragmented
	shadeNotApplicable
	shadeOutOfService
	shades
)

func (s shade) class() string {
	return [shades]string{"h0", "h1", "h2", "h3", "h4", "hf", "hn", "hx"}[s]
}

// shadeOf gives the lightest step to zero alone, and a quarter to each other.
func shadeOf(f float64) shade { return shade(math.Ceil(f * float64(deepest))) }

// mapCell is one socket, or a whole node where that has no sockets to tell apart.
type mapCell struct {
	shade shade
	// text goes in the cell, and words in its node's description.
	text, words string
}

// painter colours nodes.
type painter struct {
	colouring colouring
	snap      *ledger.Snapshot
	// resource is empty for each node's GPUs, or its CPUs where it has none.
	resource string

	slots slotsByNode
	// mostSlots takes the deepest colour.
	mostSlots int
}

func (p *painter) setSlots(all slotsByNode) {
	p.slots = all
	for _, n := range all {
		for _, slots := range slotsByCell(n) {
			p.mostSlots = max(p.mostSlots, slots.Now)
		}
	}
}

// slotsByCell keeps a node whole where some copies lie on no single socket.
func slotsByCell(n capacity.NodeSlots) []capacity.Slots {
	if len(n.Sockets) == 0 || len(n.Sockets) > mostSocketCells || n.AcrossSockets().Now > 0 {
		return []capacity.Slots{n.Slots}
	}
	return n.Sockets
}

// mostSocketCells keeps whole the virtual machines that call each CPU a socket.
const mostSocketCells = 8

func (p painter) outOfService(n *fleet.NodeState) string {
	switch {
	case n.NotReady():
		return "NotReady"
	case n.Status.Stale:
		return "stale"
	case n.Cordoned:
		_, text := closureBadge(p.snap, n)
		return strings.ToLower(text)
	case n.Unobserved():
		return "unobserved"
	}
	return ""
}

func (p painter) cells(n *capacity.NodeUse) []mapCell {
	if state := p.outOfService(n.Node); state != "" {
		return []mapCell{{shadeOutOfService, state, state}}
	}
	if p.colouring == bySlots {
		return p.slotCells(n)
	}
	resource := p.resourceOf(n.Total)
	if len(n.Sockets) == 0 || len(n.Sockets) > mostSocketCells || !liesOnSockets(n, resource) {
		return []mapCell{p.useCell(useOf(n.Total, resource))}
	}
	cells := make([]mapCell, len(n.Sockets))
	for i, socket := range n.Sockets {
		cells[i] = p.useCell(useOf(socket.Uses, resource))
	}
	return cells
}

func liesOnSockets(n *capacity.NodeUse, resource string) bool {
	return slices.ContainsFunc(n.Sockets, func(s capacity.Part) bool { return useOf(s.Uses, resource).Total() > 0 })
}

func (p painter) resourceOf(uses capacity.Uses) string {
	if p.resource != "" {
		return p.resource
	}
	if useOf(uses, anyGPU).Total() > 0 {
		return anyGPU
	}
	return fleet.ResourceCPU
}

// anyGPU stands for the GPUs of all vendors together. It is not a valid resource name.
const anyGPU = "*/gpu"

func useOf(uses capacity.Uses, resource string) capacity.Use {
	if resource != anyGPU {
		return uses.Get(resource)
	}
	sum := capacity.Use{Resource: anyGPU}
	for _, u := range uses {
		// A DRA driver beside a device plugin publishes the same GPUs again.
		if capacity.IsGPU(u.Resource) || isGPUDriver(u.Resource) && !hasPluginGPUs(uses) {
			sum = plus(sum, u)
		}
	}
	return sum
}

func hasPluginGPUs(uses capacity.Uses) bool {
	return slices.ContainsFunc(uses, func(u capacity.Use) bool { return capacity.IsGPU(u.Resource) })
}

func plus(a, b capacity.Use) capacity.Use {
	return capacity.Use{Resource: a.Resource, Allocated: a.Allocated + b.Allocated, Free: a.Free + b.Free, Stranded: a.Stranded + b.Stranded}
}

// sumOf adds up one resource of some nodes. Without a resource that is their GPUs, or their CPUs where they have none.
func sumOf(nodes []*capacity.NodeUse, resource string) capacity.Use {
	sum := capacity.Use{Resource: cmp.Or(resource, anyGPU)}
	for _, n := range nodes {
		sum = plus(sum, useOf(n.Total, sum.Resource))
	}
	if resource == "" && sum.Total() == 0 {
		return sumOf(nodes, fleet.ResourceCPU)
	}
	return sum
}

func (p painter) useCell(u capacity.Use) mapCell {
	if u.Total() == 0 {
		return mapCell{shadeNotApplicable, "–", "no " + resourceNoun(u.Resource)}
	}
	part := u.Allocated
	if p.colouring == byStranded {
		part = u.Stranded
	}
	f := fraction(part, u.Total())
	cell := mapCell{shade: shadeOf(f), text: percent(f)}
	cell.words = quantity(u.Resource, part) + " of " + amount(u.Resource, u.Total()) + " " + string(p.colouring)
	if p.colouring == byAllocated && fleet.IsExtended(u.Resource) {
		cell.text = quantity(u.Resource, part) + "/" + quantity(u.Resource, u.Total())
	}
	return cell
}

func (p painter) slotCells(n *capacity.NodeUse) []mapCell {
	slots, eligible := p.slots[n.Node.Name]
	if !eligible || slots.TooSmall {
		return []mapCell{{shadeNotApplicable, "–", "does not suit the shape"}}
	}
	var cells []mapCell
	for _, s := range slotsByCell(slots) {
		cell := mapCell{shadeOf(fraction(s.Now, p.mostSlots)), number(s.Now), counted(s.Now, "slot")}
		if s.Now == 0 && slots.Fragmented() > 0 {
			cell.shade, cell.words = shadeFragmented, "no slot, though totals promise one"
		}
		cells = append(cells, cell)
	}
	return cells
}

func describeCells(name string, cells []mapCell, alerts []alert, kept []earmark) string {
	words := make([]string, len(cells))
	for i, cell := range cells {
		words[i] = cell.words
	}
	lines := []string{name + ": " + strings.Join(words, " | ")}
	for _, a := range alerts {
		lines = append(lines, "It "+a.text)
	}
	for _, e := range kept {
		lines = append(lines, "Earmarked for "+e.owner)
	}
	return strings.Join(lines, "\n")
}

// note sums up some nodes in a few words.
func (p painter) note(nodes []*capacity.NodeUse) string {
	if p.colouring == bySlots && p.slots == nil {
		return "slots not counted"
	}
	if p.colouring == bySlots {
		var sum capacity.Slots
		for _, n := range nodes {
			sum.Now += p.slots[n.Node.Name].Now
			sum.ByTotals += p.slots[n.Node.Name].ByTotals
		}
		if sum.Fragmented() == 0 {
			return counted(sum.Now, "slot")
		}
		return fmt.Sprintf("%s, %s by totals", counted(sum.Now, "slot"), number(sum.ByTotals))
	}
	u := sumOf(nodes, p.resource)
	switch {
	case u.Total() == 0:
		return "no " + resourceNoun(u.Resource)
	case p.colouring == byStranded:
		return fmt.Sprintf("%s free, %s stranded", amount(u.Resource, u.Free), quantity(u.Resource, u.Stranded))
	}
	return fmt.Sprintf("%s of %s free", quantity(u.Resource, u.Free), amount(u.Resource, u.Total()))
}

// band is the share of a folded group's cells that have one shade.
type band struct {
	shade       shade
	start, size float64
}

func (p painter) bands(nodes []*capacity.NodeUse) []band {
	var counts [shades]int
	var all, before int
	for _, n := range nodes {
		for _, cell := range p.cells(n) {
			counts[cell.shade]++
			all++
		}
	}
	var bands []band
	for _, s := range []shade{deepest, 3, 2, 1, shadeFragmented, 0, shadeOutOfService, shadeNotApplicable} {
		if counts[s] > 0 {
			bands = append(bands, band{s, fraction(before, all), fraction(counts[s], all)})
			before += counts[s]
		}
	}
	return bands
}

// legendEntry explains one shade.
type legendEntry struct {
	shade shade
	text  string
}

func (p painter) legend() []legendEntry {
	if p.colouring != bySlots {
		return []legendEntry{
			{0, "None " + string(p.colouring)}, {1, "to 25%"}, {2, "to 50%"}, {3, "to 75%"}, {deepest, "to 100%"},
			{shadeOutOfService, "Out of service"},
		}
	}
	entries := []legendEntry{{0, "No slot"}}
	for s, below := shade(1), 0; s <= deepest; s++ {
		if most := p.mostSlots * int(s) / int(deepest); most == below+1 {
			entries, below = append(entries, legendEntry{s, number(most)}), most
		} else if most > below {
			entries, below = append(entries, legendEntry{s, number(below+1) + "–" + number(most)}), most
		}
	}
	return append(entries,
		legendEntry{shadeFragmented, "Enough on the node, but not aligned"},
		legendEntry{shadeNotApplicable, "Unsuited"}, legendEntry{shadeOutOfService, "Out of service"})
}
