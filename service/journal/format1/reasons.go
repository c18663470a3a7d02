// Package format1 reads what only store format 1 wrote.
package format1

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Format 1 stored caveats, and the reasons why a member is degraded, as
// sentences. The patterns here are the sentences that it could store. They must
// not follow later changes to the wording in package fleet.

// mention is how a sentence named a reservation: its namespace and name, quoted as in Go.
var mention = regexp.MustCompile(`reservation ("(?:[^"\\]|\\.)*")`)

// otherPod takes a mention's place before a sentence is matched. A message of
// the kubelet's rejection then reads as one that is made today.
const otherPod = "another pod"

// otherPods matches the first of some pods, and captures how many more there are.
const otherPods = otherPod + `(?: \(and (\d+) more\))?`

type pattern struct {
	code     fleet.ReasonCode
	sentence *regexp.Regexp
}

func whole(code fleet.ReasonCode, sentence string) pattern {
	return pattern{code, regexp.MustCompile(`(?s)^` + sentence + `$`)}
}

// The groups of a pattern are the arguments of its code.
var patterns = []pattern{
	whole(fleet.ReasonNodeMissing, `its node is not in the fleet`),
	whole(fleet.ReasonNodeStale, `its node is stale`),
	whole(fleet.ReasonUntoleratedTaint, `it does not tolerate the taint (.+)`),
	whole(fleet.ReasonHardwareMissing, `the node no longer reports its hardware`),
	whole(fleet.ReasonCPUsGone, `CPUs (\S+) are offline or gone`),
	whole(fleet.ReasonDeviceGone, `device (.+) is gone`),
	whole(fleet.ReasonDeviceUnhealthy, `device (.+) is unhealthy`),
	whole(fleet.ReasonNUMANodeGone, `NUMA node (\d+) is gone`),
	whole(fleet.ReasonMemoryShrunk, `NUMA node (\d+) has (.+), less than is pinned there`),
	whole(fleet.ReasonCPUConflict, `CPUs (\S+) are also held by `+otherPod),
	whole(fleet.ReasonDeviceConflict, `device (.+) is also held by `+otherPod),

	whole(fleet.ReasonKubeletRejects, `the kubelet is expected to reject it: (\S+), (.*)`),
	whole(fleet.ReasonGangArrivalOrder, `the prediction holds if the gang's pods reach this kubelet in the order (.+)`),
	whole(fleet.ReasonNUMASearchGaveUp, `the search for the fewest NUMA nodes gave up, so fewer might do`),
	whole(fleet.ReasonStorageUnreported, `the node does not report ephemeral-storage, so that request is not checked`),
	whole(fleet.ReasonStorageUnreported, `ephemeral-storage is not checked, since the node does not say how much it has`),
	whole(fleet.ReasonDeviceNUMAUnknown, `the NUMA node of a device is unknown, so its alignment is too`),
	whole(fleet.ReasonRejectedIfStarted, `the kubelet may reject this pod if `+otherPods+` is past its init containers by then`),
	whole(fleet.ReasonMovedIfStarted, `the place differs if `+otherPods+` is past its init containers by then`),
	whole(fleet.ReasonArrivalOrder, `its NUMA nodes depend on whether it reaches the kubelet before `+otherPods),
	whole(fleet.ReasonPluginPicksNUMA, `the NUMA nodes of its (\S+) depend on which devices the plugin picks`),
	whole(fleet.ReasonPluginSteersContainer, `which (\S+) one container gets can change the alignment of the next`),
	whole(fleet.ReasonPluginMayMismatch, `the plugin may pick (\S+) devices that do not match (.*)`),
	whole(fleet.ReasonPluginDecidesPairing, `the pairing holds only if the plugin picks the predicted (\S+)`),
	whole(fleet.ReasonFreeDevicesUnknown, `which devices are free depends on those that the plugin picked for `+otherPods),
	whole(fleet.ReasonDeviceWithheld, `the kubelet does not know that (.+) is withheld, and may hand it out`),
	whole(fleet.ReasonHolderUnlocated, `only the totals are checked, since it is not known which CPUs, memory or devices `+otherPods+` holds`),
	whole(fleet.ReasonSettingUnmodelled, `the kubelet setting (.*) is not modelled`),
	whole(fleet.ReasonNUMAIDTooHigh, `the kubelet's hints cannot name NUMA node (\d+), and what it does instead is not modelled`),
	whole(fleet.ReasonNUMAIDGaps, `the kubelet misreads distances where NUMA ids have gaps, which is not modelled`),
	whole(fleet.ReasonGPUMemoryNode, `the kubelet may pin memory to a GPU's NUMA node, which is not modelled`),
	whole(fleet.ReasonFeatureUnmodelled, `the prediction leaves out (.*)`),
	whole(fleet.ReasonPodLevelResources, `pod-level resources count only toward the totals; kubelet 1\.34 pins no CPUs or memory for such a pod`),
	whole(fleet.ReasonNoSharedCPUs, `with strict-cpu-reservation this leaves no CPU for the pods that share`),
}

// Reason turns a stored sentence into its code. The last reservation that it
// names becomes Other, and no name stays in the arguments, which anyone may read.
func Reason(sentence string) fleet.Reason {
	var other fleet.Key
	for _, found := range mention.FindAllStringSubmatch(sentence, -1) {
		if key, err := strconv.Unquote(found[1]); err == nil {
			other.Namespace, other.Name, _ = strings.Cut(key, "/")
		}
	}
	sentence = mention.ReplaceAllLiteralString(sentence, otherPod)
	for _, p := range patterns {
		groups := p.sentence.FindStringSubmatch(sentence)
		if groups == nil {
			continue
		}
		reason := fleet.Reason{Code: p.code, Other: other}
		if len(groups) > 1 && groups[1] != "" {
			reason.Args = groups[1:]
		}
		return reason
	}
	return fleet.NewReason(fleet.ReasonUnclassified, sentence)
}
