package fleet

import "time"

// TaintEffect is what a taint does to workloads that do not tolerate it.
type TaintEffect string

// The effects, as in Kubernetes.
const (
	NoSchedule       TaintEffect = "NoSchedule"
	PreferNoSchedule TaintEffect = "PreferNoSchedule"
	NoExecute        TaintEffect = "NoExecute"
)

// Taint keeps workloads off a node.
type Taint struct {
	Key, Value string
	Effect     TaintEffect
}

// CordonTaint is what a workload must tolerate to be placed on a cordoned node.
var CordonTaint = Taint{Key: "node.kubernetes.io/unschedulable", Effect: NoSchedule}

func (t Taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + string(t.Effect)
	}
	return t.Key + "=" + t.Value + ":" + string(t.Effect)
}

// Toleration lets a workload ignore matching taints. An empty key or effect matches any.
type Toleration struct {
	Key, Value string
	// AnyValue is the operator Exists; otherwise it is Equal.
	AnyValue bool
	Effect   TaintEffect
	// For limits how long a NoExecute taint is tolerated. Nil is for ever.
	For *time.Duration
}

// Tolerates reports whether the toleration matches a taint.
func (t Toleration) Tolerates(taint Taint) bool {
	return (t.Effect == "" || t.Effect == taint.Effect) &&
		(t.Key == "" || t.Key == taint.Key) &&
		(t.AnyValue || t.Value == taint.Value)
}
