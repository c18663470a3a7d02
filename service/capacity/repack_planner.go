package capacity

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// planSteps bounds the placements that one plan tries.
	planSteps = 4000
	// mostDomainsTried bounds the domains in which one gang's slot is attempted.
	mostDomainsTried = 16
)

// A planner opens slots one at a time on a fork. It fills each slot with a
// placeholder for the workload, so that later moves do not close it again.
type planner struct {
	ctx      context.Context
	snap     *place.Snapshot
	fork     *place.Fleet
	workload *fleet.Workload

	moves []Move
	// fixed holds the placeholders and the members that have moved once.
	fixed map[*fleet.Member]bool
	// undo holds the state of each node before each change.
	undo     []*fleet.NodeState
	moveSets map[moveSetKey][]moveSet

	steps, maxMoves int
	overMoves       bool
}

func newPlanner(ctx context.Context, snap *place.Snapshot, w *fleet.Workload, maxMoves int) *planner {
	return &planner{
		ctx: ctx, snap: snap, fork: snap.Fork(), workload: w, steps: planSteps, maxMoves: maxMoves,
		fixed: map[*fleet.Member]bool{}, moveSets: map[moveSetKey][]moveSet{},
	}
}

// spend takes one step, and reports whether there was one left.
func (p *planner) spend() bool {
	p.steps--
	return p.steps >= 0 && p.ctx.Err() == nil
}

func (p *planner) add(m *fleet.Member) {
	p.undo = append(p.undo, p.fork.Node(m.Node))
	p.fixed[m] = true
	p.fork.Add(m)
}

func (p *planner) remove(m *fleet.Member) {
	p.undo = append(p.undo, p.fork.Node(m.Node))
	p.fork.Remove(m)
}

// attempt runs change, and undoes all that it did if it fails.
func (p *planner) attempt(change func() bool) bool {
	changes, moves := len(p.undo), len(p.moves)
	if change() {
		return true
	}
	for _, state := range slices.Backward(p.undo[changes:]) {
		p.fork.Put(state)
	}
	p.undo, p.moves = p.undo[:changes], p.moves[:moves]
	return false
}

// occupy puts a placeholder where a workload fits as things are, and returns its members.
func (p *planner) occupy(w *fleet.Workload, nodes []string) []*fleet.Member {
	if !p.spend() {
		return nil
	}
	members := p.fork.Place(p.ctx, place.Request{Workload: w, Nodes: nodes}).Members
	for _, m := range members {
		p.add(m)
	}
	return members
}

// openSlot makes room for one more copy of the workload.
func (p *planner) openSlot() bool {
	if p.occupy(p.workload, nil) != nil {
		return true
	}
	return slices.ContainsFunc(p.domains(), func(nodes []string) bool {
		return p.attempt(func() bool { return p.openSlotIn(nodes) })
	})
}

// openSlotIn makes room member by member, and then has the solver confirm that the gang fits whole.
func (p *planner) openSlotIn(nodes []string) bool {
	var placeholders []*fleet.Member
	for group := range p.workload.Groups {
		g, lone := &p.workload.Groups[group], loneMember(p.workload, group)
		allowed := nodes
		for index := range g.Least() {
			m := p.openFor(lone, allowed)
			if m == nil {
				return false
			}
			placeholders = append(placeholders, m)
			keys := requiredKeys(g.Within)
			if size := g.Slices.Size; size > 0 && (index+1)%size != 0 {
				keys = append(keys, g.Slices.TopologyKey)
			}
			allowed = p.beside(m.Node, keys, nodes)
		}
	}
	for _, m := range placeholders {
		p.remove(m)
	}
	return p.occupy(p.workload, nodes) != nil
}

// domains returns the sets of nodes that the workload could be kept in, the roomiest first.
func (p *planner) domains() [][]string {
	keys := requiredKeys(p.workload.Within)
	if len(p.workload.Groups) == 1 {
		keys = append(keys, requiredKeys(p.workload.Groups[0].Within)...)
	}
	g := &p.workload.Groups[0]
	nodes, room := map[string][]string{}, map[string]float64{}
	for _, n := range p.fork.Snapshot().Nodes {
		if domain, ok := domainOf(n, keys); ok {
			nodes[domain] = append(nodes[domain], n.Name)
			if place.Eligible(&g.NodeRules, n.Node) {
				room[domain] += coverage(n, g.Shape)
			}
		}
	}
	order := slices.SortedFunc(maps.Keys(nodes), func(a, b string) int { return cmp.Or(cmp.Compare(room[b], room[a]), strings.Compare(a, b)) })
	var domains [][]string
	for _, domain := range order[:min(len(order), mostDomainsTried)] {
		domains = append(domains, nodes[domain])
	}
	return domains
}

// domainOf joins a node's values of some labels, if it has them all.
func domainOf(n *fleet.NodeState, keys []string) (string, bool) {
	var domain fleet.Identity
	for _, key := range keys {
		value, ok := n.Labels[key]
		if !ok {
			return "", false
		}
		domain.Text(value)
	}
	return string(domain), true
}

// beside returns those of some nodes that agree with one node on some labels.
func (p *planner) beside(node string, keys, among []string) []string {
	if len(keys) == 0 {
		return among
	}
	home, _ := domainOf(p.fork.Node(node), keys)
	return slices.DeleteFunc(slices.Clone(among), func(name string) bool {
		domain, ok := domainOf(p.fork.Node(name), keys)
		return name != node && (!ok || domain != home)
	})
}

// openFor makes room for a lone member on one of some nodes, and returns its placeholder.
func (p *planner) openFor(lone *fleet.Workload, nodes []string) *fleet.Member {
	placeholders := p.occupy(lone, nodes)
	if placeholders != nil {
		return placeholders[0]
	}
	for _, c := range p.cheapestMoveSets(&lone.Groups[0], nodes) {
		if len(p.moves)+len(c.members) > p.maxMoves {
			p.overMoves = true
			break
		}
		opened := p.attempt(func() bool {
			if p.clear(c, lone.Groups[0].Shape) {
				placeholders = p.occupy(lone, []string{c.node})
			}
			return placeholders != nil
		})
		if opened {
			return placeholders[0]
		}
	}
	return nil
}

// clear moves a moveSet's members out of the way, one after another.
func (p *planner) clear(c moveSet, wanted *fleet.Shape) bool {
	for i, m := range c.members {
		if !p.spend() {
			return false
		}
		p.remove(m)
		to := cmp.Or(p.shifted(m, c.members[i+1:], wanted), relocated(p.ctx, p.fork, m, p.otherNodes(m)))
		if to == nil {
			return false
		}
		p.add(to)
		p.moves = append(p.moves, Move{m, to})
	}
	return true
}

// otherNodes lists where a member could go without leaving its gang's domains.
func (p *planner) otherNodes(m *fleet.Member) []string {
	names := make([]string, len(p.snap.Nodes))
	for i, n := range p.snap.Nodes {
		names[i] = n.Name
	}
	names = p.beside(m.Node, bindingKeys(m.Workload, m.Spec()), names)
	return slices.DeleteFunc(names, func(name string) bool { return name == m.Node })
}

// shifted returns a member on another NUMA node of its own direct node, if
// that leaves room for the wanted shape once the rest have gone too.
func (p *planner) shifted(m *fleet.Member, rest []*fleet.Member, wanted *fleet.Shape) *fleet.Member {
	n := p.fork.Node(m.Node)
	if !n.Steerable {
		return nil
	}
	for cell := range (n.Machine.AllCells() &^ n.Machine.CellsOf(m.NUMA)).All() {
		allocation, refusal := fit.Member(n, m.Shape(), fit.Preference{Cell: fleet.OneCell(cell)})
		if refusal != nil {
			return nil
		}
		to := movedTo(m, m.Node, allocation)
		if fits(without(fit.Add(n, to), rest), wanted) && relocated(p.ctx, p.fork, m, []string{m.Node}) != nil {
			return to
		}
	}
	return nil
}

func without(n *fleet.NodeState, members []*fleet.Member) *fleet.NodeState {
	for _, m := range members {
		n = fit.Remove(n, m)
	}
	return n
}
