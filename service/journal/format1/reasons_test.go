package format1_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/format1"
)

func TestEveryStoredSentenceBecomesItsCode(t *testing.T) {
	const other = `reservation "lab/secret \"1\"/x"`
	for _, tc := range []struct {
		code fleet.ReasonCode
		// today is how the reason reads now, where that differs.
		stored, today string
	}{
		{code: fleet.ReasonNodeMissing, stored: "its node is not in the fleet"},
		{code: fleet.ReasonNodeStale, stored: "its node is stale"},
		{code: fleet.ReasonUntoleratedTaint, stored: "it does not tolerate the taint a=b:NoExecute"},
		{code: fleet.ReasonHardwareMissing, stored: "the node no longer reports its hardware"},
		{code: fleet.ReasonCPUsGone, stored: "CPUs 1,4-5 are offline or gone"},
		{code: fleet.ReasonDeviceGone, stored: "device nvidia.com/gpu 3 is gone"},
		{code: fleet.ReasonDeviceUnhealthy, stored: "device nvidia.com/gpu 3 is unhealthy"},
		{code: fleet.ReasonNUMANodeGone, stored: "NUMA node 12 is gone"},
		{code: fleet.ReasonMemoryShrunk, stored: "NUMA node 1 has 4Gi of memory, less than is pinned there"},
		{code: fleet.ReasonCPUConflict, stored: "CPUs 0-3 are also held by " + other},
		{code: fleet.ReasonDeviceConflict, stored: "device nvidia.com/gpu 3 is also held by " + other},
		{code: fleet.ReasonKubeletRejects, stored: "the kubelet is expected to reject it: OutOfcpu, needs 4 CPUs, and has 2"},
		{fleet.ReasonKubeletRejects, "the kubelet is expected to reject it: TopologyAffinityError, the memory of " + other + " (and 1 more) binds it",
			"the kubelet is expected to reject it: TopologyAffinityError, the memory of another pod (and 1 more) binds it (in the way: " + other + ")"},
		{code: fleet.ReasonGangArrivalOrder, stored: "the prediction holds if the gang's pods reach this kubelet in the order a/0, b/0"},
		{code: fleet.ReasonNUMASearchGaveUp, stored: "the search for the fewest NUMA nodes gave up, so fewer might do"},
		{code: fleet.ReasonStorageUnreported, stored: "the node does not report ephemeral-storage, so that request is not checked"},
		{fleet.ReasonStorageUnreported, "ephemeral-storage is not checked, since the node does not say how much it has",
			"the node does not report ephemeral-storage, so that request is not checked"},
		{code: fleet.ReasonDeviceNUMAUnknown, stored: "the NUMA node of a device is unknown, so its alignment is too"},
		{code: fleet.ReasonRejectedIfStarted, stored: "the kubelet may reject this pod if " + other + " is past its init containers by then"},
		{code: fleet.ReasonMovedIfStarted, stored: "the place differs if " + other + " (and 2 more) is past its init containers by then"},
		{code: fleet.ReasonArrivalOrder, stored: "its NUMA nodes depend on whether it reaches the kubelet before " + other + " (and 11 more)"},
		{code: fleet.ReasonPluginPicksNUMA, stored: "the NUMA nodes of its nvidia.com/gpu depend on which devices the plugin picks"},
		{code: fleet.ReasonPluginSteersContainer, stored: "which nvidia.com/gpu one container gets can change the alignment of the next"},
		{code: fleet.ReasonPluginMayMismatch, stored: "the plugin may pick nvidia.com/gpu devices that do not match model in (a, b)"},
		{code: fleet.ReasonPluginDecidesPairing, stored: "the pairing holds only if the plugin picks the predicted rdma/hca"},
		{code: fleet.ReasonFreeDevicesUnknown, stored: "which devices are free depends on those that the plugin picked for " + other},
		{code: fleet.ReasonDeviceWithheld, stored: "the kubelet does not know that nvidia.com/gpu 0 is withheld, and may hand it out"},
		{code: fleet.ReasonHolderUnlocated, stored: "only the totals are checked, since it is not known which CPUs, memory or devices " + other + " holds"},
		{code: fleet.ReasonSettingUnmodelled, stored: "the kubelet setting featureGates.AllAlpha=true is not modelled"},
		{code: fleet.ReasonNUMAIDTooHigh, stored: "the kubelet's hints cannot name NUMA node 255, and what it does instead is not modelled"},
		{code: fleet.ReasonNUMAIDGaps, stored: "the kubelet misreads distances where NUMA ids have gaps, which is not modelled"},
		{code: fleet.ReasonGPUMemoryNode, stored: "the kubelet may pin memory to a GPU's NUMA node, which is not modelled"},
		{code: fleet.ReasonFeatureUnmodelled, stored: "the prediction leaves out resource claim gpu"},
		{code: fleet.ReasonPodLevelResources, stored: "pod-level resources count only toward the totals; kubelet 1.34 pins no CPUs or memory for such a pod"},
		{code: fleet.ReasonNoSharedCPUs, stored: "with strict-cpu-reservation this leaves no CPU for the pods that share"},
		{fleet.ReasonUnclassified, other + " quarrels with " + other, "another pod quarrels with another pod"},
	} {
		got := format1.Reason(tc.stored)
		if want := cmp.Or(tc.today, tc.stored); got.Code != tc.code || got.Text(nil) != want {
			t.Errorf("got %s %q, want %s %q", got.Code, got.Text(nil), tc.code, want)
		}
		if hidden := got.Text(func(string) bool { return false }); strings.Contains(hidden, "secret") {
			t.Errorf("%s names a hidden reservation: %q", tc.code, hidden)
		}
	}
}
