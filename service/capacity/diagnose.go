package capacity

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Diagnosis is the one cause that best explains a refusal. The commonest cause often does
// not: most nodes refuse a GPU job for having no GPU, where the trouble is a taint on the rest.
type Diagnosis struct {
	Cause    fleet.Cause
	Resource string
	// NoFit is the refusal of the nodes that matter. Suitable counts those that would take a member if they were empty.
	NoFit    *place.NoFit
	Suitable int
	// Lasting is set where the workload would not fit the empty fleet either, so that waiting does not help.
	Lasting bool
	// Scattered is what the suitable nodes have free of a device that is short on each, if that would do in all.
	Scattered int64
}

// Diagnoser explains refusals on one fleet's nodes. It is not safe for concurrent use.
type Diagnoser struct {
	// empty has only the work that belongs to its nodes, since that never makes room.
	empty *place.Fleet
	// suitable caches suitableNodes by shape and node rules.
	suitable map[[2]string][]string
}

// NewDiagnoser returns a Diagnoser for a snapshot's nodes.
func NewDiagnoser(snap *place.Snapshot) *Diagnoser {
	empty := *snap
	empty.Nodes = nil
	for _, n := range snap.Nodes {
		empty.Nodes = append(empty.Nodes, fit.Evict(n, slices.DeleteFunc(slices.Clone(n.Members), (*fleet.Member).BelongsToNode)...))
	}
	return &Diagnoser{empty: empty.Fork(), suitable: map[[2]string][]string{}}
}

// Diagnose explains why a fleet has refused a workload.
func (d *Diagnoser) Diagnose(ctx context.Context, f *place.Fleet, w *fleet.Workload, refusal *place.NoFit) Diagnosis {
	group := max(0, slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return g.Name == refusal.Group }))
	probe := loneMember(w, group)
	probe.Groups[0].PodRules = fleet.PodRules{}
	nodes := d.suitableNodes(ctx, probe)
	if len(nodes) == 0 {
		return d.noNodeSuits(ctx, probe, refusal)
	}
	// These are the group's members, free of the gang's domains and of its other groups.
	loose := loneMember(w, group)
	loose.Groups[0].Count = max(1, min(refusal.Wanted, w.Groups[group].Least()))
	noFit := f.Place(ctx, place.Request{Workload: loose, Nodes: nodes}).NoFit
	found := diagnosisOf(noFit, refusal)
	found.Suitable, found.Lasting = len(nodes), d.neverFits(ctx, w)
	if refusal.Domain != nil && (noFit == nil || refusal.Domain.Best == "") {
		found.Cause, found.Resource, found.NoFit = fleet.CauseDomain, "", refusal
	}
	if found.Cause == fleet.CauseInsufficient && fleet.IsExtended(found.Resource) {
		var free int64
		for _, name := range nodes {
			free += max(0, f.Node(name).Free(found.Resource))
		}
		if need := probe.Groups[0].Shape.Peak.Get(found.Resource); noFit != nil && need > 0 && free >= need*int64(loose.Size()) {
			found.Scattered = free
		}
	}
	return found
}

// diagnosisOf takes the commonest cause of a refusal, or of the fallback where there is none.
func diagnosisOf(noFit, fallback *place.NoFit) Diagnosis {
	if noFit == nil {
		noFit = fallback
	}
	if noFit.GaveUp || len(noFit.Causes) == 0 {
		return Diagnosis{Cause: fleet.CauseSearchLimit, NoFit: noFit}
	}
	return Diagnosis{Cause: noFit.Causes[0].Cause, Resource: noFit.Causes[0].Resource, NoFit: noFit}
}

func (d *Diagnoser) suitableNodes(ctx context.Context, probe *fleet.Workload) []string {
	key := [2]string{probe.Groups[0].Shape.Key, probe.Groups[0].NodeRules.Key()}
	nodes, known := d.suitable[key]
	if !known {
		for _, verdict := range d.empty.Explain(ctx, place.Request{Workload: probe}) {
			if verdict.Refusal == nil {
				nodes = append(nodes, verdict.Node)
			}
		}
		d.suitable[key] = nodes
	}
	return nodes
}

// noNodeSuits asks the nodes that only a taint or a cordon closes. Failing those, it asks the nodes that the member selects.
func (d *Diagnoser) noNodeSuits(ctx context.Context, probe *fleet.Workload, refusal *place.NoFit) Diagnosis {
	tolerant := loneMember(probe, 0)
	tolerant.Groups[0].NodeRules.Tolerations = []fleet.Toleration{{AnyValue: true}}
	request := place.Request{Workload: probe, Nodes: d.suitableNodes(ctx, tolerant)}
	if len(request.Nodes) == 0 {
		request = place.Request{Workload: tolerant}
		for _, n := range d.empty.Snapshot().Nodes {
			if place.Eligible(&tolerant.Groups[0].NodeRules, n.Node) {
				request.Nodes = append(request.Nodes, n.Name)
			}
		}
	}
	found := diagnosisOf(d.empty.Place(ctx, request).NoFit, refusal)
	found.Lasting = true
	return found
}

// neverFits passes over a workload that needs other pods beside it, since the empty fleet lacks those.
func (d *Diagnoser) neverFits(ctx context.Context, w *fleet.Workload) bool {
	if slices.ContainsFunc(w.Groups, func(g fleet.Group) bool { return len(g.PodRules.Affinity) > 0 }) {
		return false
	}
	noFit := d.empty.Place(ctx, place.Request{Workload: w, Unexplained: true}).NoFit
	return noFit != nil && !noFit.GaveUp
}
