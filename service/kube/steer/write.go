package steer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra/live"
	"github.com/topoplace/topoplace/service/kube/manifest"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
)

const (
	// eventDelay spares a pod that waits only briefly its Event.
	eventDelay = time.Second
	// eventRefresh is well within the hour for which an API server keeps an Event.
	eventRefresh = 20 * time.Minute
	// maxEventBytes is the API server's limit on a message.
	maxEventBytes = 1024
	// renominatePause grows with each nomination that has not got the pod bound.
	renominatePause = time.Second
	// claimPause is how often a pod is looked at while Kubernetes has yet to make its claim, or to free its devices.
	claimPause = 200 * time.Millisecond
)

// nominate tells the scheduler where a pod has been sent, or that it no longer is.
//
// The scheduler tries a nominated node before it looks at any other, which on a
// large cluster saves most of its work. It drops the nomination of a pod that it fails to place.
func (c *Controller) nominate(ctx context.Context, key fleet.Key) error {
	pod := c.syncer.Pod(key)
	if pod == nil || !isSchedulable(pod) {
		return nil
	}
	state, node := c.stateOf(pod.UID), ""
	if state.sent != nil {
		node = state.sent.Node
		if ready, err := c.allocate(ctx, pod); !ready {
			return err
		}
	}
	if node == state.nominated {
		if node == "" || node == pod.Status.NominatedNodeName || !wasRefused(pod) {
			return nil
		}
		if pause := time.Until(state.renominate); pause > 0 {
			c.patchQueue.AddAfter(key, pause)
			return nil
		}
	}
	if err := c.patch(ctx, pod, node, node != ""); err != nil {
		return err
	}
	c.edit(pod, func(s *podState) { s.noteNominated(node) })
	return nil
}

// allocate gives a sent pod's claims their devices, so that the scheduler usually finds them allocated at its first try.
func (c *Controller) allocate(ctx context.Context, pod *corev1.Pod) (ready bool, err error) {
	if len(pod.Spec.ResourceClaims) == 0 {
		return true, nil
	}
	m, _, err := c.sentTo(ctx, pod)
	if m != nil {
		_, err = c.syncer.Devices.Allocate(ctx, pod, m)
	}
	switch {
	case errors.Is(err, live.ErrLost):
		c.jobQueue.Add(c.jobOf(pod))
	case errors.Is(err, live.ErrEarly):
		c.patchQueue.AddAfter(kubesync.KeyOf(pod), claimPause)
	default:
		return err == nil, err
	}
	return false, nil
}

func (s *podState) noteNominated(node string) {
	s.nominated, s.renominate = node, time.Now().Add(renominatePause<<min(s.patches, 6))
	s.patches++
}

func wasRefused(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse
	})
}

// patch sets a pod's nomination, and may wake it: the scheduler tries a pod again at once when its annotations change.
// It writes through the status subresource, which cannot change the spec, and so needs a lesser right.
func (c *Controller) patch(ctx context.Context, pod *corev1.Pod, node string, wake bool) error {
	annotations := ""
	if wake {
		annotations = fmt.Sprintf(`,"annotations":{%q:%q}`, manifest.WakeAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
		c.wakes.Inc()
	}
	body := fmt.Sprintf(`{"metadata":{"uid":%q%s},"status":{"nominatedNodeName":%q}}`, pod.UID, annotations, node)
	err := c.core.Patch(types.MergePatchType).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("status").
		Timeout(callTimeout).Body([]byte(body)).Do(ctx).Error()
	// The patch is invalid for a pod that has been bound meanwhile, or that has another UID.
	if isGone(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}

// tell puts what a pod waits for in an Event. A pod that no node has the totals for never reaches the extender, and so has no other word of it.
func (c *Controller) tell(ctx context.Context, key fleet.Key) error {
	pod := c.syncer.Pod(key)
	if pod == nil || !isSchedulable(pod) {
		return nil
	}
	why := c.stateOf(pod.UID).why
	if why == "" {
		return nil
	}
	if err := c.applyEvent(ctx, pod, corev1.EventTypeNormal, "Waiting", why); err != nil {
		return err
	}
	c.edit(pod, func(s *podState) { s.told, s.toldAt = why, time.Now() })
	return nil
}

// applyEvent makes or replaces a pod's one Event of a reason.
func (c *Controller) applyEvent(ctx context.Context, pod *corev1.Pod, kind, reason, message string) error {
	now, name := metav1.Now(), fmt.Sprintf("topoplace-%s-%s", strings.ToLower(reason), pod.UID)
	body, _ := json.Marshal(corev1.Event{ // Kubernetes' types always marshal.
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, Name: name},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           kind, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxEventBytes)], ""),
		Source: corev1.EventSource{Component: "topoplace"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	return c.core.Patch(types.ApplyPatchType).Namespace(pod.Namespace).Resource("events").Name(name).
		Param("fieldManager", "topoplace").Param("force", "true").Timeout(callTimeout).Body(body).Do(ctx).Error()
}
