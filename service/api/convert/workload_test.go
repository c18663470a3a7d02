package convert_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

func parse[M proto.Message](t testing.TB, into M, text string) M {
	t.Helper()
	asJSON, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(asJSON, into)
	}
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return into
}

func compile(t testing.TB, group string) (*fleet.Workload, error) {
	t.Helper()
	return convert.Workload("ns", parse(t, &pb.Workload{}, "groups: [{"+group+"}]"))
}

func mustCompile(t testing.TB, group string) *fleet.Workload {
	t.Helper()
	w, err := compile(t, group)
	if err != nil {
		t.Fatalf("%s: %v", group, err)
	}
	return w
}

const oneCPU = `resources: {cpu: "1", memory: 1Gi}`

func TestSpellingsOfOneWorkloadAreEncodedAlike(t *testing.T) {
	want := mustCompile(t, oneCPU).Encoded
	for _, group := range []string{
		`resources: {cpu: 1000m, memory: 1024Mi}`,
		`resources: {cpu: "1.0", memory: "1073741824", nvidia.com/gpu: "0"}`,
		oneCPU + `, count: 1, minCount: 1, name: "0", alignment: best-effort, affinity: {nodeAffinity: {}, podAffinity: {}}`,
		`containers: [{name: main, resources: {limits: {cpu: "1", memory: 1Gi}}, ports: [{containerPort: 80}]}]`,
		`containers: [{resources: {requests: {cpu: "1"}, limits: {cpu: "1", memory: 1Gi}}}]`,
	} {
		if got := mustCompile(t, group); got.Encoded != want {
			t.Errorf("%s normalizes to %v", group, convert.WorkloadProto(got))
		}
	}
	for _, group := range []string{
		`resources: {cpu: 1001m, memory: 1Gi}`, oneCPU + `, count: 0`, oneCPU + `, wholeCores: true`,
		`containers: [{name: main, resources: {requests: {cpu: "1", memory: 1Gi}}}]`,
	} {
		if mustCompile(t, group).Encoded == want {
			t.Errorf("%s is taken for %s", group, oneCPU)
		}
	}
}

func TestTheCacheGivesEachNamespaceItsOwnWorkload(t *testing.T) {
	for _, group := range []string{
		`resources: {cpu: "4"}, topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule}]`,
		`resources: {cpu: "4"}, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}`,
		`resources: {cpu: "4"}, affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: rack}}]}}`,
		`resources: {cpu: "4"}, claims: [{name: c, sharedName: s, requests: [{name: r, exactly: {deviceClassName: gpu}}]}]`,
	} {
		request := convert.WorkloadProto(mustCompile(t, group))
		cached, errCached := convert.Workload("other", request)
		convert.ForgetRecent()
		fresh, errFresh := convert.Workload("other", request)
		if errCached != nil || errFresh != nil || cached.Namespace != "other" ||
			!reflect.DeepEqual(cached.Groups[0].PodRules, fresh.Groups[0].PodRules) || cached.Groups[0].Shape.Key != fresh.Groups[0].Shape.Key {
			t.Errorf("%s: got %+v, %v from the cache, and %+v, %v without it", group, cached, errCached, fresh, errFresh)
		}
	}
}

// A stored workload must come back as the workload that was granted.
func TestEncodedCompilesToTheSameWorkload(t *testing.T) {
	for _, group := range []string{
		`resources: {cpu: "4"}`, `resources: {cpu: "0"}`, `resources: {cpu: "2", hugepages-2048Ki: 4Mi}, overhead: {cpu: 100m}`,
		`containers: [{name: a, resources: {requests: {cpu: "0"}, limits: {cpu: "2", memory: 1Gi}}}]`,
		`containers: [{name: main, resources: {limits: {cpu: "2"}}}]`,
		`deviceMemory: {x.io/gpu: 20480Mi}, wholeL3: true, cpuKind: isolated, memoryKind: dram, linkedDevices: [x.io/gpu]`,
		`containers: [{name: a, ports: [{hostPort: 80, hostIP: 0.0.0.0}]}], initContainers: [{name: s, restartPolicy: Always}]`,
		`resources: {x.io/gpu: "1"}, deviceSelectors: [{resource: x.io/gpu, matchExpressions: [{key: memory, operator: Gt, values: [40Gi]}]}]`,
	} {
		first := mustCompile(t, group)
		convert.ForgetRecent()
		again, err := convert.DecodeWorkload("other", first.Encoded)
		if err != nil || again.Encoded != first.Encoded || again.Groups[0].Shape.Key != first.Groups[0].Shape.Key {
			t.Errorf("%s does not survive being stored: %v", group, err)
		}
	}
}

// Each row changes an accepted workload into one that today's checks refuse, and says what that changes in the nouns.
func TestStoredWorkloadIsNotCheckedAgain(t *testing.T) {
	const base = `resources: {cpu: "1", x.io/gpu: "1"}, labels: {app: web}, count: 4, slices: {size: 2, topologyKey: rack},
 tolerations: [{key: a, operator: Equal}], nodeSelector: {zone: a}`
	for _, tc := range []struct {
		name   string
		stored func(*pb.Group)
		want   func(*fleet.Group)
	}{
		{"a label with a space", func(g *pb.Group) { g.Labels["app"] = "a b" }, func(g *fleet.Group) { g.Labels = map[string]string{"app": "a b"} }},
		{"too many members", func(g *pb.Group) { g.Count = new(int32(1 << 20)) }, func(g *fleet.Group) { g.Count = 1 << 20 }},
		{"slices of no members", func(g *pb.Group) { g.Slices.Size = 0 }, func(g *fleet.Group) { g.Slices.Size = 0 }},
		{"a name with a slash", func(g *pb.Group) { g.Name = "a/b" }, func(g *fleet.Group) { g.Name = "a/b" }},
		{"a toleration of no key", func(g *pb.Group) { g.Tolerations[0].Key = "" }, func(g *fleet.Group) { g.NodeRules.Tolerations = []fleet.Toleration{{}} }},
		{"a device and a half", func(g *pb.Group) { g.Resources["x.io/gpu"] = "1500m" }, func(g *fleet.Group) {
			amounts := fleet.NewResources(map[string]int64{"cpu": 1000, "x.io/gpu": 1500})
			spec := g.Shape.ShapeSpec
			spec.Containers = []fleet.Container{{Name: "main", Requests: amounts, Limits: amounts}}
			g.Shape = fleet.NewShape(spec)
		}},
	} {
		accepted := mustCompile(t, base)
		stored := convert.WorkloadProto(accepted)
		tc.stored(stored.GetGroups()[0])
		want := accepted.Groups[0]
		tc.want(&want)
		encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(stored)
		if err != nil {
			t.Fatal(err)
		}
		got, err := convert.DecodeWorkload("ns", string(encoded))
		if err != nil || !reflect.DeepEqual(got.Groups, []fleet.Group{want}) {
			t.Errorf("%s: got %+v, %v; want %+v", tc.name, got, err, want)
		}
		if _, err := convert.Workload("ns", stored); err == nil {
			t.Errorf("%s: accepted as a request, once it had been decoded", tc.name)
		}
	}
	if _, err := convert.DecodeWorkload("ns", "\xff"); err == nil {
		t.Error("bytes that are not protobuf were decoded")
	}
}

func TestWorkloadProtoHasThePresentCounts(t *testing.T) {
	asked := mustCompile(t, oneCPU+`, count: 8, minCount: 2`)
	for _, tc := range []struct {
		count, minCount int
		want            string
	}{{8, 2, `count: 8, minCount: 2`}, {4, 2, `count: 4, minCount: 2`}, {2, 2, `count: 2`}, {1, 2, `count: 1`}, {9, 0, `count: 9`}} {
		resized := *asked
		resized.Groups = slices.Clone(asked.Groups)
		resized.Groups[0].Count, resized.Groups[0].MinCount = tc.count, tc.minCount
		want := convert.WorkloadProto(mustCompile(t, oneCPU+", "+tc.want))
		for _, got := range []*pb.Workload{convert.WorkloadProto(&resized), convert.SharedWorkloadProto(&resized)} {
			if !proto.Equal(got, want) {
				t.Errorf("got %v, want %s", got, tc.want)
			}
		}
	}
}

func TestCompilingLeavesTheRequestAlone(t *testing.T) {
	request := parse(t, &pb.Workload{}, `groups: [{containers: [{resources: {limits: {cpu: 3000m}}}], tolerations: [{key: a}]}]`)
	before := proto.Clone(request)
	if _, err := convert.Workload("", request); err != nil || !proto.Equal(request, before) {
		t.Errorf("got %v, %v", request, err)
	}
}

func TestShorthandIsGuaranteed(t *testing.T) {
	if s := mustCompile(t, `resources: {cpu: "4"}`).Groups[0].Shape; s.QoS != fleet.Guaranteed || s.ExclusiveCPUs != 4 {
		t.Errorf("got %v with %d exclusive CPUs", s.QoS, s.ExclusiveCPUs)
	}
}

func TestHostPortsAreThoseOfAppsAndSidecars(t *testing.T) {
	w := mustCompile(t, `containers: [{name: a, ports: [{hostPort: 80, hostIP: 0.0.0.0}, {containerPort: 81}]}],
 initContainers: [{name: i, ports: [{hostPort: 82}]}, {name: s, restartPolicy: Always, ports: [{hostPort: 83, protocol: UDP, hostIP: 10.0.0.1}]}]`)
	want := []fleet.HostPort{{IP: "10.0.0.1", Protocol: "UDP", Port: 83}, {Protocol: "TCP", Port: 80}}
	if diff := cmp.Diff(want, w.Groups[0].Shape.HostPorts); diff != "" {
		t.Error(diff)
	}
}

func antiAffinity(term string) string {
	return oneCPU + `, labels: {app: web, rev: "7"}, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{` + term + `}]}}`
}

func TestPodTerms(t *testing.T) {
	for _, tc := range []struct{ term, want string }{
		{`labelSelector: {}`, " [ns] <none>"},
		{`namespaces: [b, a, b]`, "<none> [a b] <none>"},
		{`labelSelector: {}, namespaceSelector: {}`, " [] "},
		{`labelSelector: {}, matchLabelKeys: [rev, absent], mismatchLabelKeys: [app]`, "app notin (web),rev=7 [ns] <none>"},
		{`labelSelector: {matchExpressions: [{key: rev, operator: In, values: ["7"]}]}, matchLabelKeys: [rev]`, "rev=7 [ns] <none>"},
	} {
		term := mustCompile(t, antiAffinity("topologyKey: rack, "+tc.term)).Groups[0].PodRules.AntiAffinity[0]
		if got := fmt.Sprintf("%v %v %v", term.Selector, term.Namespaces, term.NamespaceSelector); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.term, got, tc.want)
		}
	}
}

func TestTolerationSeconds(t *testing.T) {
	for seconds, want := range map[string]*time.Duration{"-5": new(time.Duration(0)), "300": new(5 * time.Minute), "9223372036854775807": nil} {
		w := mustCompile(t, oneCPU+`, tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: "`+seconds+`"}]`)
		if diff := cmp.Diff(want, w.Groups[0].NodeRules.Tolerations[0].For); diff != "" {
			t.Errorf("%s seconds: %s", seconds, diff)
		}
	}
}

func TestBadWorkloadsNameTheField(t *testing.T) {
	const term = "affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0]"
	for _, tc := range []struct{ group, field string }{
		{``, ""},
		{`resources: {cpu: "-1"}`, "resources.cpu"},
		{`resources: {cpu: four}`, "resources.cpu"},
		{`resources: {gpu: "1"}`, "resources.gpu"},
		{`resources: {nvidia.com/gpu: 1500m}`, "resources.nvidia.com/gpu"},
		{`resources: {hugepages-1Gi: 512Mi}`, "resources.hugepages-1Gi"},
		{`resources: {hugepages-big: 1Gi}`, "resources.hugepages-big"},
		{oneCPU + `, containers: [{name: a}]`, "resources"},
		{`containers: [{name: a}, {name: a}]`, "containers[1].name"},
		{`containers: [{name: a, resources: {requests: {cpu: "2"}, limits: {cpu: "1"}}}]`, "containers[0].resources.requests.cpu"},
		{`containers: [{name: a, ports: [{hostPort: 70000}]}]`, "containers[0].ports[0].hostPort"},
		{oneCPU + `, alignment: closest`, "alignment"},
		{oneCPU + `, cpuKind: fast`, "cpuKind"},
		{oneCPU + `, memoryKind: gpu`, "memoryKind"},
		{oneCPU + `, linkedDevices: [x.io/gpu]`, "linkedDevices[0]"},
		{oneCPU + `, deviceMemory: {x.io/gpu: "20"}`, "deviceMemory.x.io/gpu"},
		{oneCPU + `, deviceMemory: {x.io/gpu: lots}`, "deviceMemory.x.io/gpu"},
		{oneCPU + `, deviceMemory: {cpu: 1Gi}`, "deviceMemory"},
		{oneCPU + `, count: -1`, "count"},
		{oneCPU + `, count: 2, minCount: 3`, "minCount"},
		{oneCPU + `, count: 6, slices: {size: 0, topologyKey: rack}`, "slices.size"},
		{oneCPU + `, within: [{required: true}]`, "within[0].topologyKey"},
		{oneCPU + `, labels: {app: "a b"}`, "labels.app"},
		{oneCPU + `, tolerations: [{value: x}]`, "tolerations[0].operator"},
		{oneCPU + `, tolerations: [{key: a, tolerationSeconds: "1"}]`, "tolerations[0].effect"},
		{oneCPU + `, topologySpreadConstraints: [{topologyKey: zone}]`, "topologySpreadConstraints[0].maxSkew"},
		{oneCPU + `, deviceSelectors: [{resource: x.io/gpu}]`, "deviceSelectors[0].resource"},
		{`resources: {x.io/a: "1"}, devicePairings: [{resource: x.io/a, with: x.io/b, closeness: socket}]`, "devicePairings[0].with"},
		{antiAffinity(`labelSelector: {}`), term + ".topologyKey"},
		{antiAffinity(`topologyKey: rack, matchLabelKeys: [app]`), term + ".matchLabelKeys"},
		{antiAffinity(`topologyKey: rack, labelSelector: {matchExpressions: [{key: a, operator: In}]}`), term + ".labelSelector.matchExpressions[0].values"},
	} {
		_, err := compile(t, tc.group)
		want := strings.TrimSuffix("groups[0]."+tc.field, ".")
		if bad, ok := errors.AsType[*fleet.FieldError](err); !ok || bad.Field != want {
			t.Errorf("%s: got %v, want an error about %s", tc.group, err, want)
		}
	}
}

func TestGangSizeIsLimited(t *testing.T) {
	for _, groups := range []string{oneCPU + `, count: 2000000000`, oneCPU + `, count: 9000}, {` + oneCPU + `, count: 9000`} {
		_, err := compile(t, groups)
		if limit, ok := errors.AsType[*fleet.LimitError](err); !ok || !strings.Contains(limit.What, "count") {
			t.Errorf("%s: got %v", groups, err)
		}
	}
}

func BenchmarkWorkload(b *testing.B) {
	request := parse(b, &pb.Workload{}, `groups: [{resources: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}, alignment: restricted}]`)
	b.Run("seen", func(b *testing.B) {
		for b.Loop() {
			if _, err := convert.Workload("", request); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("new", func(b *testing.B) {
		for b.Loop() {
			request.Priority++
			if _, err := convert.Workload("", request); err != nil {
				b.Fatal(err)
			}
		}
	})
}
