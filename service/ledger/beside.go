package ledger

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/wire"
)

// placeBeside places the open ranks one by one, each in the required domains of the members before it.
func (t *txn) placeBeside(ctx context.Context, r *Reservation, p *resizePlan, avoid []string) (answer place.Answer) {
	snapshot := t.fleet.Snapshot()
	fork, placed := snapshot.Fork(), slices.Clone(r.Members)
	avoid = slices.Concat(avoid, wire.Map(p.replaced, func(m *fleet.Member) string { return m.Node }))
	for _, open := range slices.Concat(wire.Map(p.replaced, rankOf), p.added) {
		g := r.Workload.Groups[open.group]
		nodes := slices.DeleteFunc(slices.Clone(snapshot.Nodes), func(n *fleet.NodeState) bool { return slices.Contains(avoid, n.Name) })
		share := func(rules []fleet.Within, with func(*fleet.Member) bool) {
			at := slices.IndexFunc(placed, func(m *fleet.Member) bool { return with(m) && fork.Node(m.Node) != nil })
			for _, rule := range rules {
				nodes = slices.DeleteFunc(nodes, func(n *fleet.NodeState) bool {
					domain, labelled := n.Labels[rule.TopologyKey]
					return rule.Required && (!labelled || at >= 0 && domain != fork.Node(placed[at].Node).Labels[rule.TopologyKey])
				})
			}
		}
		share(r.Workload.Within, func(*fleet.Member) bool { return true })
		share(g.Within, func(m *fleet.Member) bool { return m.Group == open.group })
		share([]fleet.Within{{TopologyKey: g.Slices.TopologyKey, Required: g.Slices.Size > 0}}, func(m *fleet.Member) bool {
			return m.Group == open.group && g.Slices.Size > 0 && m.Index/g.Slices.Size == open.index/g.Slices.Size
		})
		g.Count, g.MinCount, g.Within, g.Slices = 1, 0, nil, fleet.Slices{}
		one := fork.Place(ctx, place.Request{
			Workload: &fleet.Workload{Namespace: r.Namespace, Groups: []fleet.Group{g}, Strategy: r.Workload.Strategy},
			Owner:    r.Key, Held: r.State == Held,
			// No node has the empty name, which keeps an empty list from meaning all.
			Nodes: append(wire.Map(nodes, func(n *fleet.NodeState) string { return n.Name }), ""),
		})
		if one.NoFit != nil {
			return one
		}
		m := one.Members[0]
		m.Workload, m.Group, m.Index = r.Workload, open.group, open.index
		fork.Add(m)
		placed, answer.Members = append(placed, m), append(answer.Members, m)
	}
	return answer
}
