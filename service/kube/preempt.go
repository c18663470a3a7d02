package kube

import (
	"context"
	"maps"
	"slices"

	extender "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// preempt strikes out each node on which the scheduler's victims would be
// evicted for nothing. The scheduler chooses them by totals alone.
func (c *Cluster) preempt(ctx context.Context, args *extender.ExtenderPreemptionArgs) (*extender.ExtenderPreemptionResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	plans := victimsByUID(args)
	result := &extender.ExtenderPreemptionResult{NodeNameToMetaVictims: plans}
	if c.options.Shadow {
		return result, nil
	}
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	pod, unreadable := describePod(args.Pod)
	if unreadable == nil && !steered(snapshot, shapeOf(pod), slices.Collect(maps.Keys(plans))) {
		return result, nil
	}
	if err := c.Ready(); err != nil {
		return nil, err
	}
	// A pod that only waits for a node to settle needs no eviction.
	pointless := unreadable != nil || c.waiting.isDeferred(pod.UID)
	maps.DeleteFunc(plans, func(node string, victims *extender.MetaVictims) bool {
		vetoed := pointless || !makesRoom(snapshot, node, victims, shapeOf(pod))
		c.metrics.preempted(vetoed)
		return vetoed
	})
	return result, nil //nolint:nilerr // An unreadable pod is answered with vetoes.
}

// victimsByUID reads either form of the arguments. The answer has only one.
func victimsByUID(args *extender.ExtenderPreemptionArgs) map[string]*extender.MetaVictims {
	plans := map[string]*extender.MetaVictims{}
	for node, victims := range args.NodeNameToMetaVictims {
		if victims != nil {
			plans[node] = victims
		}
	}
	for node, victims := range args.NodeNameToVictims {
		if victims == nil {
			continue
		}
		plans[node] = &extender.MetaVictims{NumPDBViolations: victims.NumPDBViolations}
		for _, pod := range victims.Pods {
			if pod != nil {
				plans[node].Pods = append(plans[node].Pods, &extender.MetaPod{UID: string(pod.UID)})
			}
		}
	}
	return plans
}

func makesRoom(snapshot *ledger.Snapshot, node string, victims *extender.MetaVictims, s *fleet.Shape) bool {
	n := snapshot.Snapshot.Node(node)
	if !observed(n) || n.Status.Stale || n.Cordoned {
		return false
	}
	after := n
	for _, m := range n.Members {
		r := snapshot.Reservation(m.Owner)
		evicted := r != nil && slices.ContainsFunc(victims.Pods, func(p *extender.MetaPod) bool {
			return p != nil && p.UID != "" && p.UID == ledger.PodUID(r)
		})
		if evicted || m.Terminating {
			after = fit.Remove(after, m)
		}
	}
	return fits(after, s)
}
