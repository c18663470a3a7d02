package manifest

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fieldsRead names the fields that can affect placement. A type that is not
// listed is read whole.
var fieldsRead = map[reflect.Type]string{
	reflect.TypeFor[metav1.ObjectMeta]():     "name namespace uid labels annotations deletionTimestamp ownerReferences",
	reflect.TypeFor[metav1.OwnerReference](): "kind name",
	reflect.TypeFor[corev1.PodSpec](): `containers initContainers overhead resources resourceClaims volumes hostNetwork
		nodeName nodeSelector affinity tolerations topologySpreadConstraints
		priority priorityClassName runtimeClassName schedulingGates`,
	reflect.TypeFor[corev1.Container]():       "name resources ports restartPolicy",
	reflect.TypeFor[corev1.Volume]():          "name persistentVolumeClaim ephemeral csi awsElasticBlockStore azureDisk gcePersistentDisk cinder iscsi rbd",
	reflect.TypeFor[corev1.PodStatus]():       "phase conditions containerStatuses initContainerStatuses",
	reflect.TypeFor[corev1.PodCondition]():    "type reason",
	reflect.TypeFor[corev1.ContainerStatus](): "name resources allocatedResources",

	reflect.TypeFor[corev1.EphemeralVolumeSource](): "",
	reflect.TypeFor[corev1.PersistentVolumeClaim](): "metadata",

	reflect.TypeFor[appsv1.Deployment]():      "metadata spec",
	reflect.TypeFor[appsv1.DeploymentSpec]():  "replicas template",
	reflect.TypeFor[appsv1.ReplicaSet]():      "metadata spec",
	reflect.TypeFor[appsv1.ReplicaSetSpec]():  "replicas template",
	reflect.TypeFor[appsv1.StatefulSet]():     "metadata spec",
	reflect.TypeFor[appsv1.StatefulSetSpec](): "replicas template volumeClaimTemplates",
	reflect.TypeFor[batchv1.Job]():            "metadata spec",
	reflect.TypeFor[batchv1.JobSpec]():        "parallelism completions manualSelector template",

	reflect.TypeFor[corev1.Namespace]():      "metadata",
	reflect.TypeFor[corev1.NodeSpec]():       "taints unschedulable",
	reflect.TypeFor[corev1.Taint]():          "key value effect",
	reflect.TypeFor[corev1.NodeStatus]():     "capacity allocatable nodeInfo",
	reflect.TypeFor[corev1.NodeSystemInfo](): "bootID",
	reflect.TypeFor[topology]():              "metadata topologyPolicies attributes zones",
	reflect.TypeFor[topologyZone]():          "name type resources",
}

// homes says where the fields that are most often indented wrongly belong.
var homes = map[string]string{
	"resources": "a container", "ports": "a container",
	"requests": "a container's resources", "limits": "a container's resources",
	"containers": "the pod's spec", "initContainers": "the pod's spec", "hostNetwork": "the pod's spec",
	"nodeName": "the pod's spec", "nodeSelector": "the pod's spec", "affinity": "the pod's spec",
	"tolerations": "the pod's spec", "topologySpreadConstraints": "the pod's spec", "priorityClassName": "the pod's spec",
	"nodeAffinity": "affinity", "podAffinity": "affinity", "podAntiAffinity": "affinity",
	"replicas": "the spec of a Deployment, StatefulSet or ReplicaSet",
}

// field is one key that a struct accepts.
type field struct {
	index []int
	typ   reflect.Type
	read  bool
}

// fieldCache holds a map[string]field for each reflect.Type.
var fieldCache sync.Map

func fieldsOf(t reflect.Type) map[string]field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]field)
	}
	listed, partial := fieldsRead[t]
	fields := map[string]field{}
	for _, f := range reflect.VisibleFields(t) {
		// An embedded struct with a name of its own, such as metadata, does not lend its fields.
		if len(f.Index) > 1 && len(keysOf(t.Field(f.Index[0]))) > 0 {
			continue
		}
		for _, key := range keysOf(f) {
			fields[key] = field{f.Index, f.Type, !partial || slices.Contains(strings.Fields(listed), key)}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// keysOf returns a field's JSON name, and for protobuf its camel-case name too.
func keysOf(f reflect.StructField) []string {
	var keys []string
	if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
		keys = append(keys, name)
	}
	if _, rest, found := strings.Cut(f.Tag.Get("protobuf"), ",json="); found && strings.Contains(rest, "proto3") {
		name, _, _ := strings.Cut(rest, ",")
		keys = append(keys, name)
	}
	return keys
}

// hint guesses what an unknown key was meant to be.
func hint(key string, fields map[string]field) string {
	if home, ok := homes[key]; ok {
		return "; it belongs in " + home
	}
	return didYouMean(key, slices.Sorted(maps.Keys(fields)))
}

// didYouMean offers the first of the closest candidates, if any is close.
func didYouMean(word string, candidates []string) string {
	fold := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "_", "")) }
	word = fold(shorten(word))
	best, limit := "", min(2+len(word)/12, len(word)/2)
	for _, candidate := range candidates {
		if distance := editDistance(word, fold(candidate)); distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			differs := min(1, cmp.Compare(a[i]^b[j], 0))
			diagonal, row[j+1] = row[j+1], min(diagonal+differs, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
