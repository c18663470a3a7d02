package sync

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
)

// staticUIDAnnotation, on a static pod's mirror, holds the UID that the kubelet uses.
const staticUIDAnnotation = "kubernetes.io/config.hash"

// KeyOf names a pod.
func KeyOf(pod *corev1.Pod) fleet.Key { return fleet.Key{Namespace: pod.Namespace, Name: pod.Name} }

// Finished reports whether a pod has succeeded or failed.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsPending reports whether a pod still waits to be bound.
func IsPending(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && !Finished(pod) }

// IsBare reports whether a pod has no controller, so that nothing would make it again.
func IsBare(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) == nil }

// BelongsToItsNode reports whether a pod is static or a DaemonSet's.
func BelongsToItsNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	controller := metav1.GetControllerOfNoCopy(pod)
	return mirror || controller != nil && controller.Kind == "DaemonSet"
}

// IsClaim reports whether a volume may have to be provisioned before its pod is bound.
func IsClaim(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }

// rejection returns the kubelet's reason, if it turned the pod away for want of room.
func rejection(pod *corev1.Pod) string {
	reason := pod.Status.Reason
	if slices.Contains([]string{"TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"}, reason) || strings.HasPrefix(reason, "OutOf") {
		return reason
	}
	return ""
}

// DescribePod converts a pod. Its workload is the same before and after the pod is bound.
//
// If the pod's rules or labels exceed the ledger's limits, they are all left out.
// kube-scheduler has applied them, and the pod's resources must still count.
func (s *Syncer) DescribePod(pod *corev1.Pod) (pods.Pod, error) { return s.describe(pod, false) }

// Request returns what is to be reserved for a pod that is not bound.
func (s *Syncer) Request(pod *corev1.Pod) (*fleet.Workload, error) {
	described, err := s.describe(pod, true)
	return described.Workload, err
}

func (s *Syncer) describe(pod *corev1.Pod, inCluster bool) (pods.Pod, error) {
	described := pods.Pod{Key: KeyOf(pod), UID: string(pod.UID), Node: pod.Spec.NodeName, Terminating: pod.DeletionTimestamp != nil, Bare: IsBare(pod)}
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		described.StaticUID = pod.Annotations[staticUIDAnnotation]
	}
	workload := manifest.PodWorkload(pod)
	group := workload.Groups[0]
	group.NodeName, group.InCluster = "", inCluster
	// A bound pod has its devices, whether or not its claims can be read.
	if err := manifest.AddClaims(group, pod, s.Devices.Resolve); err != nil && inCluster {
		return described, err
	}
	converted, err := convert.Workload(pod.Namespace, workload)
	if err != nil {
		group.Labels, group.NodeSelector, group.Affinity, group.TopologySpreadConstraints = nil, nil, nil, nil
		if !inCluster {
			group.Claims = nil
		}
		converted, err = convert.Workload(pod.Namespace, workload)
	}
	described.Workload = converted
	return described, err
}
