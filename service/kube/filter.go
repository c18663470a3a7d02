package kube

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	extender "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// refusalMark starts every refusal. After a restart it tells which pods wait for us.
	refusalMark = "topoplace: "
	// settleWait is how long after a pod was sent a filter call waits to see
	// where it went. That usually takes a tenth of this, and keeps the queue's order.
	settleWait = time.Second
	// volumeHoldTTL is how long the scheduler, by default, waits for a pod's volumes before it binds.
	volumeHoldTTL = 10 * time.Minute
)

// decision is the answer for one pod.
type decision struct {
	outcome outcome
	// nodes is those that pass.
	nodes []string
	// refused has reasons that evictions might remove, and unobserved the other nodes.
	refused    map[string]string
	unobserved []string
}

func (d *decision) refuse(nodes []string, reason string) {
	if d.refused == nil {
		d.refused = map[string]string{}
	}
	for _, name := range nodes {
		d.refused[name] = refusalMark + reason
	}
}

func checkPod(pod *corev1.Pod) error {
	if pod == nil || pod.Name == "" || pod.Namespace == "" || pod.UID == "" {
		return fleet.Invalid("Pod", "needs a name, a namespace and a uid")
	}
	return nil
}

func (c *Cluster) filter(ctx context.Context, args *extender.ExtenderArgs) (*extender.ExtenderFilterResult, error) {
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
	d, err := c.decide(ctx, args.Pod, offered)
	if err != nil {
		c.metrics.filtered(failed, began)
		// The scheduler shows this on the pod, which it does not do with an HTTP error's text.
		return &extender.ExtenderFilterResult{Error: refusalMark + err.Error()}, nil //nolint:nilerr // The protocol's own way to fail.
	}
	c.metrics.filtered(d.outcome, began)
	result := &extender.ExtenderFilterResult{FailedNodes: d.refused, FailedAndUnresolvableNodes: extender.FailedNodesMap{}}
	for _, name := range d.unobserved {
		result.FailedAndUnresolvableNodes[name] = refusalMark + notObserved
	}
	if result.NodeNames = new(append([]string{}, d.nodes...)); args.NodeNames == nil && args.Nodes != nil {
		result.Nodes = args.Nodes
		if d.outcome != passed {
			result.Nodes.Items = slices.DeleteFunc(result.Nodes.Items, func(n corev1.Node) bool { return !slices.Contains(d.nodes, n.Name) })
		}
	}
	return result, nil
}

func (c *Cluster) decide(ctx context.Context, object *corev1.Pod, offered []string) (decision, error) {
	pass := decision{outcome: passed, nodes: offered}
	if c.options.Shadow || len(offered) == 0 {
		return pass, nil
	}
	pod, err := describePod(object)
	if err != nil {
		d := decision{outcome: refused}
		d.refuse(offered, "cannot read the pod: "+err.Error())
		return d, nil // Trying again cannot help, so it is a refusal.
	}
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return decision{}, err
	}
	if !steered(snapshot, shapeOf(pod), offered) {
		return pass, nil
	}
	c.steering.Lock()
	defer c.steering.Unlock()
	d, err := c.steer(ctx, pod, offered, c.holdTTL(object))
	switch {
	case err != nil:
	case d.outcome == held:
		c.waiting.leave(pod.UID)
	default:
		c.waiting.enter(pod, object.CreationTimestamp.Time, offered, d.outcome == deferred)
	}
	return d, err
}

func (c *Cluster) holdTTL(pod *corev1.Pod) time.Duration {
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }) {
		return max(c.options.HoldTTL, volumeHoldTTL)
	}
	return c.options.HoldTTL
}

func shapeOf(pod ledger.Pod) *fleet.Shape { return pod.Workload.Groups[0].Shape }

// steer holds a place, waiting briefly where the only room is on a node that is settling.
func (c *Cluster) steer(ctx context.Context, pod ledger.Pod, offered []string, ttl time.Duration) (decision, error) {
	if node, err := c.keepHold(ctx, pod, offered); err != nil || node != "" {
		return decision{outcome: held, nodes: []string{node}}, err
	}
	giveUp := time.After(settleWait)
	for {
		changed := c.ledger.Changed()
		nodes, err := c.screenNow(ctx, pod, offered)
		if err != nil {
			return decision{}, err
		}
		d, err := c.tryHold(ctx, pod, nodes, ttl)
		if err != nil || d.outcome != deferred || time.Since(nodes.lastSent) > settleWait {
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

func (c *Cluster) screenNow(ctx context.Context, pod ledger.Pod, offered []string) (screening, error) {
	syncedAt := c.syncedAt.Load()
	if syncedAt == nil {
		return screening{}, errNotSynced
	}
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return screening{}, err
	}
	return screen(snapshot, shapeOf(pod), offered, *syncedAt), nil
}

// keepHold returns the node of the pod's earlier hold if it still serves, and
// otherwise releases that hold. The scheduler asks again when a binding fails.
func (c *Cluster) keepHold(ctx context.Context, pod ledger.Pod, offered []string) (string, error) {
	if err := c.Ready(); err != nil {
		return "", err
	}
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	r := snapshot.ReservationOfPod(pod.Key)
	switch {
	case r == nil:
		return "", nil
	case r.State == fleet.Active:
		return "", errors.New("a pod of this name is still recorded on " + r.Members[0].Node)
	}
	ref, name := ledger.Ref{Key: r.Key, UID: r.UID}, r.Members[0].Node
	if ledger.PodUID(r) == pod.UID && r.Workload.Encoded == pod.Workload.Encoded && slices.Contains(offered, name) &&
		observed(snapshot.Snapshot.Node(name)) && !r.Degraded() {
		_, err = c.ledger.Renew(ctx, actor, ref, 0)
	} else {
		name = ""
		_, err = c.ledger.Release(ctx, actor, ref)
	}
	if reason := ledger.ReasonOf(err); reason == ledger.ReasonHoldExpired || reason == ledger.ReasonEnded {
		return "", nil
	}
	return name, err
}

func (c *Cluster) tryHold(ctx context.Context, pod ledger.Pod, nodes screening, ttl time.Duration) (decision, error) {
	d := decision{outcome: refused, unobserved: nodes.unobserved}
	if len(nodes.open) > 0 {
		r, err := c.ledger.HoldPod(ctx, actor, pod, nodes.open, ttl)
		switch reason := ledger.ReasonOf(err); {
		case reason == ledger.ReasonNoFit || reason == ledger.ReasonSearchLimit || reason == ledger.ReasonQuotaExceeded:
			d.refuse(nodes.open, plainly(err, len(nodes.open)))
		case err != nil:
			return d, err
		case slices.Contains(nodes.full, r.Members[0].Node):
			// Room appeared there after the screening, so the node is settling after all.
			d.outcome = deferred
			d.refuse(nodes.open, stillTaking)
			if _, err := c.ledger.Release(ctx, actor, ledger.Ref{Key: r.Key, UID: r.UID}); err != nil {
				return d, err
			}
		default:
			return decision{outcome: held, nodes: []string{r.Members[0].Node}}, nil
		}
	}
	for name, reason := range nodes.settling {
		d.outcome = deferred
		d.refuse([]string{name}, reason)
	}
	return d, nil
}

// plainly gives all nodes one reason, which the scheduler prints once with their number.
func plainly(refusal error, nodes int) string {
	if noFit, ok := errors.AsType[*ledger.NoFitError](refusal); ok && nodes == 1 && noFit.Nearest != nil && noFit.Nearest.Refusal != nil {
		return noFit.Nearest.Refusal.Message
	}
	return refusal.Error()
}
