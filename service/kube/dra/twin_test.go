package dra_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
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

// withSlices returns an empty node that also has some slices, and the usual classes.
func withSlices(n *fleet.NodeState, all ...*resourceapi.ResourceSlice) *fleet.NodeState {
	description, byPool := dra.Description{Classes: dra.Classes{}}, map[string][]*resourceapi.ResourceSlice{}
	for _, class := range dratest.Classes() {
		description.Classes.Add(class)
	}
	for _, slice := range all {
		byPool[dra.PoolKey(slice)] = append(byPool[dra.PoolKey(slice)], slice)
	}
	for _, pool := range byPool {
		description.Pools = append(description.Pools, dra.PoolOn(n.Name, pool))
	}
	layers := n.Layers
	if inventory := must(description.Inventory(nil)); inventory != nil {
		layers.DRA = &fleet.DRA{Inventory: inventory}
	}
	return fleettest.State(layers)
}

type classLister []*resourceapi.DeviceClass

func (l classLister) List() ([]*resourceapi.DeviceClass, error) { return l, nil }

func (l classLister) Get(name string) (*resourceapi.DeviceClass, error) {
	return l[slices.IndexFunc(l, func(c *resourceapi.DeviceClass) bool { return c.Name == name })], nil
}

// TestFitAgreesWithTheLibraryOnUnchangedObjects checks all that is done to a problem before the library sees it.
func TestFitAgreesWithTheLibraryOnUnchangedObjects(t *testing.T) {
	features := structured.Features{PrioritizedList: true, PartitionableDevices: true, DeviceTaints: true, ConsumableCapacity: true}
	programs := cel.NewCache(100, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	verdicts := map[bool]int{}
	for seed := range 100 {
		g := dratest.Generator{Rand: fleettest.Rand(seed)}
		all := g.Slices("n")
		n := withSlices(fleettest.TotalsNode("n", "cpu=64 memory=64Gi", ""), all...)
		state := structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID](), AggregatedCapacity: structured.NewConsumedCapacityCollection()}
		permits := func(claim *resourceapi.ResourceClaim, among []*resourceapi.ResourceSlice) bool {
			library := must(structured.NewAllocator(t.Context(), features, state, classLister(dratest.Classes()), among, programs))
			results, err := library.Allocate(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, []*resourceapi.ResourceClaim{claim})
			return err == nil && results != nil
		}
		for step := range 8 {
			claim := g.Claim("c")
			where := fmt.Sprintf("seed %d, step %d, %s", seed, step, must(json.Marshal(claim.Spec)))
			request := must(dra.ClaimProto(&claim.Spec))
			request.Name = "c"
			w := must(convert.Workload("", &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "1"}, Claims: []*pb.Claim{request}}}}))
			m, refusal := fleettest.Member(n, fmt.Sprint(step), w)
			want := permits(claim, all)
			verdicts[want]++
			if want != (refusal == nil) || want && fit.Room(n, w.Groups[0].Shape) == 0 {
				t.Fatalf("%s: the library says %t, and we say %+v with room for %d", where, want, refusal, fit.Room(n, w.Groups[0].Shape))
			}
			if !want {
				continue
			}
			if !permits(claim, without(all, &m.Claims[0], state)) {
				t.Fatalf("%s: the library does not permit %+v", where, m.Claims)
			}
			result := dra.Result(n.Name, claim, &m.Claims[0], n.Inventory(), func(string) *resourceapi.DeviceClass { return nil })
			for _, r := range result.Devices.Results {
				if id := structured.MakeDeviceID(r.Driver, r.Pool, r.Device); r.ShareID == nil {
					state.AllocatedDevices.Insert(id)
				} else {
					state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, r.ConsumedCapacity))
				}
			}
			n = fit.Add(n, m)
			if losses := fit.Losses(n, m); len(losses) > 0 {
				t.Fatalf("%s: %v", where, losses)
			}
		}
	}
	if min(verdicts[true], verdicts[false]) < 150 {
		t.Errorf("the verdicts %v are too one-sided to prove much", verdicts)
	}
}

// without returns slices that lack the free devices which a claim was not given.
func without(all []*resourceapi.ResourceSlice, claim *fleet.ClaimAllocation, state structured.AllocatedState) (fewer []*resourceapi.ResourceSlice) {
	for _, slice := range all {
		slice = slice.DeepCopy()
		slice.Spec.Devices = slices.DeleteFunc(slice.Spec.Devices, func(d resourceapi.Device) bool {
			return !claim.Holds(dra.Ref(slice.Spec.Driver, "n", d.Name)) && !state.AllocatedDevices.Has(structured.MakeDeviceID(slice.Spec.Driver, "n", d.Name))
		})
		fewer = append(fewer, slice)
	}
	return fewer
}

// deviceNames lists what a member claims, without pools.
func deviceNames(m *fleet.Member) string {
	var names []string
	for _, c := range m.Claims {
		for _, d := range c.Devices {
			names = append(names, d.ID[strings.Index(d.ID, "/")+1:])
		}
	}
	return strings.Join(names, " ")
}
