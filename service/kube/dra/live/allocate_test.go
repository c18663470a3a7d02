package live

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// claimOf returns a claim for one GPU, which has that device of the node "n" unless it is empty.
func claimOf(name, device string, ours bool) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)}}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "r", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: dratest.GPUs}}}
	if device != "" {
		claim.Status.Allocation = &resourceapi.AllocationResult{}
		claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{{Request: "r", Driver: dratest.GPUs, Pool: "n", Device: device}}
	}
	if ours {
		claim.Annotations = map[string]string{allocatedAnnotation: "n"}
	}
	return claim
}

func TestAMembersDevicesAreCheckedUntilItsPodIsBound(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default"}}
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("own")}}
	asked := must(dra.ClaimProto(&claimOf("own", "", false).Spec))
	asked.Name = "gpu"
	m := &fleet.Member{Node: "n", Workload: must(convert.Workload("default", &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "1"}, Claims: []*pb.Claim{asked}}}}))}
	m.Claims = []fleet.ClaimAllocation{{Name: "gpu", Devices: []fleet.ClaimedDevice{{DeviceRef: dra.Ref(dratest.GPUs, "n", "g0")}}}}
	pool := dra.PoolOn("n", []*resourceapi.ResourceSlice{dratest.Slice("n", dratest.GPUs, dratest.Device("g0", "a", 1), dratest.Device("g1", "a", 1))})
	usual, reserved := dra.Classes{dratest.GPUs: nil}, claimOf("own", "g0", true)
	reserved.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods"}}
	for _, tc := range []struct {
		name    string
		own     *resourceapi.ResourceClaim
		other   string
		classes dra.Classes
		lost    bool
	}{
		{"free", claimOf("own", "", false), "g1", usual, false},
		{"taken before it is written", claimOf("own", "", false), "g0", usual, true},
		{"written", claimOf("own", "g0", true), "g1", usual, false},
		{"taken as it was written", claimOf("own", "g0", true), "g0", usual, true},
		{"to be written anew", claimOf("own", "g1", true), "", usual, false},
		{"allocated otherwise by another", claimOf("own", "g1", false), "", usual, true},
		{"too late to change", reserved, "g0", usual, false},
		{"its class has been deleted", claimOf("own", "", false), "g1", nil, true},
	} {
		d := must(New(nil, nil, Options{}))
		for _, claim := range []*resourceapi.ResourceClaim{tc.own, claimOf("other", tc.other, false)} {
			must(claim, d.claims.GetStore().Add(claim))
		}
		layers := fleettest.TotalsNode("n", "cpu=4 memory=4Gi", "").Layers
		layers.DRA = &fleet.DRA{Inventory: must(dra.Description{Classes: tc.classes, Pools: []dra.Pool{pool}}.Inventory(nil))}
		if got := d.Lost(pod, m, fleettest.State(layers)); got != tc.lost {
			t.Errorf("%s: lost is %v", tc.name, got)
		}
	}
}
