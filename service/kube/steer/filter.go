package steer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra/live"
	"github.com/topoplace/topoplace/service/kube/manifest"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
)

// Outcome is how a filter call ended.
type Outcome string

// The outcomes.
const (
	// Passed is for a pod that needs no place of its own, and Held for one that has its place.
	Passed Outcome = "passed"
	Held   Outcome = "held"
	// Refused is for a pod that has no place, and Deferred for one that must wait briefly to go to its own.
	Refused  Outcome = "refused"
	Deferred Outcome = "deferred"
)

// Verdict is the answer to the scheduler.
type Verdict struct {
	Outcome Outcome
	// Nodes are those that pass, and Why says why the others do not.
	Nodes []string
	Why   string
}

const (
	// informerLag is how long a filter call waits to hear of a pod that the scheduler knows already.
	informerLag = 2 * time.Second
	// observationWait is how long it waits for an agent to report the previous pod. That
	// usually takes a tenth of this, and a refusal would cost the pod the scheduler's back-off.
	observationWait = 500 * time.Millisecond

	keptForOthers = "the room is held or earmarked for other pods, or its node is being drained"
)

// Filter says which of the nodes that the scheduler offers a pod may go to.
func (c *Controller) Filter(ctx context.Context, pod *corev1.Pod, offered []string) (Verdict, error) {
	if c.options.Shadow || len(offered) == 0 {
		return Verdict{Outcome: Passed, Nodes: offered}, nil
	}
	if _, known := c.schedulers.LoadOrStore(pod.Spec.SchedulerName, true); !known {
		c.queuePending()
	}
	if v, ok, err := c.passIfSent(ctx, pod, offered); ok || err != nil {
		return v, err
	}
	// A pod that needs nothing of the ledger passes even while that is behind the cluster.
	w, err := c.syncer.Request(pod)
	if _, mayBeGang := manifest.GangOf(pod); err == nil && !mayBeGang && !c.needsPlace(w, 0) && pod.Annotations[manifest.TimeLimitAnnotation] == "" &&
		!c.hasPlannedPlace(ctx, pod, w) {
		return c.passOpenNodes(ctx, pod, w, offered)
	}
	if err := c.Ready(); err != nil {
		return Verdict{}, err
	}
	if wait.PollUntilContextTimeout(ctx, time.Millisecond, informerLag, true, func(context.Context) (bool, error) {
		return c.pendingPod(kubesync.KeyOf(pod), pod.UID) != nil, nil
	}) != nil {
		return Verdict{}, errors.New("the server has not heard of the pod yet")
	}
	// A pod that looks like a gang's may turn out to be by itself.
	var v Verdict
	for key := (fleet.Key{}); key != c.jobOf(pod); {
		key = c.jobOf(pod)
		if err := c.withJob(key, func(j *job) (err error) {
			v, err = j.filter(ctx, pod, offered)
			return err
		}); err != nil {
			return Verdict{}, err
		}
	}
	return v, nil
}

// sentTo returns the member that a pod has been sent to, as it is now, with its reservation. It is nil if the pod no longer has that.
func (c *Controller) sentTo(ctx context.Context, pod *corev1.Pod) (m *fleet.Member, r *fleet.Reservation, err error) {
	sent := c.stateOf(pod.UID).sent
	if sent == nil {
		return nil, nil, nil
	}
	if err := c.peek(ctx, func(s *ledger.State) { r = s.Reservation(sent.Owner) }); err != nil || r == nil || r.MustLeave() {
		return nil, nil, err
	}
	at, found := slices.BinarySearchFunc(r.Members, sent, fleet.CompareRanks)
	if !found || r.Members[at].Node != sent.Node || r.Members[at].Pod == nil || r.Members[at].Pod.UID != string(pod.UID) {
		return nil, nil, nil
	}
	return r.Members[at], r, nil
}

// passIfSent answers for a pod that has been sent to one of the offered nodes, and still has its place there.
func (c *Controller) passIfSent(ctx context.Context, pod *corev1.Pod, offered []string) (v Verdict, ok bool, err error) {
	sent, r, err := c.sentTo(ctx, pod)
	if sent == nil || !slices.Contains(offered, sent.Node) {
		return v, false, err
	}
	if sent.Shape().Reclaimable {
		var n *fleet.NodeState
		if err := c.peek(ctx, func(s *ledger.State) { n = s.Node(sent.Node) }); err != nil {
			return v, false, err
		}
		if n != nil && c.Lending.KubeletLags(n) {
			return Verdict{Outcome: Deferred, Why: "waiting for the kubelet to see that its node can lend more"}, true, nil
		}
	}
	switch wrote, err := c.syncer.Devices.Allocate(ctx, pod, sent); {
	case errors.Is(err, live.ErrLost):
		return v, false, nil
	case err != nil:
		return Verdict{Outcome: Deferred, Why: err.Error()}, true, nil //nolint:nilerr // The nomination's worker tries again.
	case wrote:
		// The scheduler has picked devices of its own in this attempt. It finds ours in the next, sooner than after failing to bind.
		return Verdict{Outcome: Deferred, Why: "its claims have just been allocated"}, true, nil
	}
	var ttl time.Duration
	if slices.ContainsFunc(pod.Spec.Volumes, kubesync.IsClaim) {
		ttl = volumeTimeout
	}
	// The scheduler has its answer, and needs no nomination.
	c.edit(pod, func(s *podState) {
		s.noteNominated(sent.Node)
		s.passedAt = time.Now()
	})
	return Verdict{Outcome: Held, Nodes: []string{sent.Node}}, true, c.renew(ctx, r, ttl)
}

func (j *job) filter(ctx context.Context, pod *corev1.Pod, offered []string) (Verdict, error) {
	j.unbindable = false
	// A gang is looked at whenever something changes for it, and doing so again for each of its pods would be quadratic.
	if state := j.stateOf(pod.UID); j.isGang() && j.waits && state.why != "" && state.sent == nil {
		return Verdict{Outcome: Refused, Why: state.why}, nil
	}
	if !j.isGang() {
		j.retryAt = time.Time{} // The scheduler's asking shows that the pod can be bound now.
		if err := j.reconsiderExcluded(ctx, pod, offered); err != nil {
			return Verdict{}, err
		}
	}
	deadline, adjusted := time.Now().Add(observationWait), false
	for {
		if err := j.reconcile(ctx); err != nil {
			return Verdict{}, err
		}
		if v, ok, err := j.passIfSent(ctx, pod, offered); ok || err != nil {
			return v, err
		}
		if !j.isGang() {
			if ask, err := j.requestFor(ctx, pod); ask == nil && err == nil {
				w, _ := j.syncer.Request(withClaimFor(pod, j.stateOf(pod.UID).served)) // requestFor has read it.
				return j.passOpenNodes(ctx, pod, w, offered)
			}
		}
		if !adjusted {
			changed, err := j.adjust(ctx, pod, &offered)
			if err != nil {
				return Verdict{}, err
			}
			adjusted = true
			if changed {
				continue
			}
		}
		switch why := j.stateOf(pod.UID).why; {
		case why == awaitingArrival && time.Now().Before(deadline):
			time.Sleep(deferPeriod / 5)
		case why == awaitingArrival || why == awaitingTermination || why == awaitingNominee:
			return Verdict{Outcome: Deferred, Why: why}, nil
		default:
			return Verdict{Outcome: Refused, Why: cmp.Or(why, "its place is on a node that was not offered")}, nil
		}
	}
}

// reconsiderExcluded lets a pod wait for all nodes again, once the scheduler offers one that it did not before.
func (j *job) reconsiderExcluded(ctx context.Context, pod *corev1.Pod, offered []string) error {
	excluded := j.stateOf(pod.UID).excluded
	if len(excluded) == 0 || !slices.ContainsFunc(offered, func(name string) bool { return excluded[name] }) {
		return nil
	}
	j.edit(pod, func(s *podState) { s.excluded = nil })
	r, err := j.reservation(ctx)
	if err != nil || r == nil || r.State != fleet.Waiting {
		return err
	}
	return j.release(ctx, r)
}

// adjust follows an offer that the pod's reservation does not match, and reports whether it changed anything.
func (j *job) adjust(ctx context.Context, pod *corev1.Pod, offered *[]string) (changed bool, err error) {
	r, err := j.reservation(ctx)
	if err != nil {
		return false, err
	}
	var own *fleet.Member
	if r != nil {
		if at := slices.IndexFunc(r.Members, func(m *fleet.Member) bool { return m.Held && m.Pod != nil && m.Pod.UID == string(pod.UID) }); at >= 0 {
			own = r.Members[at]
		}
	}
	switch {
	case own == nil && !j.isGang():
		served, nodes, err := j.servedOtherwise(ctx, pod, *offered)
		if len(served) == 0 || err != nil {
			return false, err
		}
		j.edit(pod, func(s *podState) { s.served = served })
		j.retryAt, *offered = time.Time{}, nodes
		return true, j.holdAmong(ctx, pod, r, nodes)
	// The scheduler first offers a nominated node alone, and then all others.
	case own == nil || slices.Contains(*offered, own.Node) || slices.Equal(*offered, []string{pod.Status.NominatedNodeName}):
		return false, nil
	case !j.isGang():
		return true, j.movePod(ctx, pod, r, *offered)
	case pod.Status.NominatedNodeName == own.Node:
		return true, j.repair(ctx, r, j.sortPods(r), []*fleet.Member{own}, *offered)
	}
	return false, nil
}

// holdAmong replaces a single pod's waiter, if it has one, with a hold on one of some nodes, if it needs one.
func (j *job) holdAmong(ctx context.Context, pod *corev1.Pod, waiter *fleet.Reservation, nodes []string) error {
	if waiter != nil && waiter.State == fleet.Waiting {
		if err := j.release(ctx, waiter); err != nil {
			return err
		}
	}
	ask, err := j.requestFor(ctx, pod)
	if ask == nil {
		return err
	}
	ask.Nodes = nodes
	if _, _, err := j.scheduler.Reserve(ctx, kubesync.Caller, *ask); !isRefusal(err) {
		return err
	}
	return nil
}
