package steer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/scheduler"
)

// evictionPause is how long an eviction that a disruption budget forbids waits to be tried again.
const evictionPause = 5 * time.Second

// moveMembers evicts the pods of the members that a drain or a plan concerns, and lets the gang's others run on. A member
// of a plan gets its destination once its pod has gone. A drained one is repaired like any other when its successor comes.
func (j *job) moveMembers(ctx context.Context, r *fleet.Reservation) (_ *fleet.Reservation, err error) {
	if len(r.Eviction.To) > 0 && slices.ContainsFunc(r.EvictedMembers(), func(m *fleet.Member) bool { return m.Held }) {
		r, _, err = j.scheduler.Resize(ctx, kubesync.Caller, scheduler.ResizeRequest{Ref: refOf(r), ReplaceEvicted: true})
	}
	if err != nil || r.Eviction == nil {
		return r, err
	}
	_, err = j.evict(ctx, r, j.podsOf(r.EvictedMembers()))
	return r, err
}

// evict carries out a reservation's eviction on some pods. If all of it must leave, that is on all of them or for now on none.
func (j *job) evict(ctx context.Context, r *fleet.Reservation, victims []*corev1.Pod) (blocked bool, err error) {
	j.again(evictionPause)
	victims = slices.DeleteFunc(slices.Clone(victims), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	why := evictionText(r)
	block := func(pod *corev1.Pod, cause string) (bool, error) {
		return true, j.applyEvent(ctx, pod, corev1.EventTypeWarning, "EvictionBlocked", why+", but "+cause)
	}
	if len(victims) > 1 && r.MustLeave() {
		budget, err := j.forbiddingBudget(ctx, victims)
		if err != nil {
			return false, err
		}
		if budget != "" {
			return block(victims[0], "the PodDisruptionBudget "+budget+" does not let its whole gang go")
		}
		// A pod that is not ready costs no budget, and may be protected all the same.
		for _, pod := range slices.DeleteFunc(slices.Clone(victims), isReady) {
			if err := j.requestEviction(ctx, pod, metav1.DryRunAll); err != nil && !isGone(err) {
				return block(pod, "the API server says: "+err.Error())
			}
		}
	}
	for _, pod := range victims {
		switch err := j.requestEviction(ctx, pod); {
		case apierrors.IsTooManyRequests(err):
			return block(pod, "the API server says: "+err.Error())
		case isGone(err):
			continue
		case err != nil:
			return false, fmt.Errorf("evicting the pod %s: %w", pod.Name, err)
		}
		j.evictions.Inc()
		if err := j.applyEvent(ctx, pod, corev1.EventTypeWarning, "Evicted", why); err != nil {
			j.options.Logger.Warn("cannot record an eviction's Event", "pod", pod.Name, "error", err)
		}
	}
	return false, nil
}

func (j *job) requestEviction(ctx context.Context, pod *corev1.Pod, dryRun ...string) error {
	body, _ := json.Marshal(policyv1.Eviction{ // Kubernetes' types always marshal.
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	})
	return j.core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		SetHeader("Content-Type", "application/json").MaxRetries(0).Timeout(callTimeout).Body(body).Do(ctx).Error()
}

// isGone reports whether a call failed because its pod has been deleted, or made again.
func isGone(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }

// forbiddingBudget names a disruption budget that would let some of a gang's pods go, and not others.
// The Eviction API judges one pod at a time.
func (j *job) forbiddingBudget(ctx context.Context, victims []*corev1.Pod) (string, error) {
	body, err := j.core.Get().AbsPath("/apis/policy/v1/namespaces", j.key.Namespace, "poddisruptionbudgets").
		SetHeader("Accept", "application/json").Timeout(callTimeout).DoRaw(ctx)
	var budgets policyv1.PodDisruptionBudgetList
	if err == nil {
		err = json.Unmarshal(body, &budgets)
	}
	if err != nil {
		return "", fmt.Errorf("listing the disruption budgets: %w", err)
	}
	for _, budget := range budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		left := budget.Status.DisruptionsAllowed
		for _, pod := range victims {
			if err == nil && isReady(pod) && selector.Matches(labels.Set(pod.Labels)) {
				left--
			}
		}
		if left < 0 {
			return budget.Name, nil
		}
	}
	return "", nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// evictionText names the waiter only within its own namespace, since whoever may read the pod may read its Events.
func evictionText(r *fleet.Reservation) string {
	e := r.Eviction
	text := fmt.Sprintf("topoplace evicts %s: %s", r.Name, e.Reason)
	switch {
	case e.For.Namespace == r.Namespace && e.ForUID != "":
		return text + " for " + e.For.Name
	case e.ForUID != "":
		return text + " for the request with uid " + e.ForUID + ", of another namespace"
	}
	return text
}
