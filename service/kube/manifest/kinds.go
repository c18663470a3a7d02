package manifest

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// templatedKind says where a kind of object keeps its pod templates and their
// counts. Such kinds are read by these few fields, without their operators' types.
type templatedKind struct {
	roles []role
	// nameLabel and roleLabel are labels that the controller gives each pod.
	nameLabel, roleLabel string
	// replicasAreGangs is set where rules such as "one rack" hold for each replica alone.
	replicasAreGangs bool
}

// role is one part in a job, such as its workers.
type role struct {
	// path leads from the object to the role. A last step of * stands for each item of a list or map.
	path string
	// name is that of a single role, or the field that names each item of a list.
	name string
	// template leads from the role to its pod template.
	template string
	// size returns how many replicas there are, and how many pods each has.
	size func(role part) (replicas, pods int64)
	// complete adds what the controller would. It may be nil.
	complete func(role part, pod *corev1.Pod)
}

var templatedKinds = map[string]templatedKind{
	"ReplicationController": {roles: []role{{path: "spec", template: "template", size: replicasOr(1)}}},
	"CronJob":               {roles: []role{{path: "spec", template: "jobTemplate.spec.template", size: jobSize("jobTemplate.spec")}}},

	kindJobSet:         jobSet("spec"),
	kindRuntime:        jobSet("spec.template.spec"),
	kindClusterRuntime: jobSet("spec.template.spec"),
	"LeaderWorkerSet": {nameLabel: "leaderworkerset.sigs.k8s.io/name", replicasAreGangs: true, roles: []role{
		{path: "spec", name: "leader", template: "leaderWorkerTemplate.leaderTemplate", size: leaderSize},
		{path: "spec", name: "worker", template: "leaderWorkerTemplate.workerTemplate", size: workerSize},
	}},
	kindVolcanoJob: {nameLabel: "volcano.sh/job-name", roleLabel: "volcano.sh/task-spec", roles: []role{
		{path: "spec.tasks.*", name: "name", template: "template", size: replicasOr(0)},
	}},

	"PyTorchJob": kubeflowJob("pytorch"), "TFJob": kubeflowJob("tf"), "MPIJob": kubeflowJob("mpi"), "JAXJob": kubeflowJob("jax"),
	"XGBoostJob": kubeflowJob("xgb"), "PaddleJob": kubeflowJob("paddle"), "MXJob": kubeflowJob("mx"),

	"RayCluster": ray("spec", "ray.io/cluster"),
	"RayService": ray("spec.rayClusterConfig", ""),
	"RayJob": ray("spec.rayClusterSpec", "",
		role{path: "spec", name: "submitter", template: "submitterPodTemplate", size: submitterSize, complete: defaultSubmitter}),
}

func jobSet(spec string) templatedKind {
	return templatedKind{nameLabel: jobSetNameLabel, roleLabel: "jobset.sigs.k8s.io/replicatedjob-name", roles: []role{
		{path: spec + ".replicatedJobs.*", name: "name", template: "template.spec.template", size: jobSize("template.spec")},
	}}
}

func kubeflowJob(framework string) templatedKind {
	return templatedKind{nameLabel: "training.kubeflow.org/job-name", roleLabel: "training.kubeflow.org/replica-type", roles: []role{
		{path: "spec." + framework + "ReplicaSpecs.*", template: "template", size: replicasOr(1)},
	}}
}

func ray(spec, nameLabel string, more ...role) templatedKind {
	return templatedKind{nameLabel: nameLabel, roleLabel: "ray.io/group", roles: append([]role{
		{path: spec, name: "headgroup", template: "headGroupSpec.template", size: rayHeadSize, complete: addRayAutoscaler},
		{path: spec + ".workerGroupSpecs.*", name: "groupName", template: "template", size: rayWorkerSize},
	}, more...)}
}

func replicasOr(fallback int64) func(part) (int64, int64) {
	return func(p part) (int64, int64) { return p.number("replicas", fallback), 1 }
}

func jobSize(spec string) func(part) (int64, int64) {
	return func(p part) (int64, int64) {
		return p.number("replicas", 1), min(p.number(spec+".parallelism", 1), p.number(spec+".completions", math.MaxInt32))
	}
}

// leaderSize is zero without a leader's template, since the leader is then one more worker.
func leaderSize(p part) (replicas, pods int64) {
	if p.at("leaderWorkerTemplate.leaderTemplate").missing() {
		return 0, 0
	}
	return p.number("replicas", 1), 1
}

func workerSize(p part) (replicas, pods int64) {
	_, leaders := leaderSize(p)
	return p.number("replicas", 1), max(1, p.number("leaderWorkerTemplate.size", 1)) - leaders
}

func rayHeadSize(part) (replicas, pods int64) { return 1, 1 }

func rayWorkerSize(p part) (replicas, pods int64) {
	if p.isTrue("suspend") {
		return 0, 1
	}
	return min(max(p.number("replicas", 0), p.number("minReplicas", 0)), p.number("maxReplicas", math.MaxInt32)), p.number("numOfHosts", 1)
}

func submitterSize(p part) (replicas, pods int64) {
	if cmp.Or(p.text("submissionMode"), "K8sJobMode") != "K8sJobMode" {
		return 0, 0
	}
	return 1, 1
}

func defaultSubmitter(_ part, pod *corev1.Pod) {
	if len(pod.Spec.Containers) == 0 {
		resources := corev1.ResourceRequirements{Requests: cpuAndMemory("500m", "200Mi"), Limits: cpuAndMemory("1", "1Gi")}
		pod.Spec.Containers = []corev1.Container{{Name: "ray-job-submitter", Resources: resources}}
	}
}

func addRayAutoscaler(p part, pod *corev1.Pod) {
	if !p.isTrue("enableInTreeAutoscaling") || len(pod.Spec.Containers) == 0 {
		return
	}
	resources := corev1.ResourceRequirements{Limits: cpuAndMemory("500m", "512Mi")}
	if given := p.at("autoscalerOptions.resources"); !given.missing() {
		resources = decodePart[corev1.ResourceRequirements](given)
	}
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "autoscaler", Resources: resources})
}

func cpuAndMemory(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func (k templatedKind) read(o object) ([]podSet, error) {
	root := rootOf(o)
	meta := decodePart[metav1.ObjectMeta](root.at("metadata"))
	var sets []podSet
	for _, r := range k.roles {
		for _, p := range root.each(r.path) {
			replicas, pods := r.size(p)
			template := p.at(r.template)
			if replicas == 0 && template.missing() {
				continue
			}
			// Annotations on a Job's template count as those on the object do.
			owner := *meta.DeepCopy()
			if job, isJob := strings.CutSuffix(r.template, ".spec.template"); isJob {
				owner.Annotations = overlay(meta.Annotations, decodePart[metav1.ObjectMeta](p.at(job+".metadata")).Annotations)
			}
			set := fromTemplate(owner, decodePart[corev1.PodTemplateSpec](template), new(int32(min(replicas*pods, math.MaxInt32))))
			set.role, set.specField = r.nameOf(p), template.path+".spec"
			set.replicas, set.replicasAreGangs = int32(replicas), k.replicasAreGangs
			set.defaultLabel(k.nameLabel, o.name)
			set.defaultLabel(k.roleLabel, set.role)
			if r.complete != nil {
				r.complete(p, set.pod)
			}
			sets = append(sets, set)
			if err := cmp.Or(root.err, o.wrap(fleet.CheckLimit("pod templates", len(sets), fleet.MaxGroups))); err != nil {
				return nil, err
			}
		}
	}
	if len(sets) == 0 {
		return nil, cmp.Or(root.err, o.wrap(fleet.Invalid(strings.TrimSuffix(k.roles[0].path, ".*"), "there is no pod template")))
	}
	sets[0].warnings = root.warnings
	return sets, root.err
}

func (r role) nameOf(p part) string {
	switch {
	case !strings.HasSuffix(r.path, "*"):
		return r.name
	case r.name == "":
		return strings.ToLower(p.path[strings.LastIndex(p.path, ".")+1:])
	}
	return p.text(r.name)
}

// part is a value inside an object, and may be missing. Reading it never fails
// at once: the first error, and all warnings, are kept for the whole object.
type part struct {
	object
	*findings
}

type findings struct {
	err      error
	warnings []warning
}

func rootOf(o object) part { return part{o, new(findings)} }

func (p part) missing() bool { return p.tree == nil || isNull(p.tree) }

func (p part) at(path string) part {
	for key := range strings.SplitSeq(path, ".") {
		p.tree = lookup(p.tree, key)
	}
	p.path = p.join(path)
	return p
}

// each returns the part at a path, or its items if the path ends in *.
func (p part) each(path string) []part {
	path, many := strings.CutSuffix(path, ".*")
	p = p.at(path)
	switch {
	case p.missing():
		return nil
	case !many:
		return []part{p}
	case p.tree.Kind == yaml.ScalarNode:
		p.fail("expected a list or a map, found %q")
	}
	var items []part
	add := func(step string, n *yaml.Node) {
		item := p
		item.tree, item.path = resolve(n), p.path+step
		items = append(items, item)
	}
	for _, e := range entries(p.tree) {
		add("."+shorten(e.key.Value), e.value)
	}
	if p.tree.Kind == yaml.SequenceNode {
		for i, n := range p.tree.Content {
			add("["+strconv.Itoa(i)+"]", n)
		}
	}
	return items
}

func (p part) fail(format string) {
	p.err = cmp.Or(p.err, p.wrap(fleet.Invalid(p.path, format+"%s", shorten(p.tree.Value), atLine(p.tree, p.firstLine))))
}

func (p part) text(path string) string {
	if p = p.at(path); p.missing() {
		return ""
	}
	return p.tree.Value
}

func (p part) isTrue(path string) bool {
	value, _ := parseBool(p.text(path))
	return value
}

func (p part) number(path string, fallback int64) int64 {
	p = p.at(path)
	if p.missing() {
		return fallback
	}
	number, err := strconv.ParseFloat(p.tree.Value, 64)
	if err != nil || number < 0 || number > math.MaxInt32 || number != math.Trunc(number) {
		p.fail("expected a whole number of zero or more, found %q")
		return fallback
	}
	return int64(number)
}

// decodePart returns the zero value for a part that is missing or faulty.
func decodePart[T any](p part) (value T) {
	if p.missing() {
		return value
	}
	decoded, warnings, err := decode[T](p.object)
	if err != nil {
		p.err = cmp.Or(p.err, err)
		return value
	}
	p.warnings = append(p.warnings, warnings...)
	return *decoded
}
