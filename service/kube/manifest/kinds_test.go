package manifest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

const template = "{spec: {" + oneContainer + "}}"

func annotatedTemplate(annotations string) string {
	return "{metadata: {annotations: {" + annotations + "}}, spec: {" + oneContainer + "}}"
}

// custom is an object named j. In its spec, T stands for a pod template.
func custom(kind, annotations, spec string) string {
	return "{kind: " + kind + ", metadata: {name: j, annotations: {" + annotations + "}}, spec: {" + strings.ReplaceAll(spec, ": T", ": "+template) + "}}"
}

// outline gives each group's name and count, with the gang rules in brackets.
func outline(t *testing.T, text string) string {
	t.Helper()
	workload := mustParse(t, text).Workload
	var words []string
	for _, within := range workload.Within {
		words = append(words, fmt.Sprintf("[%s %t]", within.TopologyKey, within.Required))
	}
	for _, g := range workload.Groups {
		word := fmt.Sprintf("%s=%d", cmp.Or(g.Name, "0"), g.GetCount())
		for _, within := range g.Within {
			word += fmt.Sprintf("[%s %t]", within.TopologyKey, within.Required)
		}
		if g.Slices != nil {
			word += fmt.Sprintf("[%d:%s]", g.Slices.Size, g.Slices.TopologyKey)
		}
		if g.MinCount != nil {
			word += fmt.Sprintf("[min %d]", *g.MinCount)
		}
		for _, term := range g.GetAffinity().GetPodAffinity().GetRequiredDuringSchedulingIgnoredDuringExecution() {
			for key, value := range term.LabelSelector.MatchLabels {
				for _, other := range workload.Groups {
					if other.Labels[key] == value {
						word += "[with " + other.Name + "]"
					}
				}
			}
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

const (
	twoJobs    = "replicatedJobs: [{name: lead, template: {spec: {template: T}}}, {name: work, replicas: 2, template: {spec: {parallelism: 4, template: T}}}]"
	rayCluster = "headGroupSpec: {template: T}, workerGroupSpecs: [{groupName: gpu, replicas: 2, template: T}]"
	torch      = "pytorchReplicaSpecs: {Master: {template: T}, Worker: {replicas: 8, template: T}}"
	leaders    = "replicas: 2, leaderWorkerTemplate: {size: 4, leaderTemplate: T, workerTemplate: T}"
)

func mpiRuntime(policy string) string {
	return strings.Replace(custom("ClusterTrainingRuntime", "", "mlPolicy: {"+policy+"}, template: {spec: {replicatedJobs: "+
		"[{name: launcher, template: {spec: {template: T}}}, {name: node, template: {spec: {template: T}}}]}}"), "name: j", "name: mpi", 1)
}

func TestKinds(t *testing.T) {
	rayWorkers := func(fields string) string {
		return custom("RayCluster", "", "headGroupSpec: {template: T}, workerGroupSpecs: [{groupName: w, template: T, "+fields+"}]")
	}
	ownedJob := "{kind: Job, metadata: {name: j-0, ownerReferences: [{kind: JobSet, name: j}]}, spec: {template: " + template + "}}"
	for _, tc := range []struct{ name, text, want string }{
		{"CronJob", custom("CronJob", "", "jobTemplate: {spec: {parallelism: 5, completions: 3, template: T}}"), "0=3"},
		{"ReplicationController", custom("ReplicationController", "", "replicas: 2, template: T"), "0=2"},
		{"JobSet", custom("JobSet", "", twoJobs), "j-lead=1 j-work=8"},
		{"a JobSet stands for its Jobs", documents(ownedJob, custom("JobSet", "", twoJobs)), "j-lead=1 j-work=8"},
		{"LeaderWorkerSet", custom("LeaderWorkerSet", "", leaders), "j-leader=2 j-worker=6"},
		{"a leader without a template is a worker", custom("LeaderWorkerSet", "", "replicas: 3, leaderWorkerTemplate: {size: 4, workerTemplate: T}"), "0=12"},
		{"PyTorchJob", custom("PyTorchJob", "", torch), "j-master=1 j-worker=8"},
		{"Volcano", custom("Job, apiVersion: batch.volcano.sh/v1alpha1", "", "minAvailable: 1, tasks: [{name: a, replicas: 2, template: T}, {name: b, replicas: 3, template: T}]"), "j-a=2 j-b=3"},
		{"Ray's replicas are at least the minimum", rayWorkers("minReplicas: 3"), "j-headgroup=1 j-w=3"},
		{"and at most the maximum, each on several hosts", rayWorkers("replicas: 9, maxReplicas: 2, numOfHosts: 4"), "j-headgroup=1 j-w=8"},
		{"a suspended Ray group", rayWorkers("replicas: 9, suspend: true"), "j-headgroup=1 j-w=0"},
		{"RayService", custom("RayService", "", "rayClusterConfig: {"+rayCluster+"}"), "j-headgroup=1 j-gpu=2"},
		{"RayJob", custom("RayJob", "", "rayClusterSpec: {"+rayCluster+"}"), "j-headgroup=1 j-gpu=2 j-submitter=1"},
		{"a RayJob without a submitter", custom("RayJob", "", "submissionMode: HTTPMode, rayClusterSpec: {"+rayCluster+"}"), "j-headgroup=1 j-gpu=2"},
		{"TrainJob", documents(custom("TrainJob", "", "runtimeRef: {name: mpi}"), mpiRuntime("numNodes: 3")), "j-launcher=1 j-node=3"},
		{"its launcher may be a node", documents(mpiRuntime("mpi: {runLauncherAsNode: true}"), custom("TrainJob", "", "runtimeRef: {name: mpi}, trainer: {numNodes: 8}")), "j-launcher=1 j-node=7"},
		{"skipped on purpose", documents(custom("Experiment", "topoplace/skip: true", "template: T"), custom("JobSet", "topoplace/skip: true", twoJobs), podWith(oneContainer)), "0=1"},
	} {
		t.Run(tc.name, func(t *testing.T) { wantEqual(t, outline(t, tc.text), tc.want) })
	}
}

func TestWhatControllersAddToTheirPods(t *testing.T) {
	job := custom("TrainJob", "", "runtimeRef: {name: mpi}, trainer: {resourcesPerNode: {limits: {a.io/gpu: 8}}}")
	groups := mustParse(t, documents(job, mpiRuntime(""))).Workload.Groups
	wantMessage(t, groups[0].Containers[0], "name: c")
	wantMessage(t, groups[1], `{name: j-node, count: 1, labels: {jobset.sigs.k8s.io/jobset-name: j, jobset.sigs.k8s.io/replicatedjob-name: node},
  containers: [{name: c, resources: {requests: {a.io/gpu: "8"}, limits: {a.io/gpu: "8"}}}]}`)
	head := mustParse(t, custom("RayCluster", "", "enableInTreeAutoscaling: true, "+rayCluster)).Workload.Groups[0]
	wantMessage(t, head.Containers[1].Resources, "{requests: {cpu: 500m, memory: 512Mi}, limits: {cpu: 500m, memory: 512Mi}}")
}

func TestGangAnnotations(t *testing.T) {
	job := func(annotations string) string {
		return custom("Job", "", "parallelism: 8, template: "+annotatedTemplate(annotations))
	}
	onWorkers := func(kind, spec, annotations string) string {
		at := strings.LastIndex(spec, ": T")
		return custom(kind, "", spec[:at]+": "+annotatedTemplate(annotations)+spec[at+len(": T"):])
	}
	member := func(name, gang string) string {
		return strings.Replace(annotated("topoplace/gang: "+gang+", topoplace/within: rack"), "name: p", "name: "+name, 1)
	}
	for _, tc := range []struct{ name, text, want string }{
		{"ours", job("topoplace/within: 'zone,rack:preferred', topoplace/slices: '2:host', topoplace/min-count: 4"), "[zone true] [rack false] 0=8[2:host][min 4]"},
		{"Kueue's", job(kueueRequired + ": zone, " + kueueSliceKey + ": rack, " + kueueSliceSize + ": 4"), "[zone true] 0=8[4:rack]"},
		{"a controller's sizes are for its workers", custom("PyTorchJob", "topoplace/within: zone, topoplace/slices: '4:rack'", torch), "[zone true] j-master=1 j-worker=8[4:rack]"},
		{"a template's rule is its own", onWorkers("PyTorchJob", torch, kueuePreferred+": rack"), "j-master=1 j-worker=8[rack false]"},
		{"a JobSet's slices are its Jobs", onWorkers("JobSet", twoJobs, kueueSliceKey+": rack"), "j-lead=1 j-work=8[4:rack]"},
		{"each leader goes with its own workers", custom("LeaderWorkerSet", "topoplace/within: rack", leaders),
			"j-leader-0=1[with j-leader-0][with j-worker-0] j-leader-1=1[with j-leader-1][with j-worker-1] " +
				"j-worker-0=3[with j-leader-0][with j-worker-0] j-worker-1=3[with j-leader-1][with j-worker-1]"},
		{"exclusive topology", custom("JobSet", jobSetExclusive+": rack", twoJobs), "j-lead=1[with j-lead] j-work-0=4[with j-work-0] j-work-1=4[with j-work-1]"},
		{"bare pods", documents(member("a", "x"), member("b", "x"), member("c", "y")), "a=1[with a][with b] b=1[with a][with b] c=1[rack true]"},
	} {
		t.Run(tc.name, func(t *testing.T) { wantEqual(t, outline(t, tc.text), tc.want) })
	}
}

func TestNothingThatWasAskedIsLeftOut(t *testing.T) {
	for _, tc := range []struct{ text, want string }{
		{documents(podWith(oneContainer), custom("Experiment", "", "trial: {template: T}")), "Experiment j: it holds a pod template, and this kind is not known; to leave it out, annotate it with topoplace/skip"},
		{custom("Deploymnet", "", "template: T"), "did you mean Deployment?"},
		{podWith("resourceClaims: [{name: gpus, resourceClaimTemplateName: x}], " + oneContainer), "resource claim gpus: ResourceClaimTemplate x is not in the manifest"},
		{custom("TrainJob", "", "runtimeRef: {name: torch}"), "TrainJob j: spec.runtimeRef: ClusterTrainingRuntime torch is not in the manifest"},
		{annotated("topoplace/gang: g, topoplace/gang-size: 4"), "the gang has 4 pods, and the manifest only 1"},
		{annotated("topoplace/slices: rack"), `annotation topoplace/slices: "rack" is not SIZE:KEY`},
		{annotated("topoplace/within: 'rack:maybe'"), "is not KEY or KEY:preferred"},
		{custom("PyTorchJob", "", "replicaSpecs: {Worker: {template: T}}"), "spec.pytorchReplicaSpecs: there is no pod template"},
		{custom("TFJob", "", "tfReplicaSpecs: {PS: {replicas: many, template: T}}"), `spec.tfReplicaSpecs.PS.replicas: expected a whole number of zero or more, found "many"`},
		{custom("TFJob", "", "tfReplicaSpecs: {PS: {templat: T}}"), "spec.tfReplicaSpecs.PS.template.spec.containers: there is no container"},
		{custom("TFJob", "", "tfReplicaSpecs: {PS: {template: {spec: {overhead: {cpu: x}}}}}"), "spec.tfReplicaSpecs.PS.template.spec.overhead.cpu: expected a quantity"},
		{custom("LeaderWorkerSet", "topoplace/within: rack", "replicas: 2000000000, leaderWorkerTemplate: {workerTemplate: T}"), "groups, with one for each replica"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, err := Workload([]byte(tc.text))
			wantError(t, err, tc.want)
		})
	}
}
