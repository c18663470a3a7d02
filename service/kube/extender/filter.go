package extender

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// refusalPrefix starts every refusal. After a restart it tells which pods wait for us.
	refusalPrefix = "topoplace: "
	// observationWait is how long a filter call waits for the agent to report the
	// previous pod. That usually takes a tenth of this, and waiting keeps the scheduler's order.
	observationWait = time.Second
	// volumeHoldTTL is how long the scheduler, by default, waits for a pod's volumes before it binds.
	volumeHoldTTL = 10 * time.Minute
)

// decision is the answer for one pod.
type decision struct {
	outcome outcome
	// nodes is those that pass.
	nodes []string
	// refused has the reason for each node on which evictions might help.
	refused map[string]string
	// unobserved lists the nodes whose agents have not reported.
	unobserved []string
}

func (d *decision) refuse(nodes []string, reason string) {
	if d.refused == nil {
		d.refused = map[string]string{}
	}
	for _, name := range nodes {
		d.refused[name] = refusalPrefix + reason
	}
}

func checkPod(pod *corev1.Pod) error {
	if pod == nil || pod.Name == "" || pod.Namespace == "" || pod.UID == "" {
		return fleet.Invalid("Pod", "needs a name, a namespace and a uid")
	}
	return nil
}

func (e *Extender) filter(ctx context.Context, args *extenderv1.ExtenderArgs) (*extenderv1.ExtenderFilterResult, error) {
	if err := checkPod(args.Pod); err != nil {
		return nil, err
	}
	var offered []string
	switch {
	case args.NodeNames != nil:
		offered = *args.NodeNames
	case args.Nodes != nil:
		for i := range args.Nodes.Items {
			offered = append(offered, args.Nodes.Items[i].Name)
		}
	}
	began := time.Now()
	d, err := e.decide(ctx, args.Pod, offered)
	if err != nil {
		e.metrics.filtered(failed, began)
		// The scheduler shows this on the pod, which it does not do with an HTTP error's text.
		return &extenderv1.ExtenderFilterResult{Error: refusalPrefix + err.Error()}, nil //nolint:nilerr // The protocol's own way to fail.
	}
	e.metrics.filtered(d.outcome, began)
	result := &extenderv1.ExtenderFilterResult{FailedNodes: d.refused, FailedAndUnresolvableNodes: extenderv1.FailedNodesMap{}}
	for _, name := range d.unobserved {
		result.FailedAndUnresolvableNodes[name] = refusalPrefix + notObserved
	}
	result.NodeNames = new(append([]string{}, d.nodes...))
	if args.NodeNames == nil && args.Nodes != nil {
		result.Nodes = args.Nodes
		if d.outcome != passed {
			result.Nodes.Items = slices.DeleteFunc(result.Nodes.Items, func(n corev1.Node) bool { return !slices.Contains(d.nodes, n.Name) })
		}
	}
	return result, nil
}

func (e *Extender) decide(ctx context.Context, object *corev1.Pod, offered []string) (decision, error) {
	if e.options.Shadow || len(offered) == 0 {
		return decision{outcome: passed, nodes: offered}, nil
	}
	snapshot, err := e.ledger.Snapshot(ctx)
	if err != nil {
		return decision{}, err
	}
	all := decision{outcome: refused, refused: map[string]string{}}
	variants, err := variantsOf(snapshot, object, offered)
	if err != nil {
		all.refuse(offered, "cannot read the pod: "+err.Error())
		return all, nil //nolint:nilerr // Trying again cannot help, so it is a refusal.
	}
	for _, v := range variants {
		if !steered(snapshot, shapeOf(v.pod), v.nodes) {
			return decision{outcome: passed, nodes: v.nodes}, nil
		}
		d, err := e.steer(ctx, v.pod, v.nodes, e.holdTTL(object))
		if err != nil {
			return d, err
		}
		if d.outcome == held {
			e.waiting.remove(v.pod.UID)
			return d, nil
		}
		if d.outcome == deferred {
			all.outcome = deferred
		}
		maps.Copy(all.refused, d.refused)
		all.unobserved = append(all.unobserved, d.unobserved...)
	}
	e.waiting.add(variants[0].pod, object.CreationTimestamp.Time, variants[0].nodes, all.outcome == deferred)
	return all, nil
}

func (e *Extender) holdTTL(pod *corev1.Pod) time.Duration {
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }) {
		return max(e.options.HoldTTL, volumeHoldTTL)
	}
	return e.options.HoldTTL
}

func shapeOf(pod pods.Pod) *fleet.Shape { return pod.Workload.Groups[0].Shape }

// steer holds a place, waiting briefly if the only room is on a deferred node.
func (e *Extender) steer(ctx context.Context, pod pods.Pod, offered []string, ttl time.Duration) (decision, error) {
	e.steering.Lock()
	defer e.steering.Unlock()
	if node, err := e.keepHold(ctx, pod, offered); err != nil || node != "" {
		return decision{outcome: held, nodes: []string{node}}, err
	}
	giveUp := time.After(observationWait)
	for {
		changed := e.ledger.Changed()
		nodes, err := e.screenNodes(ctx, pod, offered)
		if err != nil {
			return decision{}, err
		}
		d, err := e.tryHold(ctx, pod, nodes, ttl)
		if err != nil || d.outcome != deferred || time.Since(nodes.lastSent) > observationWait {
			return d, err
		}
		select {
		case <-changed:
		case <-giveUp:
			return d, nil
		case <-ctx.Done():
			return d, ctx.Err()
		}
	}
}

func (e *Extender) screenNodes(ctx context.Context, pod pods.Pod, offered []string) (screening, error) {
	syncedAt, err := e.syncer.SyncedAt()
	if err != nil {
		return screening{}, err
	}
	snapshot, err := e.ledger.Snapshot(ctx)
	if err != nil {
		return screening{}, err
	}
	return screen(snapshot, pod, offered, syncedAt), nil
}

// keepHold returns the node of the pod's earlier hold if it still serves, and
// otherwise releases that hold. The scheduler asks again when a binding fails.
func (e *Extender) keepHold(ctx context.Context, pod pods.Pod, offered []string) (string, error) {
	if _, err := e.syncer.SyncedAt(); err != nil {
		return "", err
	}
	snapshot, err := e.ledger.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	r := pods.ReservationOf(snapshot, pod.Key)
	switch {
	case r == nil || r.Nominated():
		return "", nil
	case r.State == fleet.Active:
		return "", errors.New("a pod of this name is still recorded on " + r.Members[0].Node)
	}
	ref, name := ledger.Ref{Key: r.Key, UID: r.UID}, r.Members[0].Node
	if pods.UIDOf(r) == pod.UID && r.Workload.Encoded == pod.Workload.Encoded && slices.Contains(offered, name) &&
		observed(snapshot.Snapshot.Node(name)) && !r.Degraded() {
		_, err = e.ledger.Renew(ctx, kubesync.Caller, ref, 0)
	} else {
		name = ""
		_, err = e.ledger.Release(ctx, kubesync.Caller, ref)
	}
	if reason := ledger.ReasonOf(err); reason == ledger.ReasonHoldExpired || reason == ledger.ReasonEnded {
		return "", nil
	}
	return name, err
}

func (e *Extender) tryHold(ctx context.Context, pod pods.Pod, nodes screening, ttl time.Duration) (decision, error) {
	d := decision{outcome: refused, unobserved: nodes.unobserved}
	if len(nodes.open) > 0 {
		r, err := e.tracker.HoldPod(ctx, kubesync.Caller, pod, nodes.open, ttl)
		switch reason := ledger.ReasonOf(err); {
		case reason == ledger.ReasonNoFit || reason == ledger.ReasonSearchLimit || reason == ledger.ReasonQuotaExceeded:
			d.refuse(nodes.open, refusalText(err, len(nodes.open)))
		case err != nil:
			return d, err
		case slices.Contains(nodes.full, r.Members[0].Node):
			// Room appeared there after the screening, so the node is deferred after all.
			d.outcome = deferred
			d.refuse(nodes.open, awaitingArrival)
			if _, err := e.ledger.Release(ctx, kubesync.Caller, ledger.Ref{Key: r.Key, UID: r.UID}); err != nil {
				return d, err
			}
		default:
			return decision{outcome: held, nodes: []string{r.Members[0].Node}}, nil
		}
	}
	for name, reason := range nodes.deferred {
		d.outcome = deferred
		d.refuse([]string{name}, reason)
	}
	return d, nil
}

// refusalText gives all nodes one reason, which the scheduler prints once with their number.
func refusalText(refusal error, nodes int) string {
	if noFit, ok := errors.AsType[*place.NoFit](refusal); ok && nodes == 1 && noFit.Nearest != nil && noFit.Nearest.Refusal != nil {
		return noFit.Nearest.Refusal.Message
	}
	return refusal.Error()
}
