package fleet

// Cause is why a node does not take a member: one word from a fixed list.
type Cause string

// The causes.
const (
	CauseStale          Cause = "STALE"
	CauseUnobserved     Cause = "UNOBSERVED"
	CauseCordoned       Cause = "CORDONED"
	CauseDraining       Cause = "DRAINING"
	CauseNodeName       Cause = "NODE_NAME"
	CauseTaint          Cause = "TAINT"
	CauseNodeAffinity   Cause = "NODE_AFFINITY"
	CauseHostPort       Cause = "HOST_PORT"
	CausePodLimit       Cause = "POD_LIMIT"
	CauseInsufficient   Cause = "INSUFFICIENT"
	CauseAlignment      Cause = "ALIGNMENT"
	CauseWholeCores     Cause = "WHOLE_CORES"
	CauseDeviceShare    Cause = "DEVICE_SHARE"
	CauseDeviceSelector Cause = "DEVICE_SELECTOR"
	CausePairing        Cause = "PAIRING"
	CauseMemoryGroup    Cause = "MEMORY_GROUP"
	CauseHoldOrder      Cause = "HOLD_ORDER"
	CauseNoTopology     Cause = "NO_TOPOLOGY"
	CauseTaken          Cause = "TAKEN"
	CauseAssignment     Cause = "ASSIGNMENT"
	CausePodAffinity    Cause = "POD_AFFINITY"
	CauseAntiAffinity   Cause = "POD_ANTI_AFFINITY"
	CauseSpread         Cause = "TOPOLOGY_SPREAD"
	CauseDomain         Cause = "DOMAIN"
	// CauseCacheWays means that the node has no resctrl, or too few ways free.
	CauseCacheWays Cause = "CACHE_WAYS"
	// CauseClaim means that the published devices cannot meet a claim, or that a shared claim is on another node.
	CauseClaim Cause = "CLAIM"
	// CauseEarmarked means that the member would fit, but for room that is kept for a waiting request or a repacking plan.
	CauseEarmarked Cause = "EARMARKED"
	// CauseSearchLimit means that the search gave up, so the member may yet fit.
	CauseSearchLimit Cause = "SEARCH_LIMIT"
)

// Refusal is one node's reason for not taking one member.
type Refusal struct {
	Cause Cause
	// Resource, Need and Free give the shortfall where there is one. For an
	// alignment, Free is what the best permitted NUMA nodes have.
	Resource   string
	Need, Free int64
	// Message names neither the node nor any reservation, so anyone may read it.
	Message string
	// Other is the reservation that is in the way, where one is to blame.
	Other Key
	// KubeletReason is the kubelet's own word, on a kubelet node.
	KubeletReason string
}

// Text is Message with the reservation that is in the way, for a reader who
// may see the visible namespaces. With nil, all are visible.
func (r *Refusal) Text(visible func(namespace string) bool) string {
	return r.Message + r.Obstacle(visible)
}

// Obstacle is what Text adds to Message.
func (r *Refusal) Obstacle(visible func(namespace string) bool) string {
	if r == nil {
		return ""
	}
	return r.Other.asObstacle(visible)
}

// Insufficient is the refusal of a node that has too little of a resource in all.
func Insufficient(resource string, need, free, total int64) *Refusal {
	has := "the node has none"
	if total > 0 {
		has = "the node has " + RoundQuantity(resource, free) + " of " + RoundQuantity(resource, total) + " free"
	}
	return &Refusal{Cause: CauseInsufficient, Resource: resource, Need: need, Free: free,
		Message: "needs " + Describe(resource, need) + "; " + has}
}

// NoTopology is the refusal of a node that knows too little of its hardware to promise something.
func NoTopology(what string) *Refusal {
	return &Refusal{Cause: CauseNoTopology, Message: what + " cannot be promised"}
}

// Unaligned is the refusal of a node whose own choice does not meet an alignment.
func Unaligned(want Alignment, but string) *Refusal {
	return &Refusal{Cause: CauseAlignment, Message: "needs " + string(want) + ", but " + but}
}
