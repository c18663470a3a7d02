package place

import (
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Request asks where a workload would go.
type Request struct {
	Workload *fleet.Workload
	// Owner and Held are copied to the members.
	Owner fleet.Key
	Held  bool
	// Nodes limits the choice. Empty is every node.
	Nodes []string
}

// Answer is the members of a workload, by group and rank, or why there are none.
type Answer struct {
	Members []*fleet.Member
	// NoFit is nil where the workload fits.
	NoFit    *NoFit
	Warnings []string
}

// Place finds the members of a workload and leaves the fleet as it was. To
// grant them, Add each in order. If ctx ends first, the answer is that it gave up.
func (f *Fleet) Place(ctx context.Context, request Request) Answer {
	f.pods.Trim()
	w := request.Workload
	var answer Answer
	if isLone(w) {
		answer = f.placeLone(ctx, &request)
	} else {
		answer = f.placeGang(ctx, &request)
	}
	answer.Warnings = append(answer.Warnings, f.warnings(w, answer.Members)...)
	return answer
}

// isLone reports whether a workload is one member with no domain to choose.
func isLone(w *fleet.Workload) bool {
	return len(w.Groups) == 1 && w.Groups[0].Count == 1 &&
		len(w.Within)+len(w.Groups[0].Within)+w.Groups[0].Slices.Size == 0
}

func (f *Fleet) placeLone(ctx context.Context, request *Request) Answer {
	p, in := f.newPicker(request, 0), f.scopeOf(request)
	if m := p.pick(ctx, p.narrow(in), 0); m != nil {
		return Answer{Members: []*fleet.Member{m}}
	}
	return Answer{NoFit: p.noFit(ctx, in, 0)}
}

// warnings names labels that a workload's rules need and some nodes lack, and
// likely mistakes for the nodes that it was given.
func (f *Fleet) warnings(w *fleet.Workload, members []*fleet.Member) []string {
	var warnings []string
	add := func(warning string) {
		if !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	for _, key := range topologyKeys(w) {
		if missing := f.Len() - f.pods.Domains(key).Labelled(); missing > 0 {
			add(fmt.Sprintf("the topology key %q is missing on %d of %d nodes, which are therefore in no domain", key, missing, f.Len()))
		}
	}
	for i, m := range members {
		if i == 0 || m.Group != members[i-1].Group {
			for _, advice := range fit.Advice(f.Node(m.Node).Node, m.Shape()) {
				add(advice)
			}
		}
	}
	return warnings
}

func topologyKeys(w *fleet.Workload) []string {
	var keys []string
	for _, within := range w.Within {
		keys = append(keys, within.TopologyKey)
	}
	for i := range w.Groups {
		g := &w.Groups[i]
		for _, within := range g.Within {
			keys = append(keys, within.TopologyKey)
		}
		if g.Slices.Size > 0 {
			keys = append(keys, g.Slices.TopologyKey)
		}
		r := &g.PodRules
		for _, term := range slices.Concat(r.Affinity, r.AntiAffinity, r.PreferredAffinity, r.PreferredAntiAffinity) {
			keys = append(keys, term.TopologyKey)
		}
		for _, spread := range r.Spread {
			keys = append(keys, spread.TopologyKey)
		}
	}
	return keys
}
