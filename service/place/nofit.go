package place

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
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
	// FitsWithMoveSlices is set where the same Resize would succeed with MoveSlices.
	FitsWithMoveSlices bool
	// OverLimit is set where the fewest members allowed need more than Request.Limit: so much of this resource.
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

// overLimit is the refusal of a workload that needs more of a resource than its limit, or nil for no amount.
func overLimit(w *fleet.Workload, amount *fleet.Amount) *NoFit {
	if amount == nil {
		return nil
	}
	return &NoFit{
		Message: "needs " + fleet.Describe(amount.Resource, amount.Value) + ", which is more than its quota leaves",
		Wanted:  w.Size(), OverLimit: amount,
	}
}

// refusals counts what the nodes of a scope have against a picker's member. The caller words the message.
func (f *Fleet) refusals(p *index.Picker, in index.Scope) *NoFit {
	n := &NoFit{Group: p.Spec.Name, Wanted: 1}
	causes, nearest := p.Refusals(in)
	n.Causes = causes
	n.GaveUp = slices.ContainsFunc(causes, func(c CauseCount) bool { return c.Cause == fleet.CauseSearchLimit })
	if nearest >= 0 {
		n.Nearest = &Verdict{Node: f.index.At(nearest).Name, Refusal: p.Refusal(nearest)}
	}
	return n
}

// explainGang says why a solver has just failed.
func (f *Fleet) explainGang(ctx context.Context, request *Request, solver *gang.Solver) *NoFit {
	if solver.Excess != nil {
		return overLimit(request.Workload, solver.Excess)
	}
	defer solver.Take()
	if request.Unexplained {
		return &NoFit{Message: "no place was found", Wanted: request.Workload.Size(), GaveUp: solver.GaveUp()}
	}
	short := solver.Shortfall()
	if ctx.Err() != nil {
		return gaveUp(ctx, request)
	}
	n, nodes := f.refusals(short.Next, short.Scope), len(f.index.Listed(short.Scope))
	if v := n.Nearest; v != nil && v.Refusal != nil && solver.Uses(v.Node) {
		// Otherwise a node that the reader knows to be idle would seem full.
		v.Refusal.Message += ", counting this gang's members"
	}
	n.Wanted, n.Fitting, n.Domain = short.Wanted, short.Fitting, short.Domain
	if miss := short.Domain; miss == nil {
		if n.Wanted > 1 && nodes > 0 {
			n.Message = fmt.Sprintf("%d of %d members fit; for the next%s, ", n.Fitting, n.Wanted, groupPhrase(", of", n, request))
		}
		n.Message += n.describe(nodes, request)
	} else {
		n.Message = describeMiss(&short, groupPhrase(" for", n, request))
		if nodes > 0 && miss.Room < miss.Need {
			n.Message += ". For one more there, " + n.describe(nodes, request)
		}
		if outside := len(f.index.Listed(solver.Scope)) - nodes; outside > 0 {
			at := slices.IndexFunc(append(n.Causes, CauseCount{}), func(count CauseCount) bool { return count.Nodes < outside })
			n.Causes = slices.Insert(n.Causes, at, CauseCount{Cause: fleet.CauseDomain, Nodes: outside})
		}
	}
	if short.GaveUp {
		n.GaveUp, n.Message = true, "the search gave up, so the gang may yet fit. The best that it found: "+n.Message
	}
	return n
}

// groupPhrase names the group that found no place, where the workload has several.
func groupPhrase(preposition string, n *NoFit, request *Request) string {
	if len(request.Workload.Groups) == 1 {
		return ""
	}
	return preposition + " group " + n.Group
}

func describeMiss(short *gang.Shortfall, forGroup string) string {
	miss := short.Domain
	level := miss.TopologyKey[strings.LastIndex(miss.TopologyKey, "/")+1:]
	need, room := counted(miss.Need, "member"), fmt.Sprint("room for ", miss.Room)
	if short.WholeNodes {
		need, room = counted(miss.Need, "node"), fmt.Sprint(miss.Room)
	}
	if short.OneGroup {
		need += forGroup
	}
	switch {
	case short.Fixed:
		return fmt.Sprintf("needs %s in %s %s, beside the members that stay; it has %s", need, level, miss.Best, room)
	case miss.Best == "":
		return fmt.Sprintf("needs %s in one %s; no node has the label %s", need, level, miss.TopologyKey)
	case short.Slice:
		return fmt.Sprintf("needs %s in one %s for each slice; after %s, the best is %s, which has %s",
			need, level, counted(short.Fitting, "member"), miss.Best, room)
	}
	return fmt.Sprintf("needs %s in one %s; %s has %s", need, level, miss.Best, room)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// describe says what so many nodes have against one member.
func (n *NoFit) describe(nodes int, request *Request) string {
	switch {
	case nodes == 0 && len(request.Nodes) > 0:
		return "none of the listed nodes is in the fleet"
	case nodes == 0:
		return "the fleet has no nodes"
	}
	var b strings.Builder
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
