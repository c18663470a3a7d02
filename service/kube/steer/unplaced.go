package steer

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// mostWatched bounds the nodes that are watched for one refused pod. Events in the cluster wake it too.
const mostWatched = 64

// passOpenNodes answers for a pod that needs no reservation. The scheduler sees neither holds nor earmarks.
func (c *Controller) passOpenNodes(ctx context.Context, pod *corev1.Pod, w *fleet.Workload, offered []string) (Verdict, error) {
	open, err := c.openNodes(ctx, pod, w, offered)
	if len(open) > 0 || err != nil {
		return Verdict{Outcome: Passed, Nodes: open, Why: keptForOthers}, err
	}
	c.edit(pod, func(s *podState) { s.keptFrom = slices.Clone(offered[:min(len(offered), mostWatched)]) })
	c.jobQueue.Add(kubesync.KeyOf(pod))
	return Verdict{Outcome: Refused, Why: keptForOthers}, nil
}

func (c *Controller) openNodes(ctx context.Context, pod *corev1.Pod, w *fleet.Workload, offered []string) ([]string, error) {
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil || kubesync.BelongsToItsNode(pod) {
		return offered, err
	}
	shape, binding := w.Groups[0].Shape, c.bindingFor(snapshot, w)
	return slices.DeleteFunc(slices.Clone(offered), func(name string) bool {
		n := snapshot.Snapshot.Node(name)
		if n == nil {
			return false
		}
		if n.Draining {
			return true // The scheduler knows nothing of our drains.
		}
		shown := binding.Shown(n)
		if fit.RoomByTotals(shown, shape) > 0 {
			return false
		}
		// Where the ledger only lags behind the scheduler, that has the last word.
		return fit.RoomByTotals(without(n, func(m *fleet.Member) bool { return m.Held }), shape) > 0
	}), nil
}

func (c *Controller) bindingFor(snapshot *ledger.Snapshot, w *fleet.Workload) queue.Binding {
	return c.scheduler.Line().BindingFor(queue.Newcomer{
		Account: snapshot.Account(w.Namespace), Asked: quota.Most(w), Priority: w.Priority, Creator: kubesync.Caller.Name, Kept: snapshot.Kept(),
	})
}

// wakeIfFreed wakes a pod without a reservation, once room that was kept from it is open.
func (j *job) wakeIfFreed(ctx context.Context, pod *corev1.Pod) error {
	keptFrom := j.stateOf(pod.UID).keptFrom
	w, err := j.syncer.Request(pod)
	if len(keptFrom) == 0 || err != nil {
		return err
	}
	open, err := j.openNodes(ctx, pod, w, keptFrom)
	if len(open) == 0 || err != nil {
		j.again(time.Second)
		return err
	}
	j.edit(pod, func(s *podState) { s.keptFrom = nil })
	return j.patch(ctx, pod, pod.Status.NominatedNodeName, true)
}
