//go:build e2e

package kube_test

import (
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// shape is a kind of pod, and how common it is.
type shape struct {
	name, policy string
	weight       int
	spec         corev1.PodSpec
}

// guaranteed makes a container from pairs of a resource and a quantity.
func guaranteed(name, amounts string) corev1.Container {
	limits, words := corev1.ResourceList{}, strings.Fields(amounts)
	for i := 0; i < len(words); i += 2 {
		limits[corev1.ResourceName(words[i])] = resource.MustParse(words[i+1])
	}
	return corev1.Container{Name: name, Image: "none", Resources: corev1.ResourceRequirements{Limits: limits}}
}

func single(amounts string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{guaranteed("main", amounts)}}
}

func shapesFor(policy string) []shape {
	withInit := single("cpu 2 memory 4Gi")
	withInit.InitContainers = []corev1.Container{guaranteed("fetch", "cpu 10 memory 2Gi")}
	withInit.InitContainers[0].Command = []string{"true"}
	withSidecar := single("cpu 6 memory 16Gi nvidia.com/gpu 1")
	withSidecar.InitContainers = []corev1.Container{guaranteed("proxy", "cpu 2 memory 1Gi")}
	withSidecar.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	burstable := single("cpu 1 memory 1Gi")
	burstable.Containers[0].Resources = corev1.ResourceRequirements{Requests: burstable.Containers[0].Resources.Limits}

	shapes := []shape{
		{"cpu2", policy, 12, single("cpu 2 memory 4Gi")},
		{"cpu6", policy, 14, single("cpu 6 memory 12Gi")},
		{"cpu14", policy, 14, single("cpu 14 memory 24Gi")},
		{"cpu24", policy, 8, single("cpu 24 memory 48Gi")},
		{"gpu1", policy, 12, single("cpu 4 memory 16Gi nvidia.com/gpu 1")},
		{"gpu2", policy, 10, single("cpu 12 memory 32Gi nvidia.com/gpu 2 example.com/nic 1")},
		{"gpu3", policy, 4, single("cpu 8 memory 32Gi nvidia.com/gpu 3")},
		{"memory", policy, 6, single("cpu 500m memory 60Gi")},
		{"init", policy, 6, withInit},
		{"sidecar", policy, 6, withSidecar},
		{"burstable", policy, 7, burstable},
	}
	if policy == "restricted" {
		shapes = append(shapes, shape{"both-sockets", policy, 1, single("cpu 72 memory 300Gi nvidia.com/gpu 6")})
	}
	for i := range shapes {
		shapes[i].spec.NodeSelector = map[string]string{policyLabel: policy}
	}
	return shapes
}

func draw(random *rand.Rand, shapes []shape) shape {
	total := 0
	for _, s := range shapes {
		total += s.weight
	}
	left := random.IntN(total)
	for _, s := range shapes {
		if left -= s.weight; left < 0 {
			return s
		}
	}
	panic("the weights do not add up")
}

func newPod(name, scheduler string, spec corev1.PodSpec) *corev1.Pod {
	spec.SchedulerName, spec.RestartPolicy, spec.DNSPolicy = scheduler, corev1.RestartPolicyNever, corev1.DNSDefault
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: workSpace}, Spec: spec,
	}
}
