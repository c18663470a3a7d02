package manifest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

func mustRead(t *testing.T, text string) *Dump {
	t.Helper()
	dump, err := Cluster([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return dump
}

func cpus(milli int64) fleet.Resources { return fleet.NewResources(map[string]int64{"cpu": milli}) }

func TestCluster(t *testing.T) {
	dump := mustRead(t, sample(t, "cluster.yaml"))
	wantEqual(t, dump.Nodes, map[string]*fleet.ClusterNode{"n1": {
		Labels: map[string]string{"rack": "r1"}, Unschedulable: true, MaxPods: 110, BootID: "b7", KubeletVersion: "v1.34.3",
		Taints:      []fleet.Taint{{Key: "dedicated", Value: "db", Effect: fleet.NoSchedule}},
		Allocatable: fleet.NewResources(map[string]int64{"cpu": 15800, "memory": 64 << 30, "nvidia.com/gpu": 2000}),
	}})
	wantEqual(t, dump.Zones, map[string]*fleet.Zones{"n1": {Policy: "single-numa-node", Scope: "pod", List: []fleet.Zone{
		{NUMA: 0, Capacity: cpus(8000), Allocatable: cpus(7000), Available: cpus(3000)},
		{NUMA: 8, Capacity: cpus(8000), Allocatable: cpus(8000)},
	}}})
	wantEqual(t, dump.Namespaces, map[string]map[string]string{"kube-system": {"team": "core", "kubernetes.io/metadata.name": "kube-system"}})
	wantEqual(t, dump.Warnings, []string{"skipped Pod waiting: not bound to a node", "skipped Node.longhorn.io n1"})
	wantMessage(t, dump.Pods[0].Workload, `{priority: 2000001000, groups: [{labels: {component: etcd},
  containers: [{name: etcd, ports: [{hostPort: 2379, protocol: TCP}], resources: {requests: {cpu: 100m}}}]}]}`)
	for i := range dump.Pods {
		dump.Pods[i].Workload = nil
	}
	wantEqual(t, dump.Pods, []BoundPod{
		{Namespace: "kube-system", Name: "etcd-n1", UID: "6d1e", ConfigHash: "0f3a9c", Node: "n1"},
		{Namespace: "default", Name: "leaving", Node: "n1", Terminating: true},
		{Namespace: "default", Name: "done", Node: "n1", Finished: true},
	})
}

func TestTimesMayBeInAnyForm(t *testing.T) {
	dump := mustRead(t, `{kind: Pod, metadata: {name: p, deletionTimestamp: "2026-01-05 10:00:00+0000"}, spec: {nodeName: n, `+oneContainer+"}}")
	wantEqual(t, dump.Pods[0].Terminating, true)
}

func TestNodeDefaults(t *testing.T) {
	node := mustRead(t, "{kind: Node, metadata: {name: n}, status: {capacity: {cpu: 4, memory: 7Ei, pods: 1e15}}}").Nodes["n"]
	wantEqual(t, node, &fleet.ClusterNode{Allocatable: cpus(4000).With("memory", fleet.MaxAmount), MaxPods: fleet.NoPodLimit})
}

func TestNodeThatIsNotReady(t *testing.T) {
	for status, want := range map[string][]fleet.Taint{"True": nil, "False": {fleet.NotReadyTaint}, "Unknown": {fleet.UnreachableTaint}} {
		chunks, err := split(t.Context(), "{kind: Node, metadata: {name: n}, status: {conditions: [{type: Ready, status: "+status+`}],
  capacity: {cpu: 4, a.io/gpu: 8}, allocatable: {a.io/gpu: 7}, nodeInfo: {kubeletVersion: v1.31.4+k3s1}}}`)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := chunks.List[0].Manifest()
		node := mustRead(t, text).Nodes["n"]
		wantEqual(t, node.Taints, want)
		wantEqual(t, fleet.Layers{Cluster: node}.Merge().NotReady(), want != nil)
		wantEqual(t, node.KubeletVersion+" "+node.DeviceCapacity.String(), "v1.31.4+k3s1 a.io/gpu=8")
	}
}

func topologyWith(fields string) string {
	return "{apiVersion: topology.node.k8s.io/v1alpha1, kind: NodeResourceTopology, metadata: {name: n}, " + fields + "}"
}

func TestTopologyPolicies(t *testing.T) {
	const zones = "zones: [{name: node-0, type: Node, resources: [{name: cpu, capacity: 8, allocatable: 6}]}]"
	for given, want := range map[string][2]string{
		"topologyPolicies: [SingleNUMANodeContainerLevel]": {"single-numa-node", "container"},
		"topologyPolicies: [SingleNUMANodePodLevel]":       {"single-numa-node", "pod"},
		"topologyPolicies: [Restricted]":                   {"restricted", "container"},
		"topologyPolicies: [BestEffortPodLevel]":           {"best-effort", "pod"},
		"topologyPolicies: [None]":                         {"none", "container"},
		"topologyPolicies: []":                             {"none", "container"},

		"topologyPolicies: [None], attributes: [{name: topologyManagerPolicy, value: restricted}]": {"restricted", "container"},
	} {
		wantEqual(t, mustRead(t, topologyWith(given+", "+zones)).Zones["n"], &fleet.Zones{Policy: want[0], Scope: want[1],
			List: []fleet.Zone{{Capacity: cpus(8000), Allocatable: cpus(6000), Available: cpus(6000)}}})
	}
}

func TestResizingPodCountsAsTheSchedulerCountsIt(t *testing.T) {
	for _, tc := range []struct{ name, wants, condition, counted string }{
		{"growing", "4", "", "4"},
		{"shrinking", "1", "", "2"},
		{"refused", "64", "{type: PodResizePending, reason: Infeasible}", "2"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pod := mustRead(t, fmt.Sprintf(`{kind: Pod, metadata: {name: p}, spec: {nodeName: n, containers: [{name: c, resources: {limits: {cpu: %s}}}]},
  status: {conditions: [%s], containerStatuses: [{name: c, resources: {requests: {cpu: 2}, limits: {cpu: 2}}}]}}`, tc.wants, tc.condition)).Pods[0]
			wantMessage(t, pod.Workload.Groups[0].Containers[0].Resources, fmt.Sprintf("{requests: {cpu: %q}, limits: {cpu: %[1]q}}", tc.counted))
		})
	}
}

func TestClusterErrors(t *testing.T) {
	for text, want := range map[string]string{
		"{kind: Node}": "Node: metadata.name: missing",
		"{kind: Node, metadata: {name: n}, spec: {taints: [{key: k, effect: Never}]}}": "Node n: spec.taints[0]",
		"{kind: Node, metadata: {name: n}, status: {allocatable: {cpu: lots}}}":        "Node n: status.allocatable.cpu: expected a quantity",

		topologyWith("topologyPolicies: [Tight]"):                                      `"Tight" is not a Topology Manager policy`,
		topologyWith("zones: [{name: left, type: Node}]"):                              `zones[0].name: "left" does not end in a NUMA id`,
		topologyWith("zones: [{name: node-1, type: Node}, {name: numa1, type: Node}]"): "zones[1].name: numa1 is listed twice",
	} {
		_, err := Cluster([]byte(text))
		wantError(t, err, want)
	}
}

// longDump is the sample with enough pods before it to be read as a stream.
func longDump(t *testing.T) (text string, extraPods int) {
	var pods strings.Builder
	for ; pods.Len() <= wholeBytes+chunkBytes; extraPods++ {
		fmt.Fprintf(&pods, "# pod\n\n- kind: Pod\n  metadata:\n    name: p%d\n    labels:\n      filler: %s\n  spec:\n    nodeName: n1\n    containers:\n    - name: c\n",
			extraPods, strings.Repeat("x", 5000))
	}
	return strings.Replace(sample(t, "cluster.yaml"), "\nitems:\n", "\nitems:\n"+pods.String(), 1), extraPods
}

func split(ctx context.Context, text string) (*Chunks, error) {
	s := NewSplitter(func(Counts) {})
	if err := s.Read(ctx, strings.NewReader(text)); err != nil {
		return nil, err
	}
	return s.Finish()
}

func TestChunksSayWhatTheDumpSays(t *testing.T) {
	long, extraPods := longDump(t)
	short, want := mustRead(t, sample(t, "cluster.yaml")), mustRead(t, long)
	wantEqual(t, &Dump{want.Nodes, want.Zones, want.Namespaces, want.Pods[extraPods:], want.DRA, want.Warnings}, short)

	head, rest, _ := strings.Cut(long, "\nitems:\n")
	items, tail, _ := strings.Cut(rest, "\nkind: List")
	for name, text := range map[string]string{
		"YAML": long, "JSON": toJSON(t, long), "CRLF": strings.ReplaceAll(long, "\n", "\r\n"),
		"indented items": "---\n" + head + "\nitems: # all\n  " + strings.ReplaceAll(items, "\n", "\n  ") + "\nkind: List" + tail + "...\n",
	} {
		t.Run(name, func(t *testing.T) {
			chunks, err := split(t.Context(), text)
			if err != nil {
				t.Fatal(err)
			}
			wantEqual(t, chunks.Counts, Counts{Namespaces: 1, Nodes: 1, Topologies: 1, Pods: extraPods + 3})
			got := mustRead(t, "")
			for _, chunk := range chunks.List {
				manifest, err := chunk.Manifest()
				if err != nil || len(manifest) > chunkBytes || strings.Contains(manifest, "hunter2") {
					t.Fatalf("a chunk is unreadable, too long or holds a secret: %d bytes, error %v", len(manifest), err)
				}
				part := mustRead(t, manifest)
				if len(got.Pods) > 0 && len(part.Pods) != chunk.Objects {
					t.Error("something else came after a pod")
				}
				maps.Copy(got.Nodes, part.Nodes)
				maps.Copy(got.Zones, part.Zones)
				maps.Copy(got.Namespaces, part.Namespaces)
				got.Pods, got.Warnings = append(got.Pods, part.Pods...), append(got.Warnings, part.Warnings...)
			}
			got.Warnings = slices.Concat(chunks.Warnings, got.Warnings)
			wantEqual(t, got, want)
		})
	}
}

func TestBrokenDumpsAreRefusedWhole(t *testing.T) {
	long, _ := longDump(t)
	short := sample(t, "cluster.yaml")
	upTo := func(text, end string) string {
		before, _, _ := strings.Cut(text, end)
		return before
	}
	line := 1 + strings.Count(upTo(long, "cpu: 15800m"), "\n")
	for _, tc := range []struct{ text, want string }{
		{"", "the dump has no Node"},
		{"{kind: List, items: []}", "the dump has no Node"},
		{upTo(short, "- apiVersion: longhorn"), "was it cut short?"},
		{upTo(long, "- apiVersion: longhorn"), "was it cut short?"},
		{toJSON(t, long)[:wholeBytes+100], "was it cut short?"},
		{strings.Replace(long, "cpu: 15800m", "cpu: many", 1), fmt.Sprintf(`found "many" (line %d)`, line)},
		{strings.Replace(long, "cpu: 15800m", "cpu: @", 1), fmt.Sprintf("line %d: found character", line)},
	} {
		_, err := split(t.Context(), tc.text)
		wantError(t, err, tc.want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := split(cancelled, long)
	wantError(t, err, "context canceled")
}
