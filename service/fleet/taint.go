package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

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

// Kubernetes puts these on a node whose Ready condition is False, and Unknown.
var (
	NotReadyTaint    = Taint{Key: "node.kubernetes.io/not-ready", Effect: NoSchedule}
	UnreachableTaint = Taint{Key: "node.kubernetes.io/unreachable", Effect: NoSchedule}
)

// NotReady reports whether the node's cluster says that it is not ready, or cannot be reached.
func (n *Node) NotReady() bool {
	return n.Cluster != nil && slices.ContainsFunc(n.Cluster.Taints, func(t Taint) bool {
		return t.Key == NotReadyTaint.Key || t.Key == UnreachableTaint.Key
	})
}

func (t Taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + string(t.Effect)
	}
	return t.Key + "=" + t.Value + ":" + string(t.Effect)
}

// Toleration lets a workload ignore matching taints. An empty key or effect matches any.
type Toleration struct {
	Key, Value string
	// AnyValue is the operator Exists.
	AnyValue bool
	// Order is 1 for the operator Gt and -1 for Lt. It is how the taint's number must compare with Value.
	Order  int
	Effect TaintEffect
	// For limits how long a NoExecute taint is tolerated. Nil is for ever.
	For *time.Duration
}

// Tolerates reports whether the toleration matches a taint.
func (t Toleration) Tolerates(taint Taint) bool {
	if t.Effect != "" && t.Effect != taint.Effect || t.Key != "" && t.Key != taint.Key {
		return false
	}
	if t.Order == 0 {
		return t.AnyValue || t.Value == taint.Value
	}
	value, valueOK := TaintNumber(taint.Value)
	bound, boundOK := TaintNumber(t.Value)
	return valueOK && boundOK && cmp.Compare(value, bound) == t.Order
}

// TaintNumber reads a value for Gt and Lt. Kubernetes takes no plus sign and no leading zeros there.
func TaintNumber(text string) (int64, bool) {
	number, err := strconv.ParseInt(text, 10, 64)
	return number, err == nil && strconv.FormatInt(number, 10) == text
}
