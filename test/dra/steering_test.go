//go:build e2e

package dra_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/test/rig"
)

const steeredNode = "steered"

// newTemplate asks for a GPU and a NIC, and does not say that they should be close.
func newTemplate() *resourceapi.ResourceClaimTemplate {
	template := &resourceapi.ResourceClaimTemplate{
		TypeMeta: metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceClaimTemplate"}, ObjectMeta: metav1.ObjectMeta{Name: "pair", Namespace: "default"},
	}
	template.Spec.Spec.Devices = resourceapi.DeviceClaim{
		Requests: []resourceapi.DeviceRequest{
			{Name: "gpu", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: dratest.GPUs}},
			{Name: "nic", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: dratest.NICs}},
		},
		Config: []resourceapi.DeviceClaimConfiguration{{Requests: []string{"gpu"}, DeviceConfiguration: resourceapi.DeviceConfiguration{
			Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: dratest.GPUs, Parameters: runtime.RawExtension{Raw: []byte(`{"mode":"fast"}`)}},
		}}},
	}
	return template
}

func pairPod(name string) *corev1.Pod {
	return newPod(name, kube.DefaultSchedulerName, steeredNode, corev1.PodResourceClaim{ResourceClaimTemplateName: new("pair")})
}

// testSteering has a node whose NICs are listed in the reverse order of their GPUs, so that the first that fit are never close.
func (s *site) testSteering(t *testing.T) {
	const pairs = 6
	gpus, nics := dratest.Slice(steeredNode, dratest.GPUs), dratest.Slice(steeredNode, dratest.NICs)
	for i := range pairs {
		gpus.Spec.Devices = append(gpus.Spec.Devices, dratest.Device(fmt.Sprint("g", i), fmt.Sprint("pci0000:", i), 80))
		nics.Spec.Devices = slices.Insert(nics.Spec.Devices, 0, dratest.Device(fmt.Sprint("n", i), fmt.Sprint("pci0000:", i), 1))
	}
	create(t, s, newNode(t, steeredNode))
	create(t, s, gpus, nics)
	create(t, s, newTemplate())
	rig.Eventually(t, "the node's devices", func() error { return s.checkPublished(t, steeredNode) })

	create(t, s, pairPod("single"))
	s.awaitPaired(t, "single")

	shared := &resourceapi.ResourceClaim{TypeMeta: metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceClaim"},
		ObjectMeta: metav1.ObjectMeta{Name: "ours", Namespace: "default"}, Spec: newTemplate().Spec.Spec}
	create(t, s, shared)
	sharer := func(name string) *corev1.Pod {
		return newPod(name, kube.DefaultSchedulerName, steeredNode, corev1.PodResourceClaim{ResourceClaimName: &shared.Name})
	}
	create(t, s, sharer("sharer-0"), sharer("sharer-1"))
	s.awaitPaired(t, "sharer-0", "sharer-1")

	var gang []*corev1.Pod
	for i := range 3 {
		gang = append(gang, pairPod(fmt.Sprint("gang-", i)))
		gang[i].Annotations = map[string]string{manifest.GangAnnotation: "three", manifest.GangSizeAnnotation: "3"}
	}
	create(t, s, gang...)
	s.awaitPaired(t, "gang-0", "gang-1", "gang-2")

	// One pair is left for two pods. The other gets that of a pod which ends, across a restart.
	create(t, s, pairPod("early"))
	s.awaitPaired(t, "early")
	create(t, s, pairPod("late"))
	s.server.Kill()
	s.deletePod(t, "single")
	s.server.Start()
	s.awaitPaired(t, "late")

	// Without its scheduler a pod gets its devices and is never bound. Once it is deleted they are taken back.
	for _, name := range []string{"sharer-0", "sharer-1"} {
		s.deletePod(t, name)
	}
	rig.Eventually(t, "Kubernetes to free the shared claim", func() error { return s.checkAllocated(t, shared.Name, false) })
	s.steered.Kill()
	create(t, s, sharer("unbound"))
	rig.Eventually(t, "the allocation", func() error { return s.checkAllocated(t, shared.Name, true) })
	s.deletePod(t, "unbound")
	rig.Eventually(t, "the allocation to be taken back", func() error { return s.checkAllocated(t, shared.Name, false) })
}

func (s *site) checkAllocated(t *testing.T, name string, want bool) error {
	claim := s.claims(t)[name]
	if (claim.Status.Allocation != nil) != want || slices.Contains(claim.Finalizers, resourceapi.Finalizer) != want {
		return errors.New(toJSON(t, claim))
	}
	return nil
}

// awaitPaired waits until pods are bound, each with a GPU and the NIC beside it, as the ledger has them.
func (s *site) awaitPaired(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		var pod *corev1.Pod
		rig.Eventually(t, "the binding of "+name, func() error {
			if pod = s.pods(t)[name]; pod.Spec.NodeName == "" {
				return fmt.Errorf("it has the conditions %v", pod.Status.Conditions)
			}
			return nil
		})
		claim := s.claims(t)[manifest.ClaimName(pod, pod.Spec.ResourceClaims[0])]
		devices := devicesOf(claim)
		if len(devices) != 2 || strings.TrimPrefix(devices[0], dratest.GPUs+"=steered/g") != strings.TrimPrefix(devices[1], dratest.NICs+"=steered/n") {
			t.Errorf("%s has %v, want a GPU with its own NIC", name, devices)
		}
		if config := claim.Status.Allocation.Devices.Config; len(config) != 1 || !slices.Contains(claim.Finalizers, resourceapi.Finalizer) {
			t.Errorf("%s has the configuration %v and the finalizers %v", name, config, claim.Finalizers)
		}
	}
	rig.Eventually(t, "the pods' devices in the ledger", func() error { return s.checkRecorded(t) })
	s.checkOwners(t)
}
