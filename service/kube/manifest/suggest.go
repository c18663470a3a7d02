package manifest

import (
	"reflect"
	"strings"

	"github.com/agnivade/levenshtein"
)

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

// suggestField guesses what the last step of a path in a t was meant to be.
func suggestField(t reflect.Type, steps []string) string {
	if home, ok := homes[steps[0]]; ok && len(steps) == 1 {
		return "; it belongs in " + home
	}
	switch t.Kind() {
	case reflect.Pointer:
		return suggestField(t.Elem(), steps)
	case reflect.Slice, reflect.Map:
		return suggestField(t.Elem(), steps[min(1, len(steps)-1):])
	case reflect.Struct:
		var names []string
		for _, f := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name == steps[0] && len(steps) > 1 {
				return suggestField(f.Type, steps[1:])
			}
			names = append(names, name)
		}
		return didYouMean(steps[0], names)
	}
	return ""
}

// didYouMean offers the first of the closest candidates, if any is close.
func didYouMean(word string, candidates []string) string {
	fold := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "_", "")) }
	word = fold(shorten(word))
	best, limit := "", min(2+len(word)/12, len(word)/2)
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(word, fold(candidate)); distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}
