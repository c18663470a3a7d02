package place

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// NoFit says why a workload does not fit. It is an error, for callers that need one.
type NoFit struct {
	// Message names no reservation, so anyone may read it.
	Message string
	// Group names the group of the member that found no place.
	Group string
	// Causes counts the nodes that refuse that member, commonest cause first.
	Causes []CauseCount
	// Nearest is the node that came closest. It is nil where there is no node.
	Nearest *Verdict
	// Wanted members were asked for, and Fitting would fit.
	Wanted, Fitting int
	// Domain is set where no domain of some level has room.
	Domain *DomainMiss
	// GaveUp is set where the search ended early, so the workload may fit after all.
	GaveUp bool
	// OverLimit is set where the fewest members allowed request more than Request.Limit: so much of this resource.
	OverLimit *fleet.Amount
}

// gaveUp is the answer of a search that was stopped, or had no steps left, before it found anything.
func gaveUp(ctx context.Context, request *Request) *NoFit {
	n := &NoFit{GaveUp: true, Wanted: request.Workload.Size(), Message: "the search gave up, so the workload may yet fit"}
	if err := ctx.Err(); err != nil {
		n.Message = "the search was stopped: " + err.Error()
	}
	return n
}

func (n *NoFit) Error() string { return n.Message }

// Text is Message with the reservation that is in the way on the nearest node,
// for a reader who may see the visible namespaces. With nil, all are visible.
func (n *NoFit) Text(visible func(namespace string) bool) string {
	if n.Nearest == nil {
		return n.Message
	}
	return n.Message + n.Nearest.Refusal.Obstacle(visible)
}

// CauseCount is how many nodes refuse for one cause.
type CauseCount struct {
	Cause fleet.Cause
	// Resource is the one that is short, where there is one.
	Resource string
	Nodes    int
}

// DomainMiss is the best that one topology level offers a gang.
type DomainMiss struct {
	TopologyKey string
	// Best is the domain with the most room. It is empty where no node has the label.
	Best string
	// Need members must share a domain, and Best has Room for so many.
	Need, Room int
}

// noFit explains why pick found nothing in a scope, after so many members had fitted.
func (p *picker) noFit(ctx context.Context, in scope, fitting int) *NoFit {
	n := &NoFit{Group: p.spec.Name, Wanted: p.request.Workload.Size(), Fitting: fitting}
	if err := ctx.Err(); err != nil {
		n.GaveUp, n.Message = true, "the search was stopped: "+err.Error()
		return n
	}
	p.look(p.narrow(in))
	slots := p.f.listed(in)
	var counts refusalCounts
	nearest := choice{key: noNode, slot: -1}
	for _, slot := range slots {
		k := p.refusal(slot)
		if !k.refused() {
			continue
		}
		counts.add(k)
		if c := (choice{k, slot}); k <= nearest.key && p.better(c, nearest) {
			nearest = c
		}
	}
	n.Causes = counts.list(p.spec.Shape)
	n.GaveUp = slices.ContainsFunc(n.Causes, func(c CauseCount) bool { return c.Cause == fleet.CauseSearchLimit })
	if nearest.slot >= 0 {
		verdict := p.verdict(nearest.slot)
		n.Nearest = &verdict
	}
	n.Message = n.describe(len(slots), p.request)
	return n
}

// refusal returns the key that a node is counted under. Pod rules come before
// the solver, so that the count does not depend on which nodes were ever solved.
func (p *picker) refusal(slot int) key {
	k := p.key(slot)
	if k.refused() && k.stage() != stageSolver {
		return k
	}
	if cause := p.view.Cause(slot); cause != "" {
		return refusalKey(stageSolver, causeCode(cause), noResource, worstShortfall)
	}
	if !k.refused() {
		k, _ = p.solve(slot)
	}
	return k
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

func (n *NoFit) describe(nodes int, request *Request) string {
	switch {
	case nodes == 0 && len(request.Nodes) > 0:
		return "none of the listed nodes is in the fleet"
	case nodes == 0:
		return "the fleet has no nodes"
	}
	var b strings.Builder
	if n.Wanted > 1 {
		fmt.Fprintf(&b, "%d of %d members fit; for the next", n.Fitting, n.Wanted)
		if len(request.Workload.Groups) > 1 {
			fmt.Fprintf(&b, ", of group %s", n.Group)
		}
		b.WriteString(", ")
	}
	b.WriteString("0 of " + strconv.Itoa(nodes) + " nodes fit")
	separator := ": "
	for _, c := range n.Causes {
		b.WriteString(separator + strconv.Itoa(c.Nodes) + " " + c.Phrase())
		separator = ", "
	}
	if n.Nearest != nil && n.Nearest.Refusal != nil {
		b.WriteString("; nearest is " + n.Nearest.Node + ": " + n.Nearest.Refusal.Message)
	}
	return b.String()
}
