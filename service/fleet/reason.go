package fleet

import (
	"slices"
	"strconv"
	"strings"
)

// ReasonCode names one kind of caveat, or one way in which a member is degraded.
// Codes are stored, so a code keeps its spelling and the order of its arguments.
type ReasonCode string

// Why a member is degraded.
const (
	ReasonNodeMissing      ReasonCode = "NODE_MISSING"
	ReasonNodeStale        ReasonCode = "NODE_STALE"
	ReasonUntoleratedTaint ReasonCode = "UNTOLERATED_TAINT"
	ReasonHardwareMissing  ReasonCode = "HARDWARE_MISSING"
	ReasonCPUsGone         ReasonCode = "CPUS_GONE"
	ReasonDeviceGone       ReasonCode = "DEVICE_GONE"
	ReasonDeviceUnhealthy  ReasonCode = "DEVICE_UNHEALTHY"
	ReasonNUMANodeGone     ReasonCode = "NUMA_NODE_GONE"
	ReasonMemoryShrunk     ReasonCode = "MEMORY_SHRUNK"
	ReasonUnpinned         ReasonCode = "UNPINNED"
	ReasonCPUConflict      ReasonCode = "CPU_CONFLICT"
	ReasonDeviceConflict   ReasonCode = "DEVICE_CONFLICT"
	ReasonCacheWaysGone    ReasonCode = "CACHE_WAYS_GONE"
)

// Caveats on an allocation.
const (
	ReasonKubeletRejects        ReasonCode = "KUBELET_REJECTS"
	ReasonGangArrivalOrder      ReasonCode = "GANG_ARRIVAL_ORDER"
	ReasonNUMASearchGaveUp      ReasonCode = "NUMA_SEARCH_GAVE_UP"
	ReasonStorageUnreported     ReasonCode = "STORAGE_UNREPORTED"
	ReasonDeviceNUMAUnknown     ReasonCode = "DEVICE_NUMA_UNKNOWN"
	ReasonRejectedIfStarted     ReasonCode = "REJECTED_IF_STARTED"
	ReasonMovedIfStarted        ReasonCode = "MOVED_IF_STARTED"
	ReasonArrivalOrder          ReasonCode = "ARRIVAL_ORDER"
	ReasonPluginPicksNUMA       ReasonCode = "PLUGIN_PICKS_NUMA"
	ReasonPluginSteersContainer ReasonCode = "PLUGIN_STEERS_CONTAINER"
	ReasonPluginMayMismatch     ReasonCode = "PLUGIN_MAY_MISMATCH"
	ReasonPluginDecidesPairing  ReasonCode = "PLUGIN_DECIDES_PAIRING"
	ReasonPluginDecidesLinks    ReasonCode = "PLUGIN_DECIDES_LINKS"
	ReasonFreeDevicesUnknown    ReasonCode = "FREE_DEVICES_UNKNOWN"
	ReasonDeviceWithheld        ReasonCode = "DEVICE_WITHHELD"
	ReasonHolderUnlocated       ReasonCode = "HOLDER_UNLOCATED"
	ReasonSettingUnmodelled     ReasonCode = "SETTING_UNMODELLED"
	ReasonSettingContradicted   ReasonCode = "SETTING_CONTRADICTED"
	ReasonVersionNotCompared    ReasonCode = "VERSION_NOT_COMPARED"
	ReasonUnhealthyUnlocated    ReasonCode = "UNHEALTHY_UNLOCATED"
	ReasonNUMAIDTooHigh         ReasonCode = "NUMA_ID_TOO_HIGH"
	ReasonNUMAIDGaps            ReasonCode = "NUMA_ID_GAPS"
	ReasonGPUMemoryNode         ReasonCode = "GPU_MEMORY_NODE"
	ReasonFeatureUnmodelled     ReasonCode = "FEATURE_UNMODELLED"
	ReasonPodLevelResources     ReasonCode = "POD_LEVEL_RESOURCES"
	ReasonNoSharedCPUs          ReasonCode = "NO_SHARED_CPUS"
	ReasonNominated             ReasonCode = "NOMINATED"
	ReasonPluginPicks           ReasonCode = "PLUGIN_PICKS"
	ReasonPluginPickedOtherwise ReasonCode = "PLUGIN_PICKED_OTHERWISE"
	ReasonRanUnpinned           ReasonCode = "RAN_UNPINNED"
	ReasonNotSteered            ReasonCode = "NOT_STEERED"
	// ReasonUnclassified has a whole sentence as its argument. Only the
	// migration from store format 1 makes it, for text that it does not know.
	ReasonUnclassified ReasonCode = "UNCLASSIFIED"
)

// sentences puts each code into words. {0} and {1} are its arguments, and
// {other} is the other reservation. {others} is that too, followed by how many
// more pods are concerned, which is then argument 0. {obstacle} ends the
// sentence as Refusal.Text does.
var sentences = map[ReasonCode]string{
	ReasonNodeMissing:      "its node is not in the fleet",
	ReasonNodeStale:        "its node is stale",
	ReasonUntoleratedTaint: "it does not tolerate the taint {0}",
	ReasonHardwareMissing:  "the node no longer reports its hardware",
	ReasonCPUsGone:         "CPUs {0} are offline or gone",
	ReasonDeviceGone:       "device {0} is gone",
	ReasonDeviceUnhealthy:  "device {0} is unhealthy",
	ReasonNUMANodeGone:     "NUMA node {0} is gone",
	ReasonMemoryShrunk:     "NUMA node {0} has {1}, less than is pinned there",
	ReasonUnpinned:         "container {0} cannot be put on its CPUs or memory nodes: {1}",
	ReasonCPUConflict:      "CPUs {0} are also held by {other}",
	ReasonDeviceConflict:   "device {0} is also held by {other}",
	ReasonCacheWaysGone:    "its ways of L3 cache {0} can no longer be kept for it",

	ReasonKubeletRejects:        "the kubelet is expected to reject it: {0}, {1}{obstacle}",
	ReasonGangArrivalOrder:      "the prediction holds if the gang's pods reach this kubelet in the order {0}",
	ReasonNUMASearchGaveUp:      "the search for the fewest NUMA nodes gave up, so fewer might do",
	ReasonStorageUnreported:     "the node does not report ephemeral-storage, so that request is not checked",
	ReasonDeviceNUMAUnknown:     "the NUMA node of a device is unknown, so its alignment is too",
	ReasonRejectedIfStarted:     "the kubelet may reject this pod if {others} is past its init containers by then",
	ReasonMovedIfStarted:        "the place differs if {others} is past its init containers by then",
	ReasonArrivalOrder:          "its NUMA nodes depend on whether it reaches the kubelet before {others}",
	ReasonPluginPicksNUMA:       "the NUMA nodes of its {0} depend on which devices the plugin picks",
	ReasonPluginSteersContainer: "which {0} one container gets can change the alignment of the next",
	ReasonPluginMayMismatch:     "the plugin may pick {0} devices that do not match {1}",
	ReasonPluginDecidesPairing:  "the pairing holds only if the plugin picks the predicted {0}",
	ReasonPluginDecidesLinks:    "its {0} devices are linked only if the plugin picks linked ones",
	ReasonFreeDevicesUnknown:    "which devices are free depends on those that the plugin picked for {others}",
	ReasonDeviceWithheld:        "the kubelet does not know that {0} is withheld, and may hand it out",
	ReasonHolderUnlocated:       "only the totals are checked, since it is not known which CPUs, memory or devices {others} holds",
	ReasonSettingUnmodelled:     "the kubelet setting {0} is not modelled",
	ReasonSettingContradicted:   "the kubelet does not run with the reported settings: {0}",
	ReasonVersionNotCompared:    "predictions were not compared with kubelet {0}, only with 1.30 to 1.34",
	ReasonUnhealthyUnlocated:    "the kubelet counts unhealthy {0} devices toward the preferred width, and their NUMA nodes are not known",
	ReasonNUMAIDTooHigh:         "the kubelet's hints cannot name NUMA node {0}, and what it does instead is not modelled",
	ReasonNUMAIDGaps:            "the kubelet misreads distances where NUMA ids have gaps, which is not modelled",
	ReasonGPUMemoryNode:         "the kubelet may pin memory to a GPU's NUMA node, which is not modelled",
	ReasonFeatureUnmodelled:     "the prediction leaves out {0}",
	ReasonPodLevelResources:     "pod-level resources count only toward the totals; kubelet 1.34 pins no CPUs or memory for such a pod",
	ReasonNoSharedCPUs:          "with strict-cpu-reservation this leaves no CPU for the pods that share",
	ReasonNominated:             "the pod is nominated to this node but not yet bound, so a pod of higher priority may take its room",
	ReasonPluginPicks:           "the device plugin picks its {0}; CPUs and memory will follow the pick, which may not meet its alignment, selectors, pairings or links",
	ReasonPluginPickedOtherwise: "the device plugin picked devices with which it cannot have all that it asked for: {0}",
	ReasonRanUnpinned:           "container {0} has run outside its CPUs or memory nodes (gaps: {1})",
	ReasonNotSteered:            "it runs in the shared pool, since it was bound without a place from topoplace",
	ReasonUnclassified:          "{0}",
}

// Reason is a caveat on an allocation, or why a member is degraded.
type Reason struct {
	Code ReasonCode
	// Args fill the code's sentence. They never name a reservation.
	Args []string
	// Other is the other reservation concerned, if any.
	Other Key
}

// NewReason returns a reason that concerns no other reservation.
func NewReason(code ReasonCode, args ...string) Reason { return Reason{Code: code, Args: args} }

// Equal reports whether two reasons say the same.
func (r Reason) Equal(other Reason) bool {
	return r.Code == other.Code && r.Other == other.Other && slices.Equal(r.Args, other.Args)
}

// Text puts the reason into words for a reader who may see the visible
// namespaces. With nil, all are visible.
func (r Reason) Text(visible func(namespace string) bool) string {
	sentence, known := sentences[r.Code]
	if !known {
		return strings.Join(append([]string{string(r.Code)}, r.Args...), " ")
	}
	var args [2]string
	copy(args[:], r.Args)
	other := r.Other.describe(visible)
	others := other
	// The others may be of any namespace, so only a reader who sees them all is told how many.
	if args[0] != "" && visible == nil {
		others += " (and " + args[0] + " more)"
	}
	return strings.NewReplacer(
		"{0}", args[0], "{1}", args[1], "{other}", other, "{others}", others, "{obstacle}", r.Other.asObstacle(visible),
	).Replace(sentence)
}

// ReasonTexts puts each reason into words. Neighbours that read alike, because
// they differ only in a hidden reservation, are given once.
func ReasonTexts(reasons []Reason, visible func(namespace string) bool) []string {
	var texts []string
	for _, r := range reasons {
		texts = append(texts, r.Text(visible))
	}
	return slices.Compact(texts)
}

// describe names a reservation, unless the reader may not see its namespace.
func (k Key) describe(visible func(namespace string) bool) string {
	if visible != nil && !visible(k.Namespace) {
		return "a reservation in another namespace"
	}
	return "reservation " + strconv.Quote(k.String())
}

// asObstacle is the end of a refusal's sentence. It is empty for the zero Key.
func (k Key) asObstacle(visible func(namespace string) bool) string {
	if k == (Key{}) {
		return ""
	}
	return " (in the way: " + k.describe(visible) + ")"
}
