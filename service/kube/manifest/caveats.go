package manifest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/topoplace/topoplace/service/fleet"
)

// warnOfCaveats names whatever could make a cluster's answer differ from ours.
func (g *gang) warnOfCaveats(set podSet) {
	spec := &set.pod.Spec
	warnf := func(format string, args ...any) { g.warnings.addf(set.object, format, args...) }
	for _, volume := range spec.Volumes {
		// The sources that every node has are among unreadKeys, apart from these two.
		volume.HostPath, volume.NFS = nil, nil
		if volume.VolumeSource != (corev1.VolumeSource{}) {
			warnf("volume %s is not checked, and may limit the nodes", shorten(volume.Name))
		}
	}
	if resourcehelper.IsPodLevelResourcesSet(set.pod) {
		warnf("pod-level resources count toward a node's totals, but are not aligned")
	}
	for _, gate := range spec.SchedulingGates {
		warnf("Kubernetes does not schedule it while it has the scheduling gate %s", shorten(gate.Name))
	}
	if spec.RuntimeClassName != nil && spec.Overhead == nil && set.pod.UID == "" {
		warnf("any overhead and node selector of RuntimeClass %s are not applied", shorten(*spec.RuntimeClassName))
	}
	if spec.NodeName != "" && set.pod.Status.Phase != "" {
		warnf("it is already bound to %s, so no other node is considered", shorten(spec.NodeName))
	}
	g.checkAnnotations(set)
	g.checkResources(set, "initContainers", spec.InitContainers)
	g.checkResources(set, "containers", spec.Containers)
}

// unappliedAnnotations are other projects' topology rules that have no counterpart here.
var unappliedAnnotations = []string{
	"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology", "kueue.x-k8s.io/podset-slice-required-topology-constraints",
}

func (g *gang) checkAnnotations(set podSet) {
	annotations := set.pod.Annotations
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		// A domain is the likeliest thing to be added to our prefix.
		meant := didYouMean(strings.Replace(key, ".io/", "/", 1), ownAnnotations)
		if (meant != "" || strings.HasPrefix(key, "topoplace/")) && key != WakeAnnotation && !slices.Contains(ownAnnotations, key) {
			g.warnings.addf(set.object, "annotation %s is unknown%s", shorten(key), meant)
		}
	}
	for _, key := range unappliedAnnotations {
		if _, ok := annotations[key]; ok {
			g.warnings.addf(set.object, "annotation %s is not applied", key)
		}
	}
	if value, ok := annotations[tutorialAnnotation]; ok && value != tutorialValue {
		g.warnings.addf(set.object, "annotation %s is read only with the value %s; use %s", tutorialAnnotation, tutorialValue, AlignmentAnnotation)
	}
	for _, key := range ownAnnotations {
		if _, ok := set.pod.Labels[key]; ok {
			g.warnings.addf(set.object, "%s has no effect as a label; make it an annotation", key)
		}
	}
}

var standardResources = []string{fleet.ResourceCPU, fleet.ResourceMemory, fleet.ResourceEphemeralStorage}

func (g *gang) checkResources(set podSet, field string, containers []corev1.Container) {
	for i, c := range containers {
		asked := overlay(c.Resources.Limits, c.Resources.Requests)
		if memory := asked.Memory(); memory.Sign() > 0 && memory.CmpInt64(1<<20) < 0 {
			g.warnings.addf(set.object, "%s.%s[%d].resources: a memory of %s is less than a mebibyte; mebibytes are Mi and gibibytes are Gi",
				set.specField, field, i, memory)
		}
		for _, name := range slices.Sorted(maps.Keys(asked)) {
			text := string(name)
			if strings.Contains(text, "/") || fleet.IsHugepages(text) || slices.Contains(standardResources, text) {
				continue
			}
			g.warnings.addf(set.object, "%s.%s[%d].resources: Kubernetes has no resource %s%s",
				set.specField, field, i, shorten(text), didYouMean(text, standardResources))
		}
	}
}
