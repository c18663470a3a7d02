package journal

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/store/memory"
)

// A filler gives every field within a value a content of its own, so that a new field is tested as soon as it is declared.
type filler struct {
	count int
	// fixed has the values of the types that cannot take just any content.
	fixed []any
}

func filled[T any](fixed ...any) *T {
	value := new(T)
	f := filler{fixed: append(fixed, fleet.Threshold{Percent: 5})}
	f.fill(reflect.ValueOf(value).Elem())
	return value
}

func (f *filler) fill(v reflect.Value) {
	f.count++
	special := []any{fleet.NewCPUSet(f.count), time.Unix(int64(f.count), 0), fleet.Resources{{Resource: fleet.ResourceMemory, Value: int64(f.count)}}}
	for _, value := range append(special, f.fixed...) {
		if reflect.TypeOf(value) == v.Type() {
			v.Set(reflect.ValueOf(value))
			return
		}
	}
	next := func(of reflect.Type) reflect.Value {
		value := reflect.New(of).Elem()
		f.fill(value)
		return value
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			f.fill(v.Field(i))
		}
	case reflect.Array:
		f.fill(v.Index(0))
	case reflect.Pointer:
		v.Set(next(v.Type().Elem()).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, next(v.Type().Elem())))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(next(v.Type().Key()), next(v.Type().Elem()))
	case reflect.String:
		v.SetString(fmt.Sprint("text", f.count))
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(f.count).Convert(v.Type()))
	}
}

// readBack encodes and decodes a record. Its machine, which is stored apart, is given.
func readBack[R Record](t *testing.T, record R, machine *fleet.Machine) R {
	t.Helper()
	d := newDecoder(memory.New())
	d.machines.Add(fleet.Digest{}, machine)
	decoded, err := d.record(t.Context(), []byte(record.key()), new(marshaller).bytes(record.encode()))
	if err != nil {
		t.Fatal(err)
	}
	return decoded.(R)
}

func checkStored[T any](t *testing.T, written, read T) {
	t.Helper()
	if diff := gocmp.Diff(written, read,
		gocmp.Transformer("text", fleet.CPUSet.String), gocmp.Comparer((*fleet.Workload).Equal),
		gocmp.Comparer(func(a, b *fleet.Inventory) bool { return a.Encoded == b.Encoded }),
		gocmp.Comparer(func(a, b *fleet.Machine) bool { return a == b }),
	); diff != "" {
		t.Errorf("a field is not stored (-written +read):\n%s", diff)
	}
}

func TestEveryFieldOfAReservationIsStored(t *testing.T) {
	group := &pb.Group{Resources: map[string]string{"cpu": "1"}}
	workload, err := convert.Workload("lab", &pb.Workload{Groups: []*pb.Group{group, group}})
	if err != nil {
		t.Fatal(err)
	}
	r := filled[fleet.Reservation](workload, fleet.Key{Namespace: "lab", Name: "job"})
	r.Members[0].Group, r.Waiting.Earmark[0].Group, r.Eviction.To[0].Group = 1, 1, 1
	checkStored(t, r, readBack(t, Reservation{r}, nil).Reservation)
}

func TestEveryFieldOfARepackPlanIsStored(t *testing.T) {
	workload, err := convert.Workload("lab", &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "1"}}}})
	if err != nil {
		t.Fatal(err)
	}
	p := filled[fleet.RepackPlan](workload, fleet.Key{Namespace: "lab", Name: "job"})
	p.Moves[0].From.Group, p.Moves[0].To.Group, p.Slots[0][0].Group = 0, 0, 0
	checkStored(t, p, readBack(t, RepackPlan{p}, nil).RepackPlan)
}

func TestEveryFieldOfANodesLayersIsStored(t *testing.T) {
	machine := fleettest.Machine("cpu=4 memory=8Gi")
	inventory, err := dra.Decode(`{"pools": [{"driver": "gpu.example.com", "name": "p", "devices": [{"name": "g0"}]}]}`)
	if err != nil {
		t.Fatal(err)
	}
	layers := *filled[fleet.Layers](machine, inventory)
	checkStored(t, layers, readBack(t, &Node{Node: &fleet.Node{Layers: layers}}, machine).Layers)
}

func TestEveryFieldOfTheOtherRecordsIsStored(t *testing.T) {
	for _, record := range []Record{*filled[Epoch](), *filled[Quota](), filled[Namespace](), filled[DepartedNode](), filled[MemoryGroups](), *filled[RepackProgress]()} {
		checkStored(t, record, readBack(t, record, nil))
	}
}
