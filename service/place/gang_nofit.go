package place

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// explain says why the counts last tried do not fit. It places as many members
// as do, and describes what stops the next.
func (g *gang) explain() *NoFit {
	gaveUp := g.gaveUp
	needed, wanted := make([]int, len(g.crews)), 0
	for i, c := range g.crews {
		needed[i], wanted = c.want, wanted+len(c.ranks)
	}
	g.placeMost(needed)
	short := g.order[0]
	if at := slices.IndexFunc(g.crews, func(c *crew) bool { return c.done < needed[c.group] }); at >= 0 {
		short = g.crews[at]
	}
	var n *NoFit
	if b, of := g.culprit(short, needed); b != nil && g.ctx.Err() == nil {
		n = g.domainMiss(short, b, of, needed)
	} else {
		n = g.noFit(short, g.in, len(g.placed))
		if g.ctx.Err() == nil {
			n.Wanted = wanted
			n.Message = n.describe(len(g.f.listed(g.in)), g.request)
		}
	}
	n.Wanted = wanted
	if gaveUp && g.ctx.Err() == nil {
		n.GaveUp, n.Message = true, "the search gave up, so the gang may yet fit. The best that it found: "+n.Message
	}
	return n
}

// noFit explains why a crew's next member has no place in a scope. The caller words the message.
func (g *gang) noFit(c *crew, in scope, fitting int) *NoFit {
	n := c.noFit(g.ctx, in, fitting)
	if v := n.Nearest; v != nil && v.Refusal != nil && slices.ContainsFunc(g.placed, func(p placement) bool { return p.member.Node == v.Node }) {
		// Otherwise a node that the reader knows to be idle would seem full.
		v.Refusal.Message += ", counting this gang's members"
	}
	return n
}

// placeMost leaves as many members placed as it can, up to those needed.
func (g *gang) placeMost(needed []int) {
	g.undoTo(0)
	g.searchLeft, g.floor = 0, explainSteps/4
	if !g.hasDomains() {
		for _, c := range g.order {
			g.fillSome(c, g.in, c.ranks[:needed[c.group]])
		}
		return
	}
	for _, c := range g.crews {
		c.want = 0
	}
	g.grow(func(c *crew) int { return needed[c.group] })
}

// culprit returns the required bond that most likely stops a crew, and the
// crews that it binds. The latter is nil for a slice's bond.
func (g *gang) culprit(c *crew, needed []int) (*bond, []*crew) {
	narrowest := func(bonds []*bond) *bond {
		if bonds = g.widestFirst(requiredOf(bonds), g.f.listed(g.in)); len(bonds) > 0 {
			return bonds[len(bonds)-1]
		}
		return nil
	}
	ofGang, ofGroup := narrowest(g.bonds), narrowest(c.bonds)
	if slice := c.sliceBond(c.ranks[min(c.done, len(c.ranks)-1)]); slice != nil {
		if len(slice.home) > 0 || ofGang == nil && ofGroup == nil || c.done+c.roomOn(g.beside(c)) >= needed[c.group] {
			return slice, nil
		}
	}
	if ofGroup != nil && (ofGang == nil || len(g.order) == 1 || g.roomFor(c, g.open)+c.done < needed[c.group]) {
		return ofGroup, []*crew{c}
	}
	return ofGang, g.order
}

// beside returns the nodes that keep a crew's required bonds together with the
// members placed. With none placed, it is the domain that has most room.
func (g *gang) beside(c *crew) scope {
	nodes := g.f.listed(g.in)
	own := slices.IndexFunc(g.placed, func(p placement) bool { return p.member.Group == c.group })
	var loose []*bond
	for _, b := range requiredOf(slices.Concat(g.bonds, c.bonds)) {
		at := own
		if len(g.placed) > 0 && slices.Contains(g.bonds, b) {
			at = 0
		}
		if at < 0 {
			loose = append(loose, b)
			continue
		}
		nodes = where(nodes, func(slot int) bool { return b.domains.Of(slot) == b.domains.Of(g.placed[at].slot) })
	}
	return g.roomiest(c, nodes, loose...)
}

// domainMiss describes the best that a bond's level offers.
func (g *gang) domainMiss(c *crew, b *bond, of []*crew, needed []int) *NoFit {
	fitting, miss := len(g.placed), &DomainMiss{TopologyKey: b.key}
	nodes := g.beside(c)
	rest := c.ranks[min(c.done, needed[c.group]):needed[c.group]]
	if of == nil && len(rest) > 0 {
		nodes, rest = g.roomiest(c, nodes, b), c.cut(rest)[0]
		miss.Need = len(rest)
		if c.ragged {
			// Part of the slice may be among the members placed.
			miss.Need = len(slices.DeleteFunc(slices.Clone(c.ranks), func(rank int) bool { return c.sliceBond(rank) != b }))
			miss.Room = miss.Need - len(rest)
		}
	}
	for _, other := range of {
		miss.Need, miss.Room = miss.Need+needed[other.group], miss.Room+other.done
	}
	g.floor = 0
	miss.Room += g.fillSome(c, nodes, rest)
	switch {
	case len(b.home) > 0:
		miss.Best = b.domains.Value(b.home[0])
	case len(nodes) > 0:
		miss.Best = b.domains.Value(b.domains.Of(nodes[0]))
	}

	n := g.noFit(c, nodes, fitting)
	n.Domain, n.Wanted = miss, 1
	message := g.describeMiss(c, b, of, miss, fitting)
	if len(nodes) > 0 && miss.Room < miss.Need {
		message += ". For one more there, " + n.describe(len(nodes), g.request)
	}
	if outside := len(g.f.listed(g.in)) - len(nodes); outside > 0 {
		at := slices.IndexFunc(append(n.Causes, CauseCount{}), func(count CauseCount) bool { return count.Nodes < outside })
		n.Causes = slices.Insert(n.Causes, at, CauseCount{Cause: fleet.CauseDomain, Nodes: outside})
	}
	n.Message = message
	return n
}

// roomiest returns the part of a scope that keeps the bonds and has most room for a crew.
func (g *gang) roomiest(c *crew, in scope, bonds ...*bond) scope {
	best, most := part{nodes: scope{}}, -1
	for _, p := range g.split(in, bonds) {
		if room := c.roomOn(p.nodes); room > most || room == most && p.name < best.name {
			best, most = p, room
		}
	}
	return best.nodes
}

func (g *gang) describeMiss(c *crew, b *bond, of []*crew, miss *DomainMiss, fitting int) string {
	level := b.key[strings.LastIndex(b.key, "/")+1:]
	need, room := counted(miss.Need, "member"), fmt.Sprint("room for ", miss.Room)
	if len(of) <= 1 && miss.Room > 0 && !slices.ContainsFunc(c.rooms, func(r nodeRoom) bool { return r.count > 1 }) && g.onePerNode(c) {
		need, room = counted(miss.Need, "node"), fmt.Sprint(miss.Room)
	}
	if len(g.crews) > 1 && len(of) <= 1 {
		need += " for group " + c.spec.Name
	}
	switch {
	case len(b.home) > 0:
		return fmt.Sprintf("needs %s in %s %s, beside the members that stay; it has %s", need, level, miss.Best, room)
	case miss.Best == "":
		return fmt.Sprintf("needs %s in one %s; no node has the label %s", need, level, b.key)
	case of == nil:
		return fmt.Sprintf("needs %s in one %s for each slice; after %s, the best is %s, which has %s",
			need, level, counted(fitting, "member"), miss.Best, room)
	}
	return fmt.Sprintf("needs %s in one %s; %s has %s", need, level, miss.Best, room)
}

func (g *gang) onePerNode(c *crew) bool {
	used := map[int]bool{}
	for _, p := range g.placed {
		if p.member.Group == c.group {
			used[p.slot] = true
		}
	}
	return len(used) == c.done
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
