package dra_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
	"github.com/topoplace/topoplace/service/server/servertest"
)

type site struct {
	*servertest.Server
	t *testing.T
}

// cluster has the nodes a and b, with two and four GPUs, and one without any.
func cluster() (dump string) {
	for _, class := range dratest.Classes() {
		dump += string(must(json.Marshal(class))) + "\n---\n"
	}
	for name, gpus := range map[string]int{"a": 2, "b": 4, "bare": 0} {
		slice := dratest.Slice(name, dratest.GPUs)
		for i := range gpus {
			slice.Spec.Devices = append(slice.Spec.Devices, dratest.Device(fmt.Sprint("g", i), "pci0000:10", 80))
		}
		dump += fmt.Sprintf("{kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}}, status: {allocatable: {cpu: %d, memory: 64Gi, pods: 110}}}\n---\n%s\n---\n",
			name, 4*gpus+1, must(json.Marshal(slice)))
	}
	return dump
}

func newSite(t *testing.T, dump string) site {
	s := site{servertest.Start(t), t}
	s.load(dump)
	return s
}

func (s site) load(dump string) *pb.ImportResponse {
	return must(s.Client.Import(s.t.Context(), &pb.ImportRequest{Manifest: dump, Source: "prod"}))
}

func describe(members []*pb.Member) string {
	var ids []string
	for _, m := range members {
		for _, d := range m.GetContainers()[0].GetDevices() {
			ids = append(ids, d.GetId())
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// expect reserves a group, and compares its devices, or a part of the error.
func (s site) expect(name, group, want string) {
	s.t.Helper()
	r, err := s.Client.Reserve(s.t.Context(), &pb.ReserveRequest{Name: name, Workload: workloadProto(group)})
	if got := describe(r.GetMembers()); err == nil && got != want || err != nil && (want == "" || !strings.Contains(err.Error(), want)) {
		s.t.Errorf("%s: got %q and %v, want %q", name, got, err, want)
	}
}

func (s site) release(name string) {
	must(s.Client.Release(s.t.Context(), &pb.ReleaseRequest{Name: name}))
}

func (s site) expectHeld(resource, want string) {
	s.t.Helper()
	if got := must(s.Client.ListQuotas(s.t.Context(), &pb.ListQuotasRequest{})).GetQuotas()[0].GetUsed()[resource]; got != want {
		s.t.Errorf("the namespace holds %q of %s, want %q", got, resource, want)
	}
}

func (s site) setQuota(resource, hard string) {
	must(s.Client.SetQuota(s.t.Context(), &pb.SetQuotaRequest{Namespace: "default", Hard: map[string]string{resource: hard}}))
}

func TestClaimsArePackedCountedAndKept(t *testing.T) {
	s := newSite(t, cluster())
	s.expect("first", claiming("GPUS"), "a/g0")
	s.Restart()
	s.expect("second", claiming("GPUS"), "a/g1")
	if got := must(s.Client.GetCapacity(t.Context(), &pb.GetCapacityRequest{Workload: workloadProto(claiming("GPUS, count: 2"))})); got.GetSlots() != 2 {
		t.Errorf("got %d slots, want 2", got.GetSlots())
	}
	if n := must(s.Client.GetNode(t.Context(), &pb.GetNodeRequest{Name: "a"})); n.GetFree()[dratest.GPUs] != "0" || len(n.GetPublishedDevices()) != 2 {
		t.Errorf("got %v, want two devices and none free", n)
	}
	s.setQuota(dratest.GPUs, "3")
	s.expect("over", claiming("GPUS, count: 2"), "already holds 2 of its quota of 3")
	s.expect("all", claiming("GPUS, allocationMode: All"), "already holds 2 of its quota of 3")
	s.release("first")
	s.expect("third", claiming("GPUS, count: 2"), "b/g0 b/g1")
}

func TestADeviceCountsUnderTheAgentsNameToo(t *testing.T) {
	hardware, all := linkedHardware()
	s := newSite(t, cluster()+"{kind: Node, metadata: {name: n}}\n---\n"+string(must(json.Marshal(all))))
	must(s.Client.ReportNode(t.Context(), &pb.ReportNodeRequest{Name: "n", Machine: convert.MachineProto(&hardware)}))
	s.setQuota(fleettest.GPU, "7")
	s.expect("claimed", claiming("GPUS, count: 6"), "n/gpu0 n/gpu1 n/gpu2 n/gpu3 n/gpu4 n/gpu5")
	s.Restart()
	s.expectHeld(fleettest.GPU, "6")
	s.expect("granted", "resources: {nvidia.com/gpu: '1'}", "gpu6")
	s.expect("over", "nodeName: 'n', "+claiming("GPUS"), "already holds 7 of its quota of 7")
}

func TestASharedClaimStaysOnOneNodeAndIsChargedOnce(t *testing.T) {
	s := newSite(t, cluster())
	s.setQuota(dratest.GPUs, "1")
	shared := strings.Replace(claiming("GPUS"), "name: c,", "name: c, sharedName: ours,", 1)
	// Only b has the CPUs for five.
	s.expect("five", "count: 5, "+shared, "b/g0 b/g0 b/g0 b/g0 b/g0")
	s.expect("later", "resources: {cpu: '1'}, claims: [{name: x, sharedName: ours}]", "b/g0")
	s.expect("elsewhere", "nodeName: a, "+shared, "the shared claim ours is allocated on another node")
	s.release("five")
	s.expectHeld(dratest.GPUs, "1")
	s.Restart()
	s.expectHeld(dratest.GPUs, "1")
	s.release("later")
	s.expect("anew", "nodeName: a, "+shared, "a/g0")
}

func TestAWaiterEarmarksItsDevicesAndPreempts(t *testing.T) {
	s := newSite(t, cluster())
	s.expect("small", claiming("GPUS, count: 2"), "a/g0 a/g1")
	s.expect("blocker", claiming("GPUS"), "b/g0")
	large := workloadProto(claiming("GPUS, count: 4"))
	large.Priority = 1
	if victims := must(s.Client.Place(t.Context(), &pb.PlaceRequest{Workload: large, Preempt: true})).GetVictims(); len(victims) != 1 || victims[0].GetName() != "blocker" {
		t.Errorf("got the victims %v, want the blocker", victims)
	}
	must(s.Client.Reserve(t.Context(), &pb.ReserveRequest{Name: "large", Workload: large, Wait: true}))
	s.expect("jumper", claiming("GPUS"), "earmarked")
	s.release("blocker")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		r := must(s.Client.GetReservation(t.Context(), &pb.GetReservationRequest{Name: "large"}))
		if describe(r.GetMembers()) == "b/g0 b/g1 b/g2 b/g3" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the waiter is still %v", r)
		}
	}
}

const (
	dumpedClaim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s},
  spec: {devices: {requests: [{name: g, exactly: {deviceClassName: gpu.example.com}}], config: [{opaque: {driver: d, parameters: {token: secret}}}]}},
  status: {allocation: {devices: {results: [{request: g, driver: gpu.example.com, pool: b, device: %s}]}}}}
---
`
	dumpedPod = `{kind: Pod, metadata: {name: p}, spec: {nodeName: b, resourceClaims: [{name: c, resourceClaimTemplateName: t}], containers: [{name: main}]},
  status: {resourceClaimStatuses: [{name: c, resourceClaimName: p-c}]}}
---
`
)

func TestADumpsClaimsHoldTheirDevices(t *testing.T) {
	dump := cluster() + fmt.Sprintf(dumpedClaim, "podless", "g0") + fmt.Sprintf(dumpedClaim, "p-c", "g2") + dumpedPod
	s := newSite(t, dump)
	if before, again := s.load(dump), s.load(dump); again.GetRevision() != before.GetRevision() || again.GetDevices().GetUnchanged() != 2 {
		t.Errorf("importing again gave %v after %v", again, before)
	}
	s.Restart()
	if got := describe(must(s.Client.GetReservation(t.Context(), &pb.GetReservationRequest{Name: "p"})).GetMembers()); got != "b/g2" {
		t.Errorf("the pod has %q, want b/g2", got)
	}
	s.expect("rest", "nodeName: b, "+claiming("GPUS, count: 2"), "b/g1 b/g3")
	s.expect("joiner", "resources: {cpu: '1'}, claims: [{name: x, sharedName: podless}]", "b/g0")
	s.release("joiner")

	s.load(cluster() + fmt.Sprintf(dumpedClaim, "p-c", "g1") + dumpedPod)
	if got := must(s.Client.GetReservation(t.Context(), &pb.GetReservationRequest{Name: "rest"})).GetMembers()[0].GetDegraded(); len(got) != 1 || !strings.Contains(got[0], "also held") {
		t.Errorf("got %q, want a conflict with the pod", got)
	}
	s.load(cluster())
	s.expect("freed", "nodeName: b, "+claiming("GPUS, count: 2"), "b/g0 b/g2")
}

func TestManifestsBringTheirClaims(t *testing.T) {
	s := newSite(t, cluster())
	const (
		job = `{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {parallelism: 2, template: {spec: {
  resourceClaims: [{name: c, resourceClaimTemplateName: t}], containers: [{name: main, resources: {claims: [{name: c}]}}]}}}}
---
`
		template = "{apiVersion: resource.k8s.io/%s, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {requests: [{name: g, %s}]}}}}\n---\n"
		ownClass = `{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: own}, spec: {selectors: [{cel: {expression: 'device.driver.startsWith("gpu")'}}]}}`
	)
	for manifest, want := range map[string]string{
		job + fmt.Sprintf(template, "v1", "exactly: {deviceClassName: gpu.example.com}"):              "a/g0 a/g1",
		job + fmt.Sprintf(template, "v1beta1", "deviceClassName: gpu.example.com, count: '2'"):        "a/g0 a/g1 b/g0 b/g1",
		job + fmt.Sprintf(template, "v1", "exactly: {deviceClassName: own}") + ownClass:               "a/g0 a/g1",
		job + fmt.Sprintf(template, "v1", "exactly: {deviceClassName: own}"):                          "DeviceClass own, which is not known",
		job + fmt.Sprintf(template, "v1", "exactly: {deviceClassName: gpu.example.com, count: 1e12}"): "count",
		job: "ResourceClaimTemplate t is not in the manifest",
	} {
		answer, err := s.Client.Place(t.Context(), &pb.PlaceRequest{Manifest: manifest})
		if got := fmt.Sprint(describe(answer.GetMembers()), answer.GetNoFit(), err); !strings.Contains(got, want) {
			t.Errorf("%s\ngot %s, want %s", manifest, got, want)
		}
	}
}
