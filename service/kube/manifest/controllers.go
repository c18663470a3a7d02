package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

const jobSetNameLabel = "jobset.sigs.k8s.io/jobset-name"

// podSet is some number of equal pods, from one object.
type podSet struct {
	object object
	meta   metav1.ObjectMeta
	// pod is one of them, as its controller would create it.
	pod   *corev1.Pod
	count int32
	// role tells apart the sets of one object.
	role string
	// replicas divide the pods into equal parts, such as a JobSet's Jobs. It is zero for kinds that have none.
	replicas         int32
	replicasAreGangs bool
	// replica is the number of the one replica that the set was cut down to, if it was.
	replica string
	// trainJob is set, and pod is nil, until a TrainJob's runtime has been found.
	trainJob *trainJob
	// unknownKind is set, and pod is nil, for an object that holds pod templates which cannot be read.
	unknownKind bool
	// countField and specField are paths in the object, for messages.
	countField, specField string
	warnings              []warning
}

// identity tells objects apart. Its kind has no API group, because an owner reference's has none.
type identity struct{ namespace, kind, name string }

func (s podSet) identity() identity {
	kind, _, _ := strings.Cut(s.object.kind, ".")
	return identity{s.meta.Namespace, kind, s.object.name}
}

// readPodSets returns no sets for an object that makes no pods.
func readPodSets(o object) ([]podSet, error) {
	read := typedKinds[o.kind]
	kind, templated := templatedKinds[o.kind]
	switch {
	case templated:
		read = kind.read
	case o.kind == kindTrainJob:
		read = readTrainJob
	case read == nil:
		read = readUnknownKind
	}
	sets, err := read(o)
	o.tree = nil // A set outlives its piece, and must not keep that in memory.
	for i := range sets {
		sets[i].object = o
		if sets[i].pod != nil {
			err = cmp.Or(err, o.wrap(sets[i].check()))
		}
	}
	return sets, err
}

func readUnknownKind(o object) ([]podSet, error) {
	if !holdsContainers(lookup(o.tree, "spec")) {
		return nil, nil
	}
	root := rootOf(o)
	set := podSet{meta: decodePart[metav1.ObjectMeta](root.at("metadata")), unknownKind: true}
	return []podSet{set}, root.err
}

func holdsContainers(n *yaml.Node) bool {
	if n == nil {
		return false
	}
	n = resolve(n)
	for i, child := range n.Content {
		isList := n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == "containers" && resolve(child).Kind == yaml.SequenceNode
		if isList && slices.ContainsFunc(resolve(child).Content, func(c *yaml.Node) bool { return resolve(c).Kind == yaml.MappingNode }) || holdsContainers(child) {
			return true
		}
	}
	return false
}

// typedKinds are Kubernetes' own kinds of workload, which are decoded whole.
var typedKinds = map[string]func(object) ([]podSet, error){
	kindPod: reader(func(p *corev1.Pod) podSet {
		return podSet{meta: p.ObjectMeta, pod: p, count: 1, specField: "spec"}
	}),
	kindReplicaSet: reader(func(r *appsv1.ReplicaSet) podSet {
		return fromTemplate(r.ObjectMeta, r.Spec.Template, r.Spec.Replicas)
	}),
	kindDeployment: reader(func(d *appsv1.Deployment) podSet {
		set := fromTemplate(d.ObjectMeta, d.Spec.Template, d.Spec.Replicas)
		set.labelRevision(appsv1.DefaultDeploymentUniqueLabelKey)
		return set
	}),
	kindStatefulSet: reader(statefulSetPods),
	kindJob:         reader(jobPods),
}

func reader[T any](pods func(*T) podSet) func(object) ([]podSet, error) {
	return func(o object) ([]podSet, error) {
		decoded, warnings, err := decode[T](o)
		if err != nil {
			return nil, err
		}
		set := pods(decoded)
		set.warnings = warnings
		return []podSet{set}, nil
	}
}

func (s podSet) check() error {
	spec := &s.pod.Spec
	if s.count < 0 {
		return fleet.Invalid(s.countField, "%d is negative", s.count)
	}
	if len(spec.Containers) == 0 {
		problem := "there is no container"
		if len(s.warnings) > 0 {
			problem += "; " + s.warnings[0].text + s.warnings[0].where
		}
		return fleet.Invalid(s.specField+".containers", "%s", problem)
	}
	return fleet.CheckLimit(s.specField+".containers", len(spec.Containers)+len(spec.InitContainers), fleet.MaxContainers)
}

func fromTemplate(meta metav1.ObjectMeta, template corev1.PodTemplateSpec, replicas *int32) podSet {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	// People put our annotations on the controller too. The template's own win.
	pod.Annotations = overlay(meta.Annotations, template.Annotations)
	set := podSet{meta: meta, pod: pod, count: 1, countField: "spec.replicas", specField: "spec.template.spec"}
	if replicas != nil {
		set.count = *replicas
	}
	return set
}

func statefulSetPods(s *appsv1.StatefulSet) podSet {
	set := fromTemplate(s.ObjectMeta, s.Spec.Template, s.Spec.Replicas)
	set.labelRevision(appsv1.ControllerRevisionHashLabelKey)
	for _, claim := range s.Spec.VolumeClaimTemplates {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}
		set.pod.Spec.Volumes = append(set.pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: source})
	}
	return set
}

func jobPods(j *batchv1.Job) podSet {
	set := fromTemplate(j.ObjectMeta, j.Spec.Template, j.Spec.Parallelism)
	set.countField = "spec.parallelism"
	if j.Spec.Completions != nil && *j.Spec.Completions < set.count {
		set.count, set.countField = *j.Spec.Completions, "spec.completions"
	}
	if j.Spec.ManualSelector != nil && *j.Spec.ManualSelector {
		return set
	}
	if j.Name != "" {
		set.defaultLabel(batchv1.JobNameLabel, j.Name)
		set.defaultLabel("job-name", j.Name)
	}
	set.labelRevision(batchv1.ControllerUidLabel)
	set.labelRevision("controller-uid")
	return set
}

func (s podSet) defaultLabel(key, value string) {
	if _, given := s.pod.Labels[key]; !given && key != "" && len(content.IsLabelValue(value)) == 0 {
		metav1.SetMetaDataLabel(&s.pod.ObjectMeta, key, value)
	}
}

// labelRevision adds a label whose value the controller would make up, where the
// pod's rules use it to tell their own pods from an earlier rollout's.
func (s podSet) labelRevision(key string) {
	template, _ := json.Marshal(s.pod.Spec) // Kubernetes' types always marshal.
	if bytes.Contains(template, []byte(strconv.Quote(key))) {
		s.defaultLabel(key, digest(string(template)+s.meta.Name))
	}
}
