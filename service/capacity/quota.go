package capacity

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// PlaceWithinQuota solves a request within its namespace's caps, of which freed is about to
// be given back. Place, Reserve and the counts of slots all answer by it.
func PlaceWithinQuota(
	ctx context.Context, f *place.Fleet, request place.Request, account quota.Account, freed fleet.Resources,
) (place.Answer, *quota.ExceededError) {
	if !account.Capped() {
		return f.Place(ctx, request), nil
	}
	w := request.Workload
	request.Limit = account.Left(freed)
	answer := f.Place(ctx, request)
	need := quota.Held(answer.Members)
	if answer.NoFit != nil && answer.NoFit.OverLimit != nil {
		need = fleet.Resources{*answer.NoFit.OverLimit}
	}
	over := account.Check(need.Minus(freed))
	if over == nil {
		if answer.NoFit == nil && len(answer.Members) < w.Size() && account.Check(quota.Most(w).Minus(freed)) != nil {
			answer.Warnings = append(answer.Warnings, "the namespace's quota has no room for the whole count")
		}
		return answer, nil
	}
	return place.Answer{NoFit: &place.NoFit{Message: over.Error(), Wanted: w.Size()}}, over
}

// applyQuota lowers a count to what the query's quota allows.
func (c *Count) applyQuota(ctx context.Context, snap *place.Snapshot, q Query) {
	c.InFleet, c.allowed = c.Now, q.Quota.Copies(quota.Least(q.Workload))
	if q.Quota.Capped() && chargeVaries(q.Workload) {
		if run := placeCopies(ctx, snap, q, min(c.Now, c.allowed), nil); run.overQuota {
			c.allowed, c.Caveat = run.copies, run.caveat()
		}
	}
	if c.allowed == 0 {
		c.Caveat = NoCaveat
	}
	c.Slots = c.atMost(c.allowed)
}

// chargeVaries reports whether a copy can count for more against a quota than the least that it asks for.
func chargeVaries(w *fleet.Workload) bool {
	return slices.ContainsFunc(w.Groups, func(g fleet.Group) bool {
		return g.Least() < g.Count || g.Shape.WholeCores || g.Shape.WholeL3 || g.Shape.CacheWays > 0 || len(g.Shape.DeviceMemory)+len(g.Shape.Claims) > 0
	})
}

// Unknown returns those of some resources that no node lists or grants, healthy or not.
// It finds none in a fleet without nodes, where quotas may simply have been set first.
func Unknown(snap *place.Snapshot, resources []string) []string {
	return slices.DeleteFunc(slices.Clone(resources), func(resource string) bool {
		return len(snap.Nodes) == 0 || slices.ContainsFunc(snap.Nodes, func(n *fleet.NodeState) bool {
			return n.Supply.Totals.Get(fleet.Ordinary(resource)) > 0 || !n.Counts(resource) || n.Machine != nil && n.Machine.Pool(resource) != nil ||
				resource == fleet.ResourceCacheWays && n.GrantsWays()
		})
	})
}
