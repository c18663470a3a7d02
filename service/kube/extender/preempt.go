package extender

import (
	"context"
	"maps"
	"slices"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

// preempt strikes out each node on which the scheduler's victims would be
// evicted for nothing. The scheduler chooses them by totals alone.
func (e *Extender) preempt(ctx context.Context, args *extenderv1.ExtenderPreemptionArgs) (*extenderv1.ExtenderPreemptionResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	plans := victimsByUID(args)
	result := &extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: plans}
	if e.options.Shadow {
		return result, nil
	}
	snapshot, err := e.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	variants, unreadable := variantsOf(snapshot, args.Pod, slices.Collect(maps.Keys(plans)))
	variants = slices.DeleteFunc(variants, func(v variant) bool { return !steered(snapshot, shapeOf(v.pod), v.nodes) })
	if unreadable != nil {
		variants = []variant{{nodes: slices.Collect(maps.Keys(plans))}}
	}
	if len(variants) == 0 {
		return result, nil
	}
	if _, err := e.syncer.SyncedAt(); err != nil {
		return nil, err
	}
	// A pod that was only deferred needs no eviction.
	pointless := unreadable != nil || e.waiting.isDeferred(string(args.Pod.UID))
	for _, v := range variants {
		for _, node := range v.nodes {
			vetoed := pointless || !makesRoom(snapshot, node, plans[node], v.pod)
			e.metrics.preempted(vetoed)
			if vetoed {
				delete(plans, node)
			}
		}
	}
	return result, nil
}

// victimsByUID reads either form of the arguments. The answer has only one.
func victimsByUID(args *extenderv1.ExtenderPreemptionArgs) map[string]*extenderv1.MetaVictims {
	plans := map[string]*extenderv1.MetaVictims{}
	for node, victims := range args.NodeNameToMetaVictims {
		if victims != nil {
			plans[node] = victims
		}
	}
	for node, victims := range args.NodeNameToVictims {
		if victims == nil {
			continue
		}
		plans[node] = &extenderv1.MetaVictims{NumPDBViolations: victims.NumPDBViolations}
		for _, pod := range victims.Pods {
			if pod != nil {
				plans[node].Pods = append(plans[node].Pods, &extenderv1.MetaPod{UID: string(pod.UID)})
			}
		}
	}
	return plans
}

func makesRoom(snapshot *ledger.Snapshot, node string, victims *extenderv1.MetaVictims, pod pods.Pod) bool {
	n := snapshot.Snapshot.Node(node)
	if !observed(n) || n.Status.Stale || n.Cordoned {
		return false
	}
	after := n
	for _, m := range n.Members {
		r := snapshot.Reservation(m.Owner)
		evicted := r != nil && slices.ContainsFunc(victims.Pods, func(p *extenderv1.MetaPod) bool {
			return p != nil && p.UID != "" && p.UID == pods.UIDOf(r)
		})
		if evicted || m.Terminating || m.YieldsTo(pod.Key, pod.Workload) {
			after = fit.Remove(after, m)
		}
	}
	return fits(after, shapeOf(pod))
}
