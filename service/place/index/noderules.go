package index

import (
	"fmt"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// mostRuleScores bounds the sets of node rules whose verdicts are kept.
const mostRuleScores = 256

// A ruleScore is a node's verdict under node rules: a penalty, or the ruledOut bit with a cause's code.
type ruleScore uint16

const ruledOut ruleScore = 1 << 15

// ruleCause returns why a node's name, labels, taints or state rule it out, or "".
func ruleCause(rules *fleet.NodeRules, n *fleet.Node) fleet.Cause {
	_, tainted := rules.Untolerated(n)
	switch {
	case rules.NodeName != "" && rules.NodeName != n.Name:
		return fleet.CauseNodeName
	case !rules.Selects(n):
		return fleet.CauseNodeAffinity
	case n.Draining:
		return fleet.CauseDraining
	case n.Cordoned && !rules.Tolerates(fleet.CordonTaint):
		return fleet.CauseCordoned
	case tainted:
		return fleet.CauseTaint
	case n.Status.Stale:
		return fleet.CauseStale
	case n.Unobserved() || !rules.Reaches(n):
		return fleet.CauseUnobserved
	}
	return ""
}

// Eligible reports whether a node's name, labels, taints and state let a member go there.
func Eligible(rules *fleet.NodeRules, n *fleet.Node) bool { return ruleCause(rules, n) == "" }

// RuleRefusal says why a node's name, labels, taints or state rule it out. It is nil where they do not.
func RuleRefusal(rules *fleet.NodeRules, n *fleet.Node) *fleet.Refusal {
	cause := ruleCause(rules, n)
	if cause == "" {
		return nil
	}
	return &fleet.Refusal{Cause: cause, Message: ruleMessage(cause, rules, n)}
}

func ruleMessage(cause fleet.Cause, rules *fleet.NodeRules, n *fleet.Node) string {
	switch cause {
	case fleet.CauseNodeName:
		return fmt.Sprintf("is not %s, the node that nodeName asks for", rules.NodeName)
	case fleet.CauseCordoned:
		return "is cordoned"
	case fleet.CauseDraining:
		if n.DrainPhase() == fleet.DrainStarted {
			return "is being drained"
		}
		return "will be drained from " + n.Operator.Drain.Start.UTC().Format(time.RFC3339) + ", and takes only work whose time limit ends by then"
	case fleet.CauseTaint:
		taint, _ := rules.Untolerated(n)
		return fmt.Sprintf("has the taint %s, which is not tolerated", taint)
	case fleet.CauseStale:
		return "is stale: its agent has stopped reporting"
	case fleet.CauseUnobserved:
		if !rules.Reaches(n) {
			return "is not a node of the cluster with an agent that reports its allocations"
		}
		return "has not reported its kubelet's allocations since it booted"
	}
	if !rules.Selector.Matches(n.Labels) {
		return "does not match the node selector " + rules.Selector.String()
	}
	return "does not match the required node affinity"
}

func ruleScoreOf(rules *fleet.NodeRules, n *fleet.Node) ruleScore {
	if cause := ruleCause(rules, n); cause != "" {
		return ruledOut | ruleScore(causeCode(cause))
	}
	return ruleScore(weightTaints*taintPenalty(rules, n) + weightNodeAffinity*nodeAffinityPenalty(rules, n))
}

// ruleScores is every node's score under one set of node rules. Many
// shapes share one, and it changes only when a node itself does.
type ruleScores struct {
	bySlot []ruleScore
	at     int // The position in the change log that it reflects.
}

func (x *Index) ruleScoresFor(rules *fleet.NodeRules, rulesKey string) *ruleScores {
	e, ok := x.ruleScores.Get(rulesKey)
	if !ok {
		e = &ruleScores{}
		x.ruleScores.Add(rulesKey, e)
	}
	if e.at < x.changes.lastNodeChange {
		e.bySlot = grown(e.bySlot, len(x.states))
		for slot, at := range x.changes.nodeChanged {
			if at > e.at && x.states[slot] != nil {
				e.bySlot[slot] = ruleScoreOf(rules, x.states[slot].Node)
			}
		}
		e.at = x.changes.end()
	}
	return e
}
