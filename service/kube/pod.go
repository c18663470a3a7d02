package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

// staticUIDAnnotation, on a static pod's mirror, holds the UID that the kubelet uses.
const staticUIDAnnotation = "kubernetes.io/config.hash"

func keyOf(pod *corev1.Pod) fleet.Key { return fleet.Key{Namespace: pod.Namespace, Name: pod.Name} }

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// rejection returns the kubelet's reason, if it turned the pod away for want of room.
func rejection(pod *corev1.Pod) string {
	reason := pod.Status.Reason
	if slices.Contains([]string{"TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"}, reason) || strings.HasPrefix(reason, "OutOf") {
		return reason
	}
	return ""
}

// describePod gives the same workload before and after the pod is bound.
//
// Where a rule or label is more than the ledger takes, it goes without them
// all: the scheduler has applied them, and the pod's resources must still count.
func describePod(pod *corev1.Pod) (ledger.Pod, error) {
	described := ledger.Pod{Key: keyOf(pod), UID: string(pod.UID), Node: pod.Spec.NodeName, Terminating: pod.DeletionTimestamp != nil}
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		described.StaticUID = pod.Annotations[staticUIDAnnotation]
	}
	workload := manifest.PodWorkload(pod)
	group := workload.Groups[0]
	group.NodeName = ""
	var err error
	if described.Workload, err = convert.Workload(pod.Namespace, workload); err == nil {
		return described, nil
	}
	group.Labels, group.NodeSelector, group.Affinity, group.TopologySpreadConstraints = nil, nil, nil, nil
	described.Workload, err = convert.Workload(pod.Namespace, workload)
	return described, err
}
