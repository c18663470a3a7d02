package manifest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/topoplace/topoplace/service/fleet"
)

// noteDoubts names whatever could make a cluster's answer differ from ours.
func (g *gang) noteDoubts(set podSet) {
	spec := &set.pod.Spec
	notef := func(format string, args ...any) { g.notes.addf(set.object, format, args...) }
	for _, volume := range spec.Volumes {
		// Only sources that can tie a pod to some nodes are decoded.
		if volume.VolumeSource != (corev1.VolumeSource{}) {
			notef("volume %s is not checked, and may limit the nodes", shorten(volume.Name))
		}
	}
	for _, claim := range spec.ResourceClaims {
		notef("resource claim %s is not checked", shorten(claim.Name))
	}
	if resourcehelper.IsPodLevelResourcesSet(set.pod) {
		notef("pod-level resources count toward a node's totals, but are not aligned")
	}
	for _, gate := range spec.SchedulingGates {
		notef("Kubernetes does not schedule it while it has the scheduling gate %s", shorten(gate.Name))
	}
	if spec.RuntimeClassName != nil && spec.Overhead == nil && set.pod.UID == "" {
		notef("any overhead and node selector of RuntimeClass %s are not applied", shorten(*spec.RuntimeClassName))
	}
	if spec.NodeName != "" && set.pod.Status.Phase != "" {
		notef("it is already bound to %s, so no other node is considered", shorten(spec.NodeName))
	}
	g.noteAnnotations(set)
	g.noteResources(set, "initContainers", spec.InitContainers)
	g.noteResources(set, "containers", spec.Containers)
}

func (g *gang) noteAnnotations(set podSet) {
	annotations := set.pod.Annotations
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		// A domain is the likeliest thing to be added to our prefix.
		meant := didYouMean(strings.Replace(key, ".io/", "/", 1), ownAnnotations)
		if meant != "" && !slices.Contains(ownAnnotations, key) {
			g.notes.addf(set.object, "annotation %s is unknown%s", shorten(key), meant)
		}
	}
	if value, ok := annotations[tutorialAnnotation]; ok && value != tutorialValue {
		g.notes.addf(set.object, "annotation %s is read only with the value %s; use %s", tutorialAnnotation, tutorialValue, AlignmentAnnotation)
	}
	for _, key := range ownAnnotations {
		if _, ok := set.pod.Labels[key]; ok {
			g.notes.addf(set.object, "%s has no effect as a label; make it an annotation", key)
		}
	}
}

var standardResources = []string{fleet.ResourceCPU, fleet.ResourceMemory, fleet.ResourceEphemeralStorage}

func (g *gang) noteResources(set podSet, field string, containers []corev1.Container) {
	for i, c := range containers {
		asked := overlay(c.Resources.Limits, c.Resources.Requests)
		if memory := asked.Memory(); memory.Sign() > 0 && memory.CmpInt64(1<<20) < 0 {
			g.notes.addf(set.object, "%s.%s[%d].resources: a memory of %s is less than a mebibyte; mebibytes are Mi and gibibytes are Gi",
				set.specField, field, i, memory)
		}
		for _, name := range slices.Sorted(maps.Keys(asked)) {
			text := string(name)
			if strings.Contains(text, "/") || fleet.IsHugepages(text) || slices.Contains(standardResources, text) {
				continue
			}
			g.notes.addf(set.object, "%s.%s[%d].resources: Kubernetes has no resource %s%s",
				set.specField, field, i, shorten(text), didYouMean(text, standardResources))
		}
	}
}
