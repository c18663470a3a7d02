package extender

import (
	"context"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"
)

// preempt strikes out each node on which the scheduler's victims must not be evicted, or would be for nothing.
func (e *Extender) preempt(ctx context.Context, args *extenderv1.ExtenderPreemptionArgs) (*extenderv1.ExtenderPreemptionResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	approves, err := e.steering.ApprovesPreemption(ctx, args.Pod)
	if err != nil {
		return nil, err
	}
	plans := victimsByUID(args)
	for node, victims := range plans {
		var uids []string
		for _, pod := range victims.Pods {
			if pod != nil {
				uids = append(uids, pod.UID)
			}
		}
		vetoed := !approves(node, uids)
		e.metrics.preempted(vetoed)
		if vetoed {
			delete(plans, node)
		}
	}
	return &extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: plans}, nil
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
