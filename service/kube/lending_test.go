package kube_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

func borrower(name, milliCPU string) *corev1.Pod {
	p := pod(name, "1")
	p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{manifest.ReclaimableMilliCPU: resource.MustParse(milliCPU)}
	return p
}

func TestReclaimablePodIsEvictedForOrdinaryOnes(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	batch := borrower("batch", "12000")
	b.passes(batch, "a", "a")
	b.bind(batch, "a")
	b.has("batch:active@a")
	b.refuses(borrower("second", "4000"), "reclaimable", "a")
	service := pod("service", "6")
	b.passes(service, "a", "a")
	b.await("evictions", b.evicted, "batch")
}

func TestGangOfReclaimablePods(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	first, second := inGang(borrower("first", "12000"), "batch", 2), inGang(borrower("second", "12000"), "batch", 2)
	b.put("pods", first)
	b.put("pods", second)
	b.await("what is lent", func() string {
		a, b := b.snapshot().Nodes[0], b.snapshot().Nodes[1]
		return a.Used.Requested.String() + ", " + b.Used.Requested.String()
	}, "reclaimable-cpu=12, reclaimable-cpu=12")
}

func TestTheAnnotationAloneMakesNoLiveGangReclaimable(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	for _, name := range []string{"first", "second"} {
		p := inGang(pod(name, "2"), "batch", 2)
		p.Annotations["topoplace/reclaimable"] = "true"
		b.put("pods", p)
	}
	b.tells("first", "ask for topoplace/reclaimable-millicpu")
}
