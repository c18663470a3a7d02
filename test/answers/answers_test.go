// Package answers checks that Place, Reserve, slots and repacking plans agree,
// on a real server and for workloads that use every field of the API.
package answers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	resourceapi "k8s.io/api/resource/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
	"github.com/topoplace/topoplace/service/server/servertest"
)

const (
	fleets, workloadsPerFleet = 5, 60
	// mostReserved is the largest exact count that is checked by reserving it all.
	mostReserved = 6
	// mostPlanned is the largest count that a plan is asked to raise.
	mostPlanned     = 30
	cappedNamespace = "capped"
)

var nodeNames = []string{"direct-0", "direct-1", "tainted", "cordoned", "kubelet", "totals", "zones"}

func TestEveryCallGivesOneAnswer(t *testing.T) {
	covered := fieldSet{}
	var seen counts
	for seed := range fleets {
		g := generator{fleettest.Rand(seed)}
		s := &site{t: t, Client: servertest.Start(t).Client, seen: &seen}
		s.addNodes(g)
		for i := range workloadsPerFleet {
			s.namespace, s.workload = g.pick("default", "default", cappedNamespace), g.workload()
			s.where = fmt.Sprintf("fleet %d, workload %d in %s: %s", seed, i, s.namespace, protojson.MarshalOptions{}.Format(s.workload))
			covered.addSet(s.workload.ProtoReflect())
			s.compare(g.oneIn(4))
		}
	}
	if missing := covered.missing((&pb.Workload{}).ProtoReflect().Descriptor()); len(missing) > 0 {
		t.Errorf("the generator never sets %v", missing)
	}
	t.Logf("%+v", seen)
	if cases := fleets * workloadsPerFleet; min(seen.fitting, seen.refused, seen.exact) < cases/10 || seen.planned < cases/100 {
		t.Error("some outcome is too rare for the test to prove much")
	}
}

func TestAQuotaOnAnUnknownResourceDrawsAWarning(t *testing.T) {
	s := &site{t: t, Client: servertest.Start(t).Client}
	s.addNodes(generator{fleettest.Rand(0)})
	set, err := s.SetQuota(t.Context(), &pb.SetQuotaRequest{Namespace: "lab", Hard: map[string]string{"cpu": "1", gpu: "1", "ephemeral-storage": "1Gi", "nvidia.com/gpus": "8"}})
	s.must(set, err)
	if got := set.GetWarnings(); len(got) != 1 || !strings.Contains(got[0], "nvidia.com/gpus") {
		t.Errorf("got the warnings %q, want one about nvidia.com/gpus", got)
	}
}

type counts struct{ fitting, refused, exact, planned int }

// site is a server, and the workload that is being asked about.
type site struct {
	*client.Client
	t     *testing.T
	seen  *counts
	names int
	// kept are the reservations that fill the fleet, oldest first.
	kept []*pb.Reservation

	namespace, where string
	workload         *pb.Workload
}

func (s *site) must(_ proto.Message, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s\n%v", s.where, err)
	}
}

func (s *site) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Errorf("%s\n%s", s.where, fmt.Sprintf(format, args...))
}

// addNodes adds a node of each kind, some that are closed to most work, and a quota.
func (s *site) addNodes(g generator) {
	ctx := s.t.Context()
	for i, name := range nodeNames[:5] {
		hardware := fleettest.Hardware("2x cpu=8 threads=2 l3=4 ways=11 memory=16Gi hugepages-1Gi=2Gi gpu=2 nic=1 switches=1 model=a")
		if !g.oneIn(3) {
			hardware = fleettest.RandomHardware(g.Rand).Hardware
		}
		report := &pb.ReportNodeRequest{Name: name, Labels: map[string]string{hostKey: name, "rack": fmt.Sprint("r", i%2)}, MaxPods: sometimes(g, 3, int32(4))}
		switch name {
		case "tainted":
			report.Taints = []*pb.Taint{{Key: "team", Value: "lab", Effect: "NoExecute"}}
		case "kubelet":
			hardware, report.MaxPods = fleettest.Hardware("2x cpu=8 threads=2 memory=16Gi gpu=2 model=a"), 0
			report.Kubelet = &pb.KubeletSettings{
				CpuManagerPolicy: "static", ReservedSystemCpus: "0", TopologyManagerScope: g.pick("container", "pod"),
				TopologyManagerPolicy: g.pick("none", "best-effort", "restricted", "single-numa-node"),
			}
		}
		report.Machine = convert.MachineProto(&hardware)
		s.must(s.ReportNode(ctx, report))
	}
	s.must(s.UpdateNode(ctx, &pb.UpdateNodeRequest{Name: "cordoned", Cordoned: new(true)}))
	const node = `{apiVersion: v1, kind: Node, metadata: {name: %[1]s, labels: {kubernetes.io/hostname: %[1]s, rack: r1}},
  status: {allocatable: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 2, ephemeral-storage: 50Gi, pods: 5}}}
---
`
	const zone = `{name: node-%d, type: Node, resources: [{name: cpu, capacity: 4, allocatable: 4, available: 4},
  {name: nvidia.com/gpu, capacity: 1, allocatable: 1, available: 1}]}`
	zones := `{apiVersion: topology.node.k8s.io/v1alpha2, kind: NodeResourceTopology, metadata: {name: zones},
  attributes: [{name: topologyManagerPolicy, value: single-numa-node}], zones: [` + fmt.Sprintf(zone+", "+zone, 0, 1) + "]}"
	s.must(s.Import(ctx, &pb.ImportRequest{Manifest: fmt.Sprintf(node, "totals") + fmt.Sprintf(node, "zones") + zones}))
	var published []*resourceapi.ResourceSlice
	for _, name := range []string{"direct-0", "kubelet", "totals"} {
		published = append(published, dratest.Generator{Rand: g.Rand}.Slices(name)...)
	}
	classes, errClasses := json.Marshal(dratest.Classes())
	devices, errDevices := json.Marshal(published)
	s.must(nil, cmp.Or(errClasses, errDevices))
	s.must(s.Import(ctx, &pb.ImportRequest{Manifest: string(classes) + string(devices)}))
	s.must(s.SetQuota(ctx, &pb.SetQuotaRequest{Namespace: cappedNamespace, Hard: map[string]string{"cpu": "14", gpu: "4", dratest.GPUs: "4", "ephemeral-storage": "45Gi"}}))
}

// sameMember counts the caveats without comparing them, since they can name the reservation, which Place does not know.
func sameMember(a, b *pb.Member) bool {
	a, b = proto.CloneOf(a), proto.CloneOf(b)
	clear(a.GetCaveats())
	clear(b.GetCaveats())
	return proto.Equal(a, b)
}

// compare asks every call about the workload. With keep, one copy of it stays for later workloads to meet.
func (s *site) compare(keep bool) {
	ctx := s.t.Context()
	placed, err := s.Place(ctx, &pb.PlaceRequest{Namespace: s.namespace, Workload: s.workload})
	s.must(placed, err)
	count, err := s.GetCapacity(ctx, &pb.GetCapacityRequest{Namespace: s.namespace, Workload: s.workload})
	s.must(count, err)
	plan, err := s.PlanRepack(ctx, &pb.PlanRepackRequest{Namespace: s.namespace, Workload: s.workload})
	s.must(plan, err)
	fits, slots := placed.GetFits(), int(count.GetSlots())
	if fits != (slots > 0) || count.GetSlots() > count.GetSlotsByTotals() {
		s.failf("Place says %v, but the count is %v", placed, count)
	}
	if plan.GetSlotsBefore() != count.GetSlots() || fits != (plan.GetComplete() && len(plan.GetMoves()) == 0) || plan.GetComplete() != (plan.GetMessage() == "") {
		s.failf("the count is %v, but the plan is %v", count, plan)
	}

	tries := 1
	if count.GetExact() && slots <= mostReserved {
		tries = slots + 1
		s.seen.exact += min(slots, 1)
	}
	granted := s.reserve(tries)
	switch {
	case len(granted) != min(tries, slots):
		s.failf("%d of %d Reserves were granted, but the count is %v", len(granted), tries, count)
	case fits && !slices.EqualFunc(granted[0].GetMembers(), placed.GetMembers(), sameMember):
		s.failf("Place gave %v, but Reserve %v", placed.GetMembers(), granted[0].GetMembers())
	case fits:
		s.seen.fitting++
	default:
		s.seen.refused++
	}
	if keep && len(granted) > 0 {
		s.kept, granted = append(s.kept, granted[0]), granted[1:]
	}
	s.release(granted...)
	s.checkPlan()
}

// checkPlan asks for one more slot than there is. Once the plan has been
// carried out, the count must be what it promised.
func (s *site) checkPlan() {
	ctx := s.t.Context()
	count, err := s.GetCapacity(ctx, &pb.GetCapacityRequest{Namespace: s.namespace, Workload: s.workload})
	s.must(count, err)
	if count.GetSlots() > mostPlanned {
		return
	}
	plan, err := s.PlanRepack(ctx, &pb.PlanRepackRequest{Namespace: s.namespace, Workload: s.workload, Slots: count.GetSlots() + 1})
	s.must(plan, err)
	if !plan.GetComplete() || !s.carryOut(plan) {
		return
	}
	s.seen.planned++
	after, err := s.GetCapacity(ctx, &pb.GetCapacityRequest{Namespace: s.namespace, Workload: s.workload})
	s.must(after, err)
	if after.GetExact() && after.GetSlots() != plan.GetSlotsAfter() || after.GetSlots() == 0 {
		s.failf("the plan was %v, but afterwards the count is %v", plan, after)
	}
}

// carryOut makes a plan's moves as the manual says. It leaves alone a plan that
// moves a member of a gang, or one with several containers, shared CPUs on a
// NUMA node or memory on several: the API cannot name their places.
func (s *site) carryOut(plan *pb.PlanRepackResponse) bool {
	find := func(move *pb.Move) int {
		return slices.IndexFunc(s.kept, func(r *pb.Reservation) bool { return r.GetUid() == move.GetReservation().GetUid() })
	}
	if slices.ContainsFunc(plan.GetMoves(), func(move *pb.Move) bool {
		to := move.GetTo()
		booksCPU := slices.ContainsFunc(to.GetBooked(), func(use *pb.NUMAUse) bool { return use.GetResources()["cpu"] != "" })
		return len(s.kept[find(move)].GetMembers()) > 1 || len(to.GetContainers()) > 1 || booksCPU || len(to.GetBooked()) > 1
	}) {
		return false
	}
	for _, move := range plan.GetMoves() {
		at, to := find(move), move.GetTo()
		old, container := s.kept[at], to.GetContainers()[0]
		again := &pb.ReserveRequest{Name: old.GetName(), Namespace: old.GetNamespace(), Workload: old.GetWorkload(), Nodes: []string{to.GetNode()}}
		if to.GetOrigin() == "granted" {
			again.Nodes, again.Assignments = nil, []*pb.Assignment{{
				Group: to.GetGroup(), Node: to.GetNode(), Cpus: container.GetCpus(), MemoryNuma: container.GetMemoryNuma(), Devices: container.GetDevices(),
			}}
		}
		s.release(old)
		moved, err := s.Reserve(s.t.Context(), again)
		s.must(moved, err)
		s.kept[at] = moved
	}
	return true
}

// reserve stops at the first refusal.
func (s *site) reserve(most int) (granted []*pb.Reservation) {
	for range most {
		s.names++
		r, err := s.Reserve(s.t.Context(), &pb.ReserveRequest{Name: fmt.Sprint("job-", s.names), Namespace: s.namespace, Workload: s.workload})
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.ResourceExhausted {
			break
		}
		s.must(r, err)
		granted = append(granted, r)
	}
	return granted
}

func (s *site) release(reservations ...*pb.Reservation) {
	for _, r := range reservations {
		s.must(s.Release(s.t.Context(), &pb.ReleaseRequest{Name: r.GetName(), Namespace: r.GetNamespace()}))
	}
}
