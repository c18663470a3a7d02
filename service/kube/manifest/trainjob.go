package manifest

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// Kubeflow Trainer gives its jobs and their main containers these names.
const (
	trainerNode     = "node"
	trainerLauncher = "launcher"
)

// trainingRuntime is the JobSet that TrainJobs refer to.
type trainingRuntime struct {
	sets           []podSet
	nodes          int64
	launcherIsNode bool
}

func readRuntime(o object) (trainingRuntime, error) {
	sets, err := readPodSets(o)
	root := rootOf(o)
	r := trainingRuntime{sets, root.number("spec.mlPolicy.numNodes", 1), root.isTrue("spec.mlPolicy.mpi.runLauncherAsNode")}
	return r, cmp.Or(err, root.err)
}

// trainJob has the changes that a TrainJob makes to its runtime, which may come later in the manifest.
type trainJob struct {
	runtime identity
	// nodes is zero, and resources nil, where the runtime's are kept.
	nodes     int64
	resources *corev1.ResourceRequirements
}

// readTrainJob returns a set without a pod, for withRuntime to fill in.
func readTrainJob(o object) ([]podSet, error) {
	root := rootOf(o)
	set := podSet{meta: decodePart[metav1.ObjectMeta](root.at("metadata")), trainJob: &trainJob{
		runtime:   identity{kind: cmp.Or(root.text("spec.runtimeRef.kind"), kindClusterRuntime), name: root.text("spec.runtimeRef.name")},
		nodes:     root.number("spec.trainer.numNodes", 0),
		resources: decodePart[*corev1.ResourceRequirements](root.at("spec.trainer.resourcesPerNode")),
	}}
	set.warnings = root.warnings
	for _, field := range []string{"spec.podSpecOverrides", "spec.podTemplateOverrides", "spec.runtimePatches"} {
		if !root.at(field).missing() {
			set.warnings = append(set.warnings, warning{subject: o.String(), text: field + " is not applied, and may limit the nodes"})
		}
	}
	return []podSet{set}, root.err
}

// withRuntime returns the pods of a TrainJob.
func (g *gang) withRuntime(job podSet) ([]podSet, error) {
	ref := job.trainJob.runtime
	runtime, found := g.runtimes[ref]
	if !found {
		return nil, fleet.Invalid("spec.runtimeRef", "%s %s is not in the manifest; add what kubectl get -o yaml prints for it", shorten(ref.kind), shorten(ref.name))
	}
	if !slices.ContainsFunc(runtime.sets, func(set podSet) bool { return set.role == trainerNode }) {
		return nil, fleet.Invalid("spec.runtimeRef", "%s %s has no replicated job named %s", ref.kind, shorten(ref.name), trainerNode)
	}
	nodes := cmp.Or(job.trainJob.nodes, runtime.nodes)
	if runtime.launcherIsNode {
		nodes = max(1, nodes-1)
	}
	sets := slices.Clone(runtime.sets)
	for i := range sets {
		set := &sets[i]
		set.object, set.meta, set.pod = job.object, job.meta, set.pod.DeepCopy()
		set.pod.Annotations = overlay(job.meta.Annotations, set.pod.Annotations)
		metav1.SetMetaDataLabel(&set.pod.ObjectMeta, jobSetNameLabel, job.object.name)
		if set.role == trainerNode {
			set.replicas, set.count = 1, int32(nodes)
		}
		if job.trainJob.resources != nil && (set.role == trainerNode || set.role == trainerLauncher && runtime.launcherIsNode) {
			main := max(0, slices.IndexFunc(set.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == trainerNode }))
			set.pod.Spec.Containers[main].Resources = *job.trainJob.resources
		}
	}
	sets[0].warnings = slices.Concat(job.warnings, sets[0].warnings)
	return sets, nil
}
