package index

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// CauseCount is how many nodes refuse for one cause.
type CauseCount struct {
	Cause fleet.Cause
	// Resource is the one that is short, where there is one.
	Resource string
	Nodes    int
}

// Refusals counts the nodes of a scope that refuse the member, commonest cause
// first, and returns the slot of the one that came closest, or -1.
func (p *Picker) Refusals(in Scope) (causes []CauseCount, nearestSlot int) {
	p.Refresh(p.Narrow(in))
	var counts refusalCounts
	nearest := choice{key: noNode, slot: -1}
	for _, slot := range p.x.Listed(in) {
		k := p.refusal(slot)
		if !k.refused() {
			continue
		}
		counts.add(k)
		if c := (choice{k, slot}); k <= nearest.key && p.better(c, nearest) {
			nearest = c
		}
	}
	return counts.list(p.Spec.Shape), nearest.slot
}

// refusal returns the key that a node is counted under. Pod rules come before
// the solver, so that the count does not depend on which nodes were ever solved.
func (p *Picker) refusal(slot int) key {
	if p.onlyEarmarked(slot) {
		return refusalKey(stageSolver, causeCode(fleet.CauseEarmarked), noResource, 0)
	}
	k := p.key(slot)
	if k.refused() && k.stage() != stageSolver {
		return k
	}
	if cause := p.View.Cause(slot); cause != "" {
		return refusalKey(stageSolver, causeCode(cause), noResource, worstShortfall)
	}
	if !k.refused() {
		k, _ = p.solve(slot)
	}
	return k
}

// onlyEarmarked reports whether nothing but an earmark keeps the member off a node.
func (p *Picker) onlyEarmarked(slot int) bool {
	state := p.x.states[slot]
	fits := func(n *fleet.NodeState) bool {
		if fit.Room(n, p.Spec.Shape) == 0 {
			return false
		}
		_, refusal := fit.Member(n, p.Spec.Shape, fit.Preference{})
		return refusal == nil
	}
	return p.x.earmarked[slot] && Eligible(&p.Spec.NodeRules, state.Node) && p.View.Cause(slot) == "" && fits(state.Unearmarked) && !fits(state)
}

// refusalCounts counts keys by cause and resource. There are few kinds, so a list beats a map.
type refusalCounts []refusalCount

type refusalCount struct {
	kind  key
	nodes int
}

func (c *refusalCounts) add(k key) {
	kind := k & (1<<shortfallShift - 1)
	for i := range *c {
		if (*c)[i].kind == kind {
			(*c)[i].nodes++
			return
		}
	}
	*c = append(*c, refusalCount{kind, 1})
}

func (c refusalCounts) list(s *fleet.Shape) []CauseCount {
	list := make([]CauseCount, len(c))
	for i, count := range c {
		list[i] = CauseCount{Cause: count.kind.cause(), Nodes: count.nodes}
		if at := count.kind.resource(); at < min(noResource, len(s.Peak)) {
			list[i].Resource = s.Peak[at].Resource
		}
	}
	slices.SortFunc(list, func(a, b CauseCount) int {
		return cmp.Or(b.Nodes-a.Nodes, cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Resource, b.Resource))
	})
	return list
}

var causePhrases = map[fleet.Cause]string{
	fleet.CauseStale:          "stale",
	fleet.CauseUnobserved:     "not observed since booting",
	fleet.CauseCordoned:       "cordoned",
	fleet.CauseDraining:       "drained or about to be",
	fleet.CauseNodeName:       "not the named node",
	fleet.CauseTaint:          "tainted",
	fleet.CauseNodeAffinity:   "not selected by node affinity",
	fleet.CauseHostPort:       "with the host port in use",
	fleet.CausePodLimit:       "at the pod limit",
	fleet.CauseInsufficient:   "short of resources",
	fleet.CauseAlignment:      "unable to align the resources",
	fleet.CauseWholeCores:     "without enough whole cores",
	fleet.CauseDeviceShare:    "with no suitable device free",
	fleet.CauseDeviceSelector: "without enough matching devices",
	fleet.CausePairing:        "unable to pair the devices",
	fleet.CauseMemoryGroup:    "blocked by a memory group",
	fleet.CauseHoldOrder:      "waiting for earlier pods to arrive",
	fleet.CauseNoTopology:     "of unknown topology",
	fleet.CauseTaken:          "with the named CPUs or devices taken",
	fleet.CauseAssignment:     "not matching the assignment",
	fleet.CausePodAffinity:    "ruled out by pod affinity",
	fleet.CauseAntiAffinity:   "ruled out by pod anti-affinity",
	fleet.CauseSpread:         "ruled out by topology spread",
	fleet.CauseDomain:         "outside the required domain",
	fleet.CauseEarmarked:      "earmarked for a waiting request",
	fleet.CauseCacheWays:      "unable to give the cache ways",
	fleet.CauseClaim:          "unable to meet a claim",
	fleet.CauseSearchLimit:    "where the search gave up",
}

// Phrase says what the counted nodes are: "short of cpu".
func (c CauseCount) Phrase() string {
	switch {
	case c.Resource != "" && c.Cause == fleet.CauseInsufficient:
		return "short of " + c.Resource
	case c.Resource != "" && c.Cause == fleet.CauseAlignment:
		return "unable to align " + c.Resource
	}
	return causePhrases[c.Cause]
}

// Refusal solves a node, and returns why it does not take the member, or nil.
func (p *Picker) Refusal(slot int) *fleet.Refusal {
	state := p.x.states[slot]
	if refusal := RuleRefusal(&p.Spec.NodeRules, state.Node); refusal != nil {
		return refusal
	}
	if p.onlyEarmarked(slot) {
		return &fleet.Refusal{Cause: fleet.CauseEarmarked, Message: "its free room is earmarked for a request that is ahead in line, or for a repacking plan"}
	}
	k := p.estimate(slot).key
	_, refusal := fit.Member(state, p.Spec.Shape, fit.Preference{})
	switch cause := p.View.Cause(slot); {
	case refusal != nil && k.refused() && k.stage() == stageTotals && refusal.Resource != "":
		// The solver stops at the first resource that fails, but the node is counted under the shortest.
		if shortest := p.totalsRefusal(state, k); shortest.Resource != "" && shortest.Resource != refusal.Resource {
			refusal.Message += "; it also " + shortest.Message
		}
	case refusal != nil:
	case k.refused():
		// A kubelet admits a pod that asks for a resource which the node lacks
		// altogether, but no scheduler would send it there.
		return p.totalsRefusal(state, k)
	case cause != "":
		return &fleet.Refusal{Cause: cause, Message: p.View.Message(slot)}
	}
	return refusal
}

func (p *Picker) totalsRefusal(state *fleet.NodeState, k key) *fleet.Refusal {
	r := &fleet.Refusal{Cause: k.cause(), Message: causePhrases[k.cause()]}
	if peak := p.Spec.Shape.Peak; k.resource() < min(noResource, len(peak)) {
		r.Resource, r.Need = peak[k.resource()].Resource, peak[k.resource()].Value
		r.Free = state.Free(r.Resource)
		r.Message = "needs " + fleet.Describe(r.Resource, r.Need) + " but " + fleet.RoundQuantity(r.Resource, r.Free) + " free"
	}
	return r
}
