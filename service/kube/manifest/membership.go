package manifest

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// Membership is the gang that a pod's labels and annotations put it in. For a
// Job's pod it is only a candidate, since the annotations may be on the Job.
type Membership struct {
	// Key names the gang's reservation, as NAME@KIND. No pod's name has an "@".
	Key fleet.Key
	// ID tells the gang from an earlier one of its name. It may be empty.
	ID string
	// Owner is the object that says how large the gang is. It is zero where the pods say so themselves.
	Owner Owner
}

// Owner names an object in the namespace of its pods.
type Owner struct{ APIVersion, Kind, Name string }

// Path returns where an API server has the object.
func (o Owner) Path(namespace string) string {
	return path.Join("/apis", o.APIVersion, "namespaces", namespace, strings.ToLower(o.Kind)+"s", o.Name)
}

// IsPlainJob reports whether the owner is Kubernetes' own Job.
func (o Owner) IsPlainJob() bool { return o.APIVersion == "batch/v1" }

const (
	kindPodGroup   = "PodGroup"
	lwsPrefix      = "leaderworkerset.sigs.k8s.io/"
	jobSetPrefix   = "jobset.sigs.k8s.io/"
	kubeflowPrefix = "training.kubeflow.org/"
)

// GangOf returns the gang that a pod may belong to.
func GangOf(pod *corev1.Pod) (Membership, bool) {
	labels, annotations := pod.Labels, pod.Annotations
	member := func(name, kind, id string, owner Owner) (Membership, bool) {
		// The name becomes part of a reservation's, and of a path.
		valid := len(name) <= 200 && strings.Trim(name, ".") != "" && !strings.ContainsFunc(name, func(r rune) bool {
			return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.", r)
		})
		if !valid {
			name, owner = digest(name), Owner{}
		}
		return Membership{fleet.Key{Namespace: pod.Namespace, Name: name + "@" + kind}, id, owner}, true
	}
	owned := func(name, id, apiVersion, kind string) (Membership, bool) {
		return member(name, strings.ToLower(kind), id, Owner{apiVersion, kind, name})
	}
	controller := cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{})
	if name := annotations[GangAnnotation]; name != "" && (annotations[GangSizeAnnotation] != "" || controller.Kind != kindJob) {
		return member(name, "gang", "", Owner{})
	}
	if name := labels[jobSetNameLabel]; name != "" {
		return owned(name, labels[jobSetPrefix+"jobset-uid"], "jobset.x-k8s.io/v1alpha2", kindJobSet)
	}
	if name := labels[lwsPrefix+"name"]; name != "" {
		owner := Owner{"leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name}
		return member(name+"-"+labels[lwsPrefix+"group-index"], "leaderworkerset", labels[lwsPrefix+"template-revision-hash"], owner)
	}
	if name := labels[kubeflowPrefix+"job-name"]; name != "" {
		// A reference is free text, and its kind becomes part of a path.
		if _, known := templatedKinds[controller.Kind]; known && controller.APIVersion == "kubeflow.org/v1" {
			return owned(name, string(controller.UID), controller.APIVersion, controller.Kind)
		}
		// The MPI operator's launcher belongs to a Job, so its pods have no owner's UID in common.
		return owned(name, "", "kubeflow.org/v2beta1", "MPIJob")
	}
	if name := labels["ray.io/cluster"]; name != "" {
		return owned(name, string(controller.UID), "ray.io/v1", "RayCluster")
	}
	if name := labels["volcano.sh/job-name"]; name != "" {
		return member(name, "volcano", string(controller.UID), Owner{"batch.volcano.sh/v1alpha1", kindJob, name})
	}
	if name := labels["scheduling.x-k8s.io/pod-group"]; name != "" {
		return owned(name, "", "scheduling.x-k8s.io/v1alpha1", kindPodGroup)
	}
	if name := annotations["scheduling.k8s.io/group-name"]; name != "" {
		return owned(name, "", "scheduling.volcano.sh/v1beta1", kindPodGroup)
	}
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		return owned(*group.PodGroupName, "", "scheduling.k8s.io/v1beta1", kindPodGroup)
	}
	if controller.Kind == kindJob && controller.APIVersion == "batch/v1" {
		return owned(controller.Name, string(controller.UID), controller.APIVersion, kindJob)
	}
	return Membership{}, false
}

// A position is what a pod's labels say of its part in its owner. A number that they do not give is -1.
type position struct {
	role string
	// replica and index count the role's replicas, and the pods of one.
	replica, index int
}

func positionOf(pod *corev1.Pod) position {
	text := func(key string) string { return cmp.Or(pod.Labels[key], pod.Annotations[key]) }
	number := func(key string) int {
		n, err := strconv.ParseUint(text(key), 10, 31)
		if err != nil {
			return -1
		}
		return int(n)
	}
	switch completion := number(batchv1.JobCompletionIndexAnnotation); {
	case text(jobSetNameLabel) != "":
		return position{text(jobSetPrefix + "replicatedjob-name"), number(jobSetPrefix + "job-index"), completion}
	case text(lwsPrefix+"name") != "":
		return position{"worker", 0, number(lwsPrefix + "worker-index")}
	case text(kubeflowPrefix+"job-name") != "":
		return position{strings.ToLower(cmp.Or(text(kubeflowPrefix+"replica-type"), text(kubeflowPrefix+"job-role"))), number(kubeflowPrefix + "replica-index"), 0}
	case text("ray.io/cluster") != "":
		return position{text("ray.io/group"), number("ray.io/worker-group-replica-index"), max(0, number("ray.io/replica-host-index"))}
	case text("volcano.sh/job-name") != "":
		return position{text("volcano.sh/task-spec"), number("volcano.sh/task-index"), 0}
	default:
		return position{"", 0, completion}
	}
}
