package manifest

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

func TestChart(t *testing.T) {
	parsed := mustParse(t, sample(t, "chart.yaml"))
	wantEqual(t, parsed.Namespace+"/"+parsed.Name, "shop/web")
	wantMessage(t, parsed.Workload, `
groups:
- name: web
  count: 3
  alignment: single-numa-node
  labels: {app: web, version: "1.10"}
  nodeSelector: {generation: "3"}
  tolerations: [{key: dedicated, operator: Exists}]
  containers:
  - {name: app, ports: [{hostPort: 8080}], resources: {requests: {cpu: "4", memory: 8Gi}, limits: {cpu: "4", memory: 8Gi}}}
- name: cache
  count: 2
  labels: {app: cache}
  containers: [{name: cache, resources: {requests: {cpu: 500m, memory: 2Gi}}}]`)
	wantEqual(t, parsed.Warnings, []string{
		"skipped ServiceAccount shop", "skipped Service web", "skipped Pod shop-test: a Helm test",
		"StatefulSet cache: volume data is not checked, and may limit the nodes",
	})
}

func TestFormsGiveTheCleanResult(t *testing.T) {
	clean := sample(t, "chart.yaml")
	var objects []string
	for document := range strings.SplitSeq(clean, "---\n") {
		if object := toJSON(t, document); object != "null" {
			objects = append(objects, object)
		}
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	list := `{"apiVersion":"v1","items":[` + strings.Join(objects, ",") + `],"kind":"List"}`
	for name, text := range map[string]string{
		"byte-order mark":     "\uFEFF" + clean,
		"CRLF":                crlf,
		"unquoted numbers":    strings.ReplaceAll(clean, `"`, ""),
		"quoted numbers":      strings.NewReplacer("replicas: 3", `replicas: "3"`, "replicas: 2", "replicas: 2.0").Replace(clean),
		"comments":            strings.ReplaceAll(clean, "\n", " # why\n"),
		"JSON List":           list,
		"JSON with escapes":   strings.NewReplacer("/", `\/`, "busybox", `\ud83d\ude00`, `":`, "\":\t").Replace(list),
		"JSON stream":         strings.Join(objects, "\n"),
		"JSON array":          "[" + strings.Join(objects, ",") + "]",
		"JSON documents":      documents(objects...),
		"JSON commented":      "# exported\n" + list,
		"YAML List":           "kind: List\nitems:\n- " + strings.Join(objects, "\n- "),
		"long YAML":           clean + strings.Repeat("# padding\n", wholeBytes/9),
		"long JSON documents": `{"kind": "List", "items": []}` + "\n---\n" + list + strings.Repeat(" ", wholeBytes),
		"long JSON":           list + strings.Repeat(" ", wholeBytes),
	} {
		t.Run(name, func(t *testing.T) { wantEqual(t, mustParse(t, text), mustParse(t, clean)) })
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	parsed := mustParse(t, `
x-size: &size {cpu: 2, memory: 1Gi}
kind: Pod
spec:
  containers:
  - &first {name: a, resources: {requests: *size}}
  - {<<: *first, name: b}
  - {name: c, resources: {requests: {cpu: 3, <<: [*size, {memory: 9Gi}]}}}`)
	wantEqual(t, parsed.Warnings, nil)
	wantMessage(t, parsed.Workload.Groups[0], `
count: 1
containers:
- {name: a, resources: {requests: {cpu: "2", memory: 1Gi}}}
- {name: b, resources: {requests: {cpu: "2", memory: 1Gi}}}
- {name: c, resources: {requests: {cpu: "3", memory: 1Gi}}}`)
}

func TestGroups(t *testing.T) {
	owned := "{kind: Pod, metadata: {name: a-1, ownerReferences: [{kind: ReplicaSet, name: a}]}, spec: {" + oneContainer + "}}"
	for _, tc := range []struct{ name, text, want string }{
		{"a pod is one", podWith(oneContainer), "0=1"},
		{"replicas default to one", controller("Deployment", "a", ""), "0=1"},
		{"deployment", controller("Deployment", "a", "replicas: 5"), "0=5"},
		{"zero stays zero", controller("Deployment", "a", "replicas: 0"), "0=0"},
		{"stateful set", controller("StatefulSet", "a", "replicas: 4"), "0=4"},
		{"replica set", controller("ReplicaSet", "a", "replicas: 2"), "0=2"},
		{"a job runs one at a time", controller("Job", "a", "completions: 9"), "0=1"},
		{"parallelism", controller("Job", "a", "parallelism: 6"), "0=6"},
		{"no more than completions", controller("Job", "a", "parallelism: 6, completions: 4"), "0=4"},
		{"a paused job", controller("Job", "a", "parallelism: 0"), "0=0"},
		{"names tell groups apart", documents(controller("Job", "a", ""), controller("Job", "b", "")), "a=1 b=1"},
		{"then kinds", documents(controller("Job", "a", ""), controller("Deployment", "a", "")), "a-job=1 a-deployment=1"},
		{"then positions", documents(controller("Job", "a", ""), controller("Job", "a", "")), "a-0=1 a-1=1"},
		{"an owner stands for its pods", documents(owned, controller("ReplicaSet", "a", "replicas: 2")), "0=2"},
		{"a pod without its owner counts", owned, "0=1"},
		{"a typed list names its items' kind", "{kind: PodList, items: [{spec: {" + oneContainer + "}}]}", "0=1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			for _, g := range mustParse(t, tc.text).Workload.Groups {
				got = append(got, fmt.Sprintf("%s=%d", max(g.Name, "0"), *g.Count))
			}
			wantEqual(t, strings.Join(got, " "), tc.want)
		})
	}
}

func TestDefaulting(t *testing.T) {
	for _, tc := range []struct{ name, spec, want string }{
		{"limits fill missing requests only",
			"containers: [{name: c, resources: {requests: {cpu: 0}, limits: {cpu: 2, memory: 1e9}}}]",
			`containers: [{name: c, resources: {requests: {cpu: "0", memory: 1G}, limits: {cpu: "2", memory: 1G}}}]`},
		{"fractions round up to thousandths",
			"containers: [{name: c, resources: {requests: {cpu: .0001, memory: 1_024}}}]",
			`containers: [{name: c, resources: {requests: {cpu: 1m, memory: "1024"}}}]`},
		{"only host ports count",
			"containers: [{name: c, ports: [{containerPort: 80}, {containerPort: 53, hostPort: 5353, protocol: UDP, hostIP: 10.0.0.1}]}]",
			"containers: [{name: c, ports: [{hostPort: 5353, protocol: UDP, hostIP: 10.0.0.1}]}]"},
		{"the host's network makes every port one",
			"hostNetwork: yes, initContainers: [{name: s, restartPolicy: Always, ports: [{containerPort: 9}]}], containers: [{name: c, ports: [{containerPort: 80}]}]",
			"initContainers: [{name: s, restartPolicy: Always, ports: [{hostPort: 9}]}], containers: [{name: c, ports: [{hostPort: 80}]}]"},
		{"only an init container is a sidecar",
			"initContainers: [{name: i, restartPolicy: Never}], containers: [{name: c, restartPolicy: Always}]",
			"initContainers: [{name: i}], containers: [{name: c}]"},
		{"a pod's limit fills what no container asks for",
			"resources: {limits: {cpu: 4, memory: 1Gi}}, containers: [{name: c, resources: {requests: {cpu: 1}}}]",
			`podRequests: {memory: 1Gi}, unmodelled: [pod-level resources], containers: [{name: c, resources: {requests: {cpu: "1"}}}]`},
		{"labels keep their spelling",
			"nodeSelector: {a: 1.10, b: no, c: 007, d: null, 5: 2026-01-01}, " + oneContainer,
			`nodeSelector: {a: "1.10", b: "no", c: "007", d: "", "5": "2026-01-01"}, ` + oneContainer},
		{"what charts leave empty",
			"affinity: {}, tolerations: {}, nodeSelector: null, containers: [null, {name: c, resources: null}]", oneContainer},
		{"a fault elsewhere does not matter", "containers: [{name: c, env: 7}]", oneContainer},
	} {
		t.Run(tc.name, func(t *testing.T) {
			wantMessage(t, mustParse(t, podWith(tc.spec)).Workload.Groups[0], "{count: 1, "+tc.want+"}")
		})
	}
}

func TestRulesAreCarriedOver(t *testing.T) {
	const rules = `
  nodeName: n1
  overhead: {cpu: 250m}
  containers: [{name: c}]
  tolerations: [{key: k, operator: Equal, value: v, effect: NoExecute, tolerationSeconds: 0}]
  topologySpreadConstraints:
  - {maxSkew: 2, minDomains: 3, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {},
     nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor, matchLabelKeys: [rev]}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - {matchExpressions: [{key: gen, operator: Gt, values: ["2"]}], matchFields: [{key: metadata.name, operator: In, values: [n1]}]}
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 7, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: rack, namespaces: [a], namespaceSelector: {}, matchLabelKeys: [rev], mismatchLabelKeys: [tenant],
         labelSelector: {matchLabels: {app: db}, matchExpressions: [{key: tier, operator: NotIn, values: [x]}]}}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 9, podAffinityTerm: {topologyKey: host}}`
	wantMessage(t, mustParse(t, "kind: Pod\nspec:"+rules).Workload.Groups[0], "  count: 1"+rules)
}

func TestLabelsThatControllersAdd(t *testing.T) {
	wantEqual(t, mustParse(t, controller("Job", "etl", "")).Workload.Groups[0].Labels,
		map[string]string{"job-name": "etl", "batch.kubernetes.io/job-name": "etl"})
	wantEqual(t, mustParse(t, controller("Job", "etl", "manualSelector: true")).Workload.Groups[0].Labels, nil)

	hashOf := func(cpu string) string {
		return mustParse(t, `{kind: Deployment, spec: {template: {spec: {containers: [{name: c, resources: {limits: {cpu: `+cpu+`}}}],
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [pod-template-hash]}]}}}}`,
		).Workload.Groups[0].Labels["pod-template-hash"]
	}
	if first, again, other := hashOf("1"), hashOf("1"), hashOf("2"); first == "" || first != again || first == other {
		t.Errorf("hashes %q and %q of one template, and %q of another", first, again, other)
	}
}

func annotated(annotations string) string {
	return "{kind: Pod, metadata: {name: p, annotations: {" + annotations + "}}, spec: {" + oneContainer + "}}"
}

func TestPreemptionPolicy(t *testing.T) {
	const patient = "{kind: PriorityClass, metadata: {name: patient}, value: 9, preemptionPolicy: Never}"
	for _, tc := range []struct{ name, text, want string }{
		{"the pod's own", podWith("preemptionPolicy: Never, " + oneContainer), "Never"},
		{"the default is left out", podWith("preemptionPolicy: PreemptLowerPriority, " + oneContainer), ""},
		{"its class's", documents(podWith("priorityClassName: patient, "+oneContainer), patient), "Never"},
		{"another class's", documents(podWith(oneContainer), patient), ""},
		{"one pod of a gang", documents(podWith(oneContainer), podWith("preemptionPolicy: Never, "+oneContainer)), "Never"},
	} {
		t.Run(tc.name, func(t *testing.T) { wantEqual(t, mustParse(t, tc.text).Workload.GetPreemptionPolicy(), tc.want) })
	}
}

func TestAnnotationsAndPriority(t *testing.T) {
	const class = "{kind: PriorityClass, metadata: {name: high}, value: 1e+06}"
	for _, tc := range []struct{ name, text, want string }{
		{"alignment", annotated("topoplace/alignment: restricted"), "restricted false 0"},
		{"the tutorials' annotation", annotated("topology.kubernetes.io/affinity: prefer-single-numa-node"), "best-effort false 0"},
		{"ours wins over it", annotated("topology.kubernetes.io/affinity: prefer-single-numa-node, topoplace/alignment: none"), "none false 0"},
		{"unmovable", annotated("topoplace/unmovable: true"), " true 0"},
		{"the template's wins", `{kind: Job, metadata: {annotations: {topoplace/alignment: none}},
  spec: {template: {metadata: {annotations: {topoplace/alignment: single-socket}}, spec: {` + oneContainer + `}}}}`, "single-socket false 0"},
		{"priority", podWith("priority: -5, " + oneContainer), " false -5"},
		{"a class in the manifest", documents(podWith("priorityClassName: high, "+oneContainer), class), " false 1000000"},
		{"a default class", documents("{kind: PriorityClass, value: 7, globalDefault: true}", podWith(oneContainer)), " false 7"},
		{"a built-in class", podWith("priorityClassName: system-node-critical, " + oneContainer), " false 2000001000"},
		{"a gang has the highest", documents(podWith("priority: 1, "+oneContainer), podWith("priority: 3, "+oneContainer)), " false 3"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := mustParse(t, tc.text).Workload
			wantEqual(t, fmt.Sprintf("%s %t %d", w.Groups[0].Alignment, w.Unmovable, w.Priority), tc.want)
		})
	}
}

func TestWarnings(t *testing.T) {
	with := func(field string) string { return podWith(field + ", " + oneContainer) }
	inContainer := func(field string) string { return podWith("containers: [{name: c, " + field + "}]") }
	for _, tc := range []struct{ text, want string }{
		{with("nodeSelecter: {a: b}"), "Pod p: spec.nodeSelecter: unknown field; did you mean nodeSelector? (line 1)"},
		{with("node_selector: {a: b}"), "did you mean nodeSelector?"},
		{with("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoreDuringExecution: []}}"), "did you mean requiredDuringSchedulingIgnoredDuringExecution?"},
		{with("tolerations: [{key: a}, {key: b, efect: NoExecute}]"), "spec.tolerations[1].efect: unknown field; did you mean effect?"},
		{with("podAffinity: {}"), "spec.podAffinity: unknown field; it belongs in affinity"},
		{with("securityContext: {nodeSelector: {a: b}}"), "spec.securityContext.nodeSelector: unknown field; it belongs in the pod's spec"},
		{with("nodeName: a, nodeName: b"), "spec.nodeName: given more than once"},
		{inContainer("resources: {limts: {cpu: 1}}"), "spec.containers[0].resources.limts: unknown field; did you mean limits?"},
		{inContainer("limits: {cpu: 1}"), "it belongs in a container's resources"},
		{inContainer("env: [{name: A, resources: {}}]"), "spec.containers[0].env[0].resources: unknown field; it belongs in a container"},
		{inContainer("resources: {limits: {memroy: 1Gi}}"), "spec.containers[0].resources: Kubernetes has no resource memroy; did you mean memory?"},
		{controller("Deployment", "d", "replica: 3"), "Deployment d: spec.replica: unknown field; did you mean replicas?"},
		{controller("Deployment", "d", "tolerations: []"), "spec.tolerations: unknown field; it belongs in the pod's spec"},
		{with("volumes: [{name: tmp, emptyDir: {}}, {name: db, persistentVolumeClaim: {claimName: x}}]"), "volume db is not checked"},
		{with("volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {}}}]"), "volume scratch is not checked"},
		{strings.Replace(annotated("topoplace/skip-claims: true"), "spec: {", "spec: {resourceClaims: [{name: gpu}], ", 1), "resource claim gpu is not checked"},
		{with("resources: {requests: {cpu: 1}}"), "pod-level resources"},
		{with("schedulingGates: [{name: queue}]"), "scheduling gate queue"},
		{with("runtimeClassName: kata"), "RuntimeClass kata"},
		{with("priorityClassName: gold"), "PriorityClass gold is not in the manifest"},
		{"{kind: Pod, spec: {nodeName: n1, " + oneContainer + "}, status: {phase: Running}}", "already bound to n1"},
		{annotated("topoplace/colour: red"), "annotation topoplace/colour is unknown"},
		{annotated("topoplace.io/alignment: none"), "did you mean topoplace/alignment?"},
		{annotated("topology.kubernetes.io/affinity: numa"), "is read only with the value prefer-single-numa-node"},
		{documents(podWith(oneContainer), "{kind: DaemonSet, metadata: {name: logs}}"), "skipped DaemonSet logs: its pods are not placed"},
		{documents(podWith(oneContainer), "{apiVersion: example.com/v1, kind: Job, metadata: {name: v}}"), "skipped Job.example.com v"},
		{podWith(oneContainer) + strings.Repeat("\n---\n{kind: Secret, metadata: {name: s}}", 5), "skipped Secret s, s, s and 2 more"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			parsed, err := Workload([]byte(tc.text))
			if err != nil {
				t.Fatal(err)
			}
			if len(parsed.Warnings) != 1 || !strings.Contains(parsed.Warnings[0], tc.want) {
				t.Errorf("got %q", parsed.Warnings)
			}
		})
	}
}

func TestErrors(t *testing.T) {
	requesting := func(quantity string) string {
		return podWith("containers: [{name: c, resources: {requests: {memory: " + quantity + "}}}]")
	}
	inNamespace := func(namespace string) string {
		return "{kind: Pod, metadata: {namespace: " + namespace + "}, spec: {" + oneContainer + "}}"
	}
	for _, tc := range []struct{ text, want string }{
		{"", "there is no Pod, Deployment"},
		{"kind: deployment", "skipped deployment: did you mean Deployment?"},
		{"error: You must be logged in to the server", "kind: missing from the object (line 1)"},
		{"No resources found", `expected a Kubernetes object, found the text "No resources found"`},
		{"kind: Pod\nspec:\n\tcontainers: []", "line 3: found character that cannot start any token (YAML is indented with spaces"},
		{"```yaml\nkind: Pod\n```", "remove the ``` lines"},
		{"kind:\u00a0Pod\nspec: {}", "no-break spaces"},
		{"{\n// why\n\"kind\": \"Pod\"}", "comments start with #"},
		{"kind: Pod\n{{- if .Values.x }}\nspec: {}", "render it first"},
		{controller("Deployment", "d", "replicas: {{ .Values.n }}"), "spec.replicas: a key is not text (if this is a template, render it first)"},
		{controller("Deployment", "d", "replicas: -1"), "Deployment d: spec.replicas: -1 is negative"},
		{controller("Deployment", "d", "replicas: 1.5"), "expected a whole number"},
		{controller("Deployment", "d", "replicas: 4294967297"), "spec.replicas: expected a whole number of 32 bits"},
		{requesting("8GB"), `Pod p: spec.containers[0].resources.requests.memory: expected a quantity of zero or more, such as 2, 500m or 8Gi, found "8GB" (line 1)`},
		{requesting("-1"), "expected a quantity"},
		{requesting("!!int 1e-999999999"), "expected a quantity"},
		{requesting("1e-999999999"), "expected a quantity"},
		{podWith("container: [{name: c}]"), "there is no container; spec.container: unknown field; did you mean containers?"},
		{podWith("containers: {name: c}"), "spec.containers: expected a list, found object"},
		{podWith("hostNetwork: maybe"), "expected true or false"},
		{annotated("topoplace/alignment: numa"), `annotation topoplace/alignment: "numa" is not one of none,`},
		{annotated("topoplace/unmovable: very"), "is not true or false"},
		{documents(inNamespace("a"), inNamespace("b")), "this manifest has both a and b"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, err := Workload([]byte(tc.text))
			wantError(t, err, tc.want)
		})
	}
}

func TestPodWorkloadNamesWhatItCannotExpress(t *testing.T) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{AlignmentAnnotation: "tight"}},
		Spec: corev1.PodSpec{
			HostNetwork: true,
			Containers:  []corev1.Container{{Name: "c", Ports: []corev1.ContainerPort{{ContainerPort: 80}}}},
		},
	}
	before := pod.DeepCopy()
	wantEqual(t, PodWorkload(pod).Groups[0].Unmodelled, []string{
		`annotation topoplace/alignment: "tight" is not one of none, best-effort, restricted, single-socket, single-numa-node`,
	})
	wantEqual(t, pod, before)
}

func TestTolerationsMatchAsInKubernetes(t *testing.T) {
	values := []string{"", "0", "950", "951", "0950", "high", "99999999999999999999"}
	for _, operator := range []corev1.TolerationOperator{"Gt", "Lt", "Equal"} {
		for _, bound := range []string{"0", "950"} {
			theirs := corev1.Toleration{Key: "sla", Operator: operator, Value: bound}
			parsed := mustParse(t, podWith(fmt.Sprintf("tolerations: [{key: sla, operator: %s, value: %s}], %s", operator, bound, oneContainer)))
			workload, _ := convert.Workload("", parsed.Workload)
			for _, value := range values {
				want := theirs.ToleratesTaint(klog.Logger{}, &corev1.Taint{Key: "sla", Value: value, Effect: "NoSchedule"}, true)
				if got := workload.Groups[0].NodeRules.Tolerations[0].Tolerates(fleet.Taint{Key: "sla", Value: value, Effect: "NoSchedule"}); got != want {
					t.Errorf("%s %s against %q: got %t", operator, bound, value, got)
				}
			}
		}
	}
}

func TestExtendedResourceThatDRAServesIsNotCounted(t *testing.T) {
	pod := mustRead(t, `{kind: Pod, metadata: {name: p}, spec: {nodeName: n, containers: [{name: c, resources: {limits: {cpu: 2, a.io/gpu: 1}}}]},
  status: {extendedResourceClaimStatus: {resourceClaimName: x, requestMappings: [{containerName: c, resourceName: a.io/gpu, requestName: r}]}}}`).Pods[0]
	wantMessage(t, pod.Workload.Groups[0].Containers[0].Resources, `{requests: {cpu: "2"}, limits: {cpu: "2"}}`)
}

func TestWorkloadFile(t *testing.T) {
	const want = `{groups: [{count: 2, wholeCores: true, resources: {cpu: "8"}}], within: [{topologyKey: rack, required: true}]}`
	const written = `{groups: [{count: 2, wholeCores: yes, resources: {cpu: 8}}], within: [{topology_key: rack, required: true}]}`
	for text, name := range map[string]string{written: "", "{name: train, workload: " + written + "}\n---\n": "train"} {
		parsed, err := WorkloadFile([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, parsed.Name, name)
		wantMessage(t, parsed.Workload, want)
	}
	_, err := WorkloadFile([]byte("groups:\n- cuont: 2"))
	wantError(t, err, `unknown field "cuont"`)
}
