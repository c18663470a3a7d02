package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// podSet is an object that stands for some number of equal pods.
type podSet struct {
	object object
	meta   metav1.ObjectMeta
	// pod is one of them, as its controller would create it.
	pod   *corev1.Pod
	count int32
	// countField and specField are paths in the object, for messages.
	countField, specField string
	warnings              []warning
}

// podSetReaders has a reader for each kind of workload.
var podSetReaders = map[string]func(object) (podSet, error){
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

func reader[T any](pods func(*T) podSet) func(object) (podSet, error) {
	return func(o object) (podSet, error) {
		decoded, warnings, err := decode[T](o)
		if err != nil {
			return podSet{}, err
		}
		set := pods(decoded)
		set.object, set.warnings = o, warnings
		set.object.tree = nil // A set outlives its piece, and must not keep that in memory.
		return set, o.wrap(set.check())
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
	pod.Annotations = map[string]string{}
	maps.Copy(pod.Annotations, meta.Annotations)
	maps.Copy(pod.Annotations, template.Annotations)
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
	if _, given := s.pod.Labels[key]; !given {
		metav1.SetMetaDataLabel(&s.pod.ObjectMeta, key, value)
	}
}

// labelRevision adds a label whose value the controller would make up, where the
// pod's rules use it to tell their own pods from an earlier rollout's.
func (s podSet) labelRevision(key string) {
	template, _ := json.Marshal(s.pod.Spec) // Kubernetes' types always marshal.
	if bytes.Contains(template, []byte(strconv.Quote(key))) {
		sum := sha256.Sum256(append(template, s.meta.Name...))
		s.defaultLabel(key, fmt.Sprintf("%x", sum[:5]))
	}
}
