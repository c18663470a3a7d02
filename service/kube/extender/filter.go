package extender

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// refusalPrefix starts every refusal.
	refusalPrefix = "topoplace: "
	// maxExplained bounds the nodes that are given a reason. It is the same for all, and the scheduler prints it once.
	maxExplained = 100
)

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
	v, err := e.steering.Filter(ctx, args.Pod, offered)
	if err != nil {
		e.metrics.filtered(failed, began)
		// The scheduler shows this on the pod, which it does not do with an HTTP error's text.
		return &extenderv1.ExtenderFilterResult{Error: refusalPrefix + err.Error()}, nil //nolint:nilerr // The protocol's own way to fail.
	}
	e.metrics.filtered(v.Outcome, began)
	e.pacer.pause(ctx, len(offered), v.Outcome, e.steering)
	result := &extenderv1.ExtenderFilterResult{NodeNames: new(append([]string{}, v.Nodes...)), FailedNodes: extenderv1.FailedNodesMap{}}
	if len(v.Nodes) == 0 {
		for _, name := range offered[:min(len(offered), maxExplained)] {
			result.FailedNodes[name] = refusalPrefix + v.Why
		}
	}
	if args.NodeNames == nil && args.Nodes != nil {
		passing := sets.New(v.Nodes...)
		result.Nodes = args.Nodes
		result.Nodes.Items = slices.DeleteFunc(result.Nodes.Items, func(n corev1.Node) bool { return !passing.Has(n.Name) })
	}
	return result, nil
}
