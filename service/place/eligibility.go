package place

import (
	"fmt"

	"github.com/topoplace/topoplace/service/fleet"
)

// mostEligibilities bounds the sets of node rules whose verdicts are kept.
const mostEligibilities = 256

// A standing is a node's verdict under node rules: a penalty, or barred with a cause's code.
type standing uint16

const barred standing = 1 << 15

// ruleCause returns why a node's name, labels, taints or state rule it out, or "".
func ruleCause(rules *fleet.NodeRules, n *fleet.Node) fleet.Cause {
	_, tainted := rules.Untolerated(n)
	switch {
	case rules.NodeName != "" && rules.NodeName != n.Name:
		return fleet.CauseNodeName
	case !rules.Selects(n):
		return fleet.CauseNodeAffinity
	case n.Cordoned && !rules.Tolerates(fleet.CordonTaint):
		return fleet.CauseCordoned
	case tainted:
		return fleet.CauseTaint
	case n.Status.Stale:
		return fleet.CauseStale
	case n.Unobserved():
		return fleet.CauseUnobserved
	}
	return ""
}

// Eligible reports whether a node's name, labels, taints and state let a member go there.
func Eligible(rules *fleet.NodeRules, n *fleet.Node) bool { return ruleCause(rules, n) == "" }

func ruleMessage(cause fleet.Cause, rules *fleet.NodeRules, n *fleet.Node) string {
	switch cause {
	case fleet.CauseNodeName:
		return fmt.Sprintf("is not %s, the node that nodeName asks for", rules.NodeName)
	case fleet.CauseCordoned:
		return "is cordoned"
	case fleet.CauseTaint:
		taint, _ := rules.Untolerated(n)
		return fmt.Sprintf("has the taint %s, which is not tolerated", taint)
	case fleet.CauseStale:
		return "is stale: its agent has stopped reporting"
	case fleet.CauseUnobserved:
		return "has not reported its kubelet's allocations since it booted"
	}
	if !rules.Selector.Matches(n.Labels) {
		return "does not match the node selector " + rules.Selector.String()
	}
	return "does not match the required node affinity"
}

func standingOf(rules *fleet.NodeRules, n *fleet.Node) standing {
	if cause := ruleCause(rules, n); cause != "" {
		return barred | standing(causeCode(cause))
	}
	return standing(weightTaints*taintPenalty(rules, n) + weightNodeAffinity*nodeAffinityPenalty(rules, n))
}

// eligibility is every node's standing under one set of node rules. Many
// shapes share one, and it changes only when a node itself does.
type eligibility struct {
	bySlot []standing
	at     int // The position in the change log that it reflects.
}

func (f *Fleet) eligibilityFor(rules *fleet.NodeRules, rulesKey string) *eligibility {
	e, ok := f.eligibility.get(rulesKey)
	if !ok {
		f.eligibility.makeRoom(mostEligibilities)
		e = &eligibility{}
		f.eligibility.put(rulesKey, e)
	}
	if e.at < f.changes.lastRespecify {
		e.bySlot = grown(e.bySlot, len(f.states))
		for slot, at := range f.changes.respecified {
			if at > e.at && f.states[slot] != nil {
				e.bySlot[slot] = standingOf(rules, f.states[slot].Node)
			}
		}
		e.at = f.changes.end()
	}
	return e
}
