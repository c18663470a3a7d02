package convert_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

const fullReport = `
name: n1
labels: {rack: r1}
taints: [{key: gpu, value: a100, effect: NoSchedule}]
machine:
  cpuModel: Test
  offlineCpus: "2"
  isolatedCpus: "1"
  cpus: [{id: 0, core: 0, socket: 0, numa: 0, l3: 0}, {id: 1, core: 1, socket: 1, numa: 255}]
  numaNodes:
  - {id: 0, kind: dram, memoryBytes: "4294967296", hugepages: {1Gi: 1}, distances: {"0": 10, "255": 21}}
  - {id: 255, kind: dram, memoryBytes: "1073741824"}
  devices:
  - {resource: x.io/gpu, id: g0, kind: gpu, numa: [0], pciAddress: "0000:18:00.0", pciPath: ["pci0000:17"], attributes: {model: A 100}}
  - {resource: x.io/gpu, id: g1, unhealthy: true}
  links: [{a: {resource: x.io/gpu, id: g0}, b: {resource: x.io/gpu, id: g1}, kind: nvlink, lanes: 12}]
kubelet:
  topologyManagerPolicy: restricted
  reservedSystemCPUs: "0"
  systemReserved: {cpu: 500m, pid: "100"}
  evictionHard: {memory.available: 100Mi, nodefs.available: 7.5%}
  reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
systemReserve: {cpus: "0", memory: 1Gi}
reportInterval: 10s
bootId: boot
warnings: [repaired]
`

func TestReportRoundTrip(t *testing.T) {
	request := parse(t, &pb.ReportNodeRequest{}, fullReport)
	report, err := convert.Report(request)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(request, convert.ReportProto("n1", report), protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}

// ReportProto shows every field of the nouns, so a round trip shows that none was lost or altered.
func TestStoredReportIsNotCheckedAgain(t *testing.T) {
	for _, tc := range []struct{ old, new string }{
		{"rack: r1", "rack: r 1"},
		{"effect: NoSchedule", "effect: Never"},
		{"x.io/gpu", "gpu"},
		{"kind: gpu", "kind: toaster"},
		{"kind: nvlink", "kind: string"},
		{"limits: {memory: 100Mi", "limits: {cpu: 100m"},
		{`pid: "100"`, `"p id": "100"`},
		{"10s", "99999999s"},
		{"bootId: boot", `bootId: "bo\tot"`},
	} {
		stored := parse(t, &pb.ReportNodeRequest{}, strings.ReplaceAll(fullReport, tc.old, tc.new))
		if _, err := convert.Report(stored); err == nil {
			t.Errorf("%s: accepted as a request", tc.new)
		}
		report := convert.ReportOn(convert.DecodeMachine(stored.GetMachine()), stored)
		if diff := cmp.Diff(stored, convert.ReportProto("n1", report), protocmp.Transform()); diff != "" {
			t.Errorf("%s: %s", tc.new, diff)
		}
	}
}

func TestBadReportsNameTheField(t *testing.T) {
	for _, tc := range []struct{ old, new, field string }{
		{"id: 1, core", "id: 0, core", "machine.cpus[1].id"},
		{"l3: 0", "l3: -1", "machine.cpus[0].l3"},
		{"numa: [0]", "numa: [3]", "machine.devices[0].numa"},
		{"resource: x.io/gpu, id: g0, kind", "resource: gpu, id: g0, kind", "machine.devices[0].resource"},
		{"{1Gi: 1}", "{1Gi: 1, 1024Mi: 1}", "machine.numaNodes[0].hugepages"},
		{`offlineCpus: "2"`, `offlineCpus: "2-"`, "machine.offlineCpus"},
		{"effect: NoSchedule", "effect: Never", "taints[0].effect"},
		{", effect: NoSchedule", "", "taints[0].effect"},
		{"7.5%", "NaN%", "kubelet.evictionHard.nodefs.available"},
		{"limits: {memory", "limits: {cpu", "kubelet.reservedMemory[0].limits.cpu"},
		{"10s", "-1s", "reportInterval"},
	} {
		_, err := convert.Report(parse(t, &pb.ReportNodeRequest{}, strings.Replace(fullReport, tc.old, tc.new, 1)))
		if bad, ok := errors.AsType[*fleet.FieldError](err); !ok || bad.Field != tc.field {
			t.Errorf("%s: got %v, want an error about %s", tc.new, err, tc.field)
		}
	}
}

func TestEmptyEvictionHardIsNotTheDefault(t *testing.T) {
	config, err := convert.Kubelet(convert.KubeletProto(&fleet.KubeletConfig{EvictionHard: map[string]fleet.Threshold{}}))
	if err != nil || config.EvictionHard == nil || config.EvictionHard["memory.available"] != (fleet.Threshold{}) {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestQuantity(t *testing.T) {
	const refused = -1
	for _, tc := range []struct {
		resource, text string
		want           int64
	}{
		{"cpu", "250m", 250}, {"cpu", "0.0001", 1}, {"cpu", "1e1", 10_000},
		{"memory", "1.5Gi", 3 << 29}, {"memory", "1G", 1e9}, {"memory", "100m", 1}, {"memory", "8Pi", fleet.MaxAmount},
		{"memory", "1Ei", refused}, {"memory", "8GB", refused}, {"memory", "Gi", refused}, {"cpu", "", refused},
		{"cpu", "1e2000000000", refused}, {"cpu", "1e-99999999999999999999", refused}, {"cpu", "9e15", refused},
	} {
		got, err := convert.Quantity(tc.resource, tc.text)
		if err != nil {
			got = refused
		}
		if got != tc.want {
			t.Errorf("%s %q: got %d (%v), want %d", tc.resource, tc.text, got, err, tc.want)
		}
	}
}

func FuzzQuantity(f *testing.F) {
	for _, seed := range []string{"250m", "1.5Gi", "1e3", "-0", "+.5E"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, resource := range []string{"cpu", "memory"} {
			value, err := convert.Quantity(resource, text)
			if err != nil {
				continue
			}
			if again, err := convert.Quantity(resource, fleet.FormatQuantity(resource, value)); err != nil || again != value || value < 0 {
				t.Errorf("%s %q is %d, which reads back as %d, %v", resource, text, value, again, err)
			}
		}
	})
}

func TestParseSelector(t *testing.T) {
	labels := map[string]string{"rack": "r1", "gpus": "8"}
	for text, want := range map[string]bool{
		"": true, "rack in (r1,r2),!spare": true, "rack!=r1": false, "zone!=a": true, "gpus>4,rack==r1": true, "spare": false,
	} {
		if s, err := convert.ParseSelector(text); err != nil || s.Matches(labels) != want {
			t.Errorf("%q: got %v, %v; want %v", text, s.Matches(labels), err, want)
		}
	}
	if _, err := convert.ParseSelector("rack in r1"); err == nil {
		t.Error("a list without brackets was accepted")
	}
}

func TestAssignments(t *testing.T) {
	w := mustCompile(t, oneCPU+`, count: 2`)
	for _, tc := range []struct{ list, want string }{
		{`{node: a}, {node: b}`, "[0:a 1:b]"},
		{`{node: a, index: 1}, {node: b, index: 0}`, "[0:b 1:a]"},
		{`{node: a}`, "assignments: the workload has 2 members"},
		{`{node: a}, {node: b, index: 0}`, "assignments[1].index"},
		{`{node: a, group: other}`, "assignments[0].group"},
		{`{node: a, devices: [{resource: x.io/gpu, id: g, share: "2"}]}`, "assignments[0].devices[0].share"},
	} {
		list, err := convert.Assignments(w, parse(t, &pb.ReserveRequest{}, "assignments: ["+tc.list+"]").GetAssignments())
		got := fmt.Sprint(convert.Map(list, func(a fleet.Assignment) string { return fmt.Sprintf("%d:%s", a.Index, a.Node) }))
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.list, got, tc.want)
		}
	}
}
