package steer

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// ApprovesPreemption says, for each node, whether the scheduler may evict the pods with some UIDs there for a pod.
//
// The scheduler chooses victims by totals, ignores gangs and guarantees, and honours
// disruption budgets only where it can. So the line has the first word, and the
// scheduler evicts only where the line may not: above all other schedulers' pods.
func (c *Controller) ApprovesPreemption(ctx context.Context, pod *corev1.Pod) (func(node string, victims []string) bool, error) {
	if c.options.Shadow {
		return func(string, []string) bool { return true }, nil
	}
	key := c.jobOf(pod)
	if err := c.reconcile(ctx, key); err != nil {
		return nil, err
	}
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	w, err := c.syncer.Request(withClaimFor(pod, c.stateOf(pod.UID).served))
	allowed, r := err == nil && c.jobOf(pod) == kubesync.KeyOf(pod), pods.ReservationOf(snapshot, kubesync.KeyOf(pod))
	steered := allowed && (c.needsPlace(w, 0) || r != nil && r.Steered != nil)
	if steered {
		allowed = r != nil && r.State == fleet.Waiting && leavesItToTheScheduler(c.scheduler.Line().StandingOf(r))
	}
	protected := map[string]map[fleet.Key]bool{pod.Namespace: {}}
	return func(node string, victims []string) bool {
		n := snapshot.Snapshot.Node(node)
		if !allowed || n == nil {
			return allowed && !steered
		}
		after := n
		for _, m := range n.Members {
			evicted, namespace := m.Pod != nil && slices.Contains(victims, m.Pod.UID), m.Owner.Namespace
			if evicted && protected[namespace] == nil {
				protected[namespace] = snapshot.Account(namespace).Protected(snapshot.ReservationsIn(namespace))
			}
			if evicted && (protected[namespace][m.Owner] || snapshot.Reservation(m.Owner).IsPodGang()) {
				return false
			}
			if evicted || m.Terminating || m.YieldsTo(kubesync.KeyOf(pod), w) {
				after = fit.Remove(after, m)
			}
		}
		if !steered {
			return fit.RoomByTotals(c.bindingFor(snapshot, w).Shown(after), w.Groups[0].Shape) > 0
		}
		return place.Eligible(&w.Groups[0].NodeRules, n.Node) && fits(after, w.Groups[0].Shape)
	}, nil
}

func leavesItToTheScheduler(s queue.Standing) bool {
	return s.Position > 0 && !s.Searching && s.Cause == queue.CauseNoRoom
}
